/* The table of the largest weights' layouts, with a row for those that differ only in number. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "graph/glob.h"
#include "passes/adapters.h"
#include "report/summary/summary.h"
#include "report/words.h"

enum { MOST_MODULES = 12 };

/* Modules whose names differ only in their numbers, and whose layouts are the same. */
typedef struct {
    const char *before, *after, *layouts; /* the name, around its first number */
    SW_VEC(int) numbers;
    double elements;
    int position;
} family;

typedef SW_VEC(family) families;

/* Splits a name around its first number, which it returns, or -1. Later numbers become '*'. */
static int cut_name(family *out, sw_arena *arena, const char *name)
{
    sw_strings parts = sw_split(arena, name, '.');
    sw_text before = {.arena = arena}, after = {.arena = arena};
    int number = -1;
    for (int i = 0; i < parts.count; i++) {
        size_t digits = strspn(parts.at[i], "0123456789");
        bool is_number =
            digits && digits < 7 && !parts.at[i][digits] && (digits == 1 || *parts.at[i] != '0');
        sw_text_add(number < 0 ? &before : &after, "%s%s", i ? "." : "",
                    !is_number   ? parts.at[i]
                    : number < 0 ? ""
                                 : "*");
        number = is_number && number < 0 ? (int)strtol(parts.at[i], NULL, 10) : number;
    }
    out->before = sw_text_string(&before);
    out->after = sw_text_string(&after);
    return number;
}

static const char *describe_use(sw_arena *arena, const sw_sharding *sharding, const sw_link *link)
{
    const sw_choice *stored = &sharding->choice[link->from];
    const sw_layout *split = sharding->choice[link->to].layout;
    const sw_node *weight = link->tensor, *reader = sharding->sgraph->sites.at[link->to].node;
    const sw_mesh *mesh = &sharding->mesh;
    sw_layout read = sw_split_value(reader, link->operand, split),
              result = sw_split_value(reader, SW_OUTPUT, split);
    return sw_format(arena, "%s\t%s\t%s%s%s", sw_layout_words(arena, weight, stored->layout, mesh),
                     sw_layout_words(arena, weight, &read, mesh),
                     stored->optimizer ? sw_layout_words(arena, weight, stored->optimizer, mesh)
                     : sharding->sgraph->graph->loss ? "frozen"
                                                     : "",
                     sharding->sgraph->graph->loss ? "\t" : "",
                     sw_layout_words(arena, reader, &result, mesh));
}

static families find_families(sw_arena *arena, const sw_sharding *sharding)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    sw_map seen = {.arena = arena};
    families all = {0};
    for (int i = sgraph->links.count - 1; i >= 0; i--) { /* links run against the forward pass */
        const sw_link *link = &sgraph->links.at[i];
        if (link->tensor->kind != SW_PARAMETER || link->operand < 0 ||
            sw_ends_with(link->tensor->name, "bias") || sw_is_adapter(link->tensor))
            continue;
        family found = {.layouts = describe_use(arena, sharding, link), .position = all.count};
        int number = cut_name(&found, arena, link->tensor->name);
        const char *key = sw_format(arena, "%s\n%s\n%s", found.before, found.after, found.layouts);
        int index = sw_map_add_name(&seen, key, NULL);
        if (index == all.count)
            SW_PUSH(arena, all, found);
        assert(index >= 0 && index < all.count);
        family *own = &all.at[index];
        own->elements += (double)sw_parameter_count(link->tensor);
        if (number >= 0 &&
            (!own->numbers.count || own->numbers.at[own->numbers.count - 1] != number))
            SW_PUSH(arena, own->numbers, number);
    }
    return all;
}

static int by_falling_size(const void *left, const void *right)
{
    const family *a = left, *b = right;
    return a->elements != b->elements ? (a->elements < b->elements ? 1 : -1)
                                      : a->position - b->position;
}

static int by_position(const void *left, const void *right)
{
    return ((const family *)left)->position - ((const family *)right)->position;
}

/* The family's name as --pin takes it: without ".weight", unless that would name other nodes. */
static const char *family_name(sw_arena *arena, const family *f, const sw_graph *graph)
{
    const char *name =
        sw_format(arena, "%s%s%s", f->before,
                  sw_glob_of_numbers(arena, f->numbers.at, f->numbers.count), f->after);
    if (!sw_ends_with(name, ".weight"))
        return name;
    const char *module = sw_format(arena, "%.*s", (int)(strlen(name) - strlen(".weight")), name);
    return strcmp(sw_graph_glob(graph, module, ".weight", arena), name) != 0 ? name : module;
}

void sw_write_modules(sw_text *out, const sw_plan *plan)
{
    families all = find_families(out->arena, &plan->sharding);
    size_t shown = (size_t)SW_MIN(all.count, MOST_MODULES);
    if (!shown)
        return;
    qsort(all.at, (size_t)all.count, sizeof *all.at, by_falling_size);
    qsort(all.at, shown, sizeof *all.at, by_position);
    sw_text_add(out, "Module\tStored\tRead as\t%sResult\n", plan->job.train ? "Optimizer\t" : "");
    for (const family *f = all.at; f < all.at + shown; f++)
        sw_text_add(out, "%s\t%s\n", family_name(out->arena, f, &plan->graph), f->layouts);
    if (all.count > MOST_MODULES)
        sw_text_add(out, "... and %d smaller; `explain` lists them all\n",
                    all.count - MOST_MODULES);
}
