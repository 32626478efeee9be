/* Writes `explain --rounds`: the recursive search's reduced graph, and a plan's cuts prime by
 * prime. */
#include <inttypes.h>

#include "layout/notation.h"
#include "report/explain.h"
#include "report/words.h"
#include "search/primes.h"
#include "search/reduced.h"

typedef struct {
    bool remains, is_hub;
    sw_strings earlier, auxiliary; /* its neighbours' names */
} vertex;

static vertex *list_vertices(sw_arena *arena, const sw_reduced *reduced)
{
    vertex *all = SW_NEW(arena, vertex, reduced->folds.count);
    for (int i = reduced->followers; i < reduced->folds.count; i++)
        all[reduced->folds.at[i].site] = (vertex){true, sw_fold_is_hub(&reduced->folds.at[i])};
    for (int i = 0; i < reduced->reduced_edges; i++) {
        const int *site = reduced->edges.at[i].site;
        vertex *first = &all[site[0]], *second = &all[site[1]];
        sw_strings *names = first->is_hub || second->is_hub ? &second->auxiliary : &second->earlier;
        const sw_site *named = &reduced->sgraph->sites.at[site[0]];
        if (first->remains && second->remains)
            SW_PUSH(arena, *names,
                    sw_format(arena, "%s%s", named->node->name,
                              named->is_operator || !named->node->op ? "" : "'s result"));
    }
    return all;
}

static const char *cut_words(sw_arena *arena, const sw_site *site, const sw_cut *cut)
{
    const sw_node *node = site->node;
    if (cut->combiner)
        return "passes a partial sum on";
    if (!site->is_operator)
        return sw_format(arena, "cuts dimension %d", node->transposed ? 1 - cut->dim : cut->dim);
    unsigned users = sw_rule_users(&node->rule, cut->dim);
    sw_strings names = {0};
    for (int i = 0; i < node->input_count; i++)
        if (users & SW_OPERAND(i))
            SW_PUSH(arena, names, node->input[i]->name);
    if (users & SW_OPERAND(SW_OUTPUT))
        SW_PUSH(arena, names, "the result");
    return sw_format(arena, "cuts a factor of %" PRId64 " in %s%s",
                     node->rule.factor[cut->dim].size, sw_join(arena, &names, ", "),
                     users & SW_OPERAND(SW_OUTPUT) ? "" : "; the result is partial");
}

static const char *axis_words(sw_arena *arena, sw_axis axis, const sw_mesh *mesh)
{
    return sw_group_text(arena, &(sw_group){1, {axis}}, mesh);
}

static void write_vertex(sw_text *out, const sw_sharding *sharding, const sw_primes *primes,
                         int number, const vertex *v)
{
    sw_arena *arena = out->arena;
    const sw_site *site = &sharding->sgraph->sites.at[number];
    sw_text_add(out, "\n%s: %s, %s\n", sw_node_words(arena, site->node),
                site->is_operator ? site->node->op->name
                : site->node->op  ? "shared result"
                                  : "tensor",
                sw_site_is_main(site) ? "main" : "a fork");
    if (v->earlier.count)
        sw_text_add(out, "  edges from %s\n", sw_join(arena, &v->earlier, ", "));
    if (v->auxiliary.count)
        sw_text_add(out, "  auxiliary edges from %s\n", sw_join(arena, &v->auxiliary, ", "));
    for (int i = 0; i < primes->count; i++) {
        sw_strings cuts = {0};
        SW_EACH_CUT (cut, sharding->choice[number].layout)
            if (!sw_axes_independent(cut->axis, primes->axis[i]))
                SW_PUSH(arena, cuts, cut_words(arena, site, cut));
        sw_text_add(out, "  round %d\t%s\t%s\n", i + 1,
                    axis_words(arena, primes->axis[i], &sharding->mesh),
                    cuts.count ? sw_join(arena, &cuts, "; ") : "stays whole");
    }
}

sw_status sw_write_rounds(sw_text *out, const sw_plan *plan, const char *glob, sw_error *err)
{
    const sw_sharding *sharding = &plan->sharding;
    const sw_strategy_graph *sgraph = sharding->sgraph;
    sw_reduced reduced = sw_reduced_make(out->arena, sgraph);
    sw_primes primes = sw_list_primes(plan->program.network, &sharding->mesh);
    const vertex *vertices = list_vertices(out->arena, &reduced);
    int main_count = 0, shown = 0;
    for (int site = 0; site < sgraph->sites.count; site++)
        main_count += sw_site_is_main(&sgraph->sites.at[site]);
    sw_text_add(out, "Reduced graph: %d main operators and %d forks; %d followers eliminated.\n",
                main_count, sgraph->sites.count - reduced.followers - main_count,
                reduced.followers);
    const char *full = glob ? sw_graph_glob(sgraph->graph, glob, ".*", out->arena) : NULL;
    for (int site = 0; site < sgraph->sites.count; site++)
        if (vertices[site].remains &&
            (!full || sw_node_matches(sgraph->sites.at[site].node, full, out->arena))) {
            write_vertex(out, sharding, &primes, site, &vertices[site]);
            shown++;
        }
    if (glob && !shown)
        return sw_fail(err, SW_EINPUT,
                       "nothing in the reduced graph matches '%s'; leave it out to list it all",
                       glob);
    return SW_OK;
}
