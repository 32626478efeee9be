/* Lists the conflicts that propagation settled, in the summary and in its JSON. */
#include "report/conflicts.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/units.h"
#include "cost/terms.h"
#include "report/words.h"
#include "search/propagate.h"

enum { MOST_SHOWN = 5 };

static sw_conflicts conflicts_of(sw_arena *arena, const sw_plan *plan)
{
    return strcmp(plan->origin.method, sw_method_names[SW_PROPAGATE]) != 0
               ? (sw_conflicts){0}
               : sw_find_conflicts(arena, &plan->sharding);
}

static const sw_node *reader_of(const sw_plan *plan, const sw_link *link)
{
    return plan->sharding.sgraph->sites.at[link->to].node;
}

void sw_add_conflicts(sw_arena *arena, json_t *search, const sw_plan *plan)
{
    sw_conflicts conflicts = conflicts_of(arena, plan);
    json_t *list = sw_json_set(arena, search, "conflicts", json_array());
    for (int i = 0; i < conflicts.count; i++) {
        const sw_conflict *at = &conflicts.at[i];
        json_t *entry = sw_json_append(arena, list, json_object());
        sw_json_set(arena, entry, "tensor", sw_json_string(arena, at->link->tensor->name));
        sw_json_set(arena, entry, "at", sw_json_string(arena, reader_of(plan, at->link)->name));
        sw_json_set(arena, entry, "axis", json_string(plan->sharding.mesh.name[at->axis]));
    }
}

/* Conflicts over tensors of one shape, between the same two layouts. */
typedef struct {
    const sw_link *first;
    const char *layouts;
    int count;
    double seconds;
} conflict_group;

static int by_falling_time(const void *left, const void *right)
{
    const conflict_group *a = left, *b = right;
    return a->seconds != b->seconds ? (a->seconds < b->seconds ? 1 : -1)
                                    : (int)(b->first - a->first);
}

static const char *layouts_words(sw_arena *arena, const sw_sharding *sharding, const sw_link *link)
{
    sw_port given = sw_link_source(sharding->sgraph, link, &sharding->choice[link->from]),
            taken = sw_link_target(sharding->sgraph, link, &sharding->choice[link->to]);
    sw_shape shape = sw_stored_shape(link->tensor);
    return sw_format(arena, "%s\t%s\t%s", sw_shape_text(arena, &shape),
                     sw_layout_words(arena, link->tensor, &given.value, &sharding->mesh),
                     sw_layout_words(arena, link->tensor, &taken.value, &sharding->mesh));
}

void sw_write_conflicts(sw_text *out, const sw_plan *plan)
{
    sw_arena *arena = out->arena;
    const sw_sharding *sharding = &plan->sharding;
    sw_conflicts conflicts = conflicts_of(arena, plan);
    conflict_group *groups = SW_NEW(arena, conflict_group, conflicts.count);
    sw_map seen = {.arena = arena};
    for (int i = 0; i < conflicts.count; i++) {
        const sw_link *link = conflicts.at[i].link;
        if (i && link == conflicts.at[i - 1].link)
            continue;
        const char *layouts = layouts_words(arena, sharding, link);
        int number = sw_map_add_name(&seen, layouts, NULL);
        if (!groups[number].count)
            groups[number] = (conflict_group){link, layouts};
        groups[number].count++;
        groups[number].seconds +=
            sw_link_totals(&plan->cluster, sharding->sgraph, link, &sharding->choice[link->from],
                           &sharding->choice[link->to])
                .cost;
    }
    int count = seen.keys.count;
    if (!count)
        return;
    qsort(groups, (size_t)count, sizeof *groups, by_falling_time);
    sw_text_add(out, "\nConflict, settled by cost\tShape\tGiven as\tTaken as\t\rTimes\t\rCost\n");
    for (const conflict_group *at = groups; at < groups + SW_MIN(count, MOST_SHOWN); at++)
        sw_text_add(out, "%s\t%s\t\r%d\t\r%s\n", sw_node_words(arena, at->first->tensor),
                    at->layouts, at->count, sw_show_seconds(arena, at->seconds));
    if (count > MOST_SHOWN)
        sw_text_add(out, "... and %d cheaper; --json lists them all\n", count - MOST_SHOWN);
}
