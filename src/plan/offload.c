#include "plan/offload.h"

static const char *const kind_names[] = {"optimizer", "parameters", "activations", NULL};

const char *const sw_offload_names[] = {"none", "optimizer", "gradient", "all", NULL};

sw_status sw_offloads_parse(unsigned *out, sw_arena *arena, const char *text, sw_error *err)
{
    const sw_strings words = sw_split(arena, text, ',');
    for (int i = 0; i < SW_MAX(words.count, 1); i++) {
        const char *word = words.count ? words.at[i] : "";
        const int kind = sw_word_index(word, kind_names);
        if (kind < 0)
            return sw_fail_unknown(err, "kind", word, kind_names);
        *out |= 1U << kind;
    }
    return SW_OK;
}

const char *sw_offloads_text(sw_arena *arena, unsigned kinds)
{
    sw_strings words = {0};
    for (int kind = 0; kind_names[kind]; kind++)
        if (kinds >> kind & 1)
            SW_PUSH(arena, words, kind_names[kind]);
    return sw_join(arena, &words, ",");
}

/* A parameter that several operators read may have copies on other stages, which devices send. */
static unsigned parameter_levels(const sw_strategy_graph *sgraph, const sw_node *node,
                                 const sw_choice *choice, unsigned kinds)
{
    const bool is_lone = sgraph->info[node->id].readers == 1 && !node->tie,
               moves = kinds & SW_HOST_PARAMETERS && is_lone;
    if (!sw_node_is_trained(sgraph->graph, node))
        return moves ? 1U << SW_OFFLOADS_ALL : 0;
    if (!(kinds & (SW_HOST_OPTIMIZER | SW_HOST_PARAMETERS)) ||
        !sw_updates_on_host(sw_graph_optimizer(sgraph->graph)))
        return 0;
    const bool sums = is_lone && node->needs_gradient &&
                      (!choice || sw_layout_equal(choice->gradient, choice->optimizer)),
               stays =
                   sums && moves && (!choice || sw_layout_equal(choice->layout, choice->optimizer));
    return 1U << SW_OFFLOADS_OPTIMIZER | (sums ? 1U << SW_OFFLOADS_GRADIENT : 0) |
           (stays ? 1U << SW_OFFLOADS_ALL : 0);
}

unsigned sw_offload_levels(const sw_strategy_graph *sgraph, int site, const sw_choice *choice,
                           unsigned kinds)
{
    const sw_node *node = sgraph->sites.at[site].node;
    const int fanout = sgraph->info[node->id].fanout;
    if (node->kind == SW_PARAMETER)
        return 1 | parameter_levels(sgraph, node, choice, kinds);
    const bool waits = kinds & SW_HOST_ACTIVATIONS && !sgraph->sites.at[site].is_operator &&
                       fanout != SW_NONE && sgraph->links.at[fanout].saved_under &&
                       sw_dtype_is_float(node->dtype) && !node->is_output &&
                       !sgraph->info[node->id].is_completed;
    return 1 | (unsigned)waits << SW_OFFLOADS_ALL;
}

unsigned sw_sharding_offloads(const sw_sharding *sharding)
{
    unsigned kinds = 0;
    for (int site = 0; site < sharding->sgraph->sites.count; site++) {
        const sw_offload level = sharding->choice[site].offload;
        if (level)
            kinds |= sharding->sgraph->sites.at[site].node->kind != SW_PARAMETER
                         ? SW_HOST_ACTIVATIONS
                     : level == SW_OFFLOADS_ALL ? SW_HOST_PARAMETERS
                                                : SW_HOST_OPTIMIZER;
    }
    return kinds;
}
