/* terms.h - a plan's time and memory as a sum of terms over its sites and links, which a search can
 * minimise.
 *
 * 1. The costs add up to the time of the program's instructions, each run alone, less that of the
 *    values made on demand. If the strategy graph expects fusion, they estimate the fused time
 *    instead.
 * 2. The memories add up to part of what is held when the forward pass ends, so they never exceed
 *    the program's peak.
 * 3. With a pipeline, both are scaled as if the stages were balanced, and the cluster is one stage.
 */
#ifndef SW_COST_TERMS_H
#define SW_COST_TERMS_H

#include <math.h>

#include "cost/cluster.h"
#include "plan/sharding.h"
#include "solver/problem/problem.h"

static inline sw_cluster sw_stage_cluster(const sw_cluster *whole, const sw_pipeline *pipeline)
{
    sw_cluster stage = *whole;
    stage.network = sw_stage_network(&whole->network, sw_pipeline_stages(pipeline));
    return stage;
}

/* The time to reshard a tensor, less what overlaps with compute. */
double sw_resharding_seconds(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                             const sw_node *tensor, const sw_layout *from, const sw_layout *to);
double sw_sparse_resharding_seconds(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                                    const sw_node *tensor, const sw_layout *from,
                                    const sw_layout *to, sw_sparsity given, sw_sparsity wanted);
double sw_shard_bytes(const sw_node *tensor, const sw_layout *layout);

/* The bytes that a site holds while it works, which the terms leave out. */
double sw_working_set(const sw_site *site, const sw_choice *choice);

sw_totals sw_site_totals(const sw_cluster *cluster, const sw_strategy_graph *sgraph, int site,
                         const sw_choice *choice);

/* What a link's totals depend on, given the choices at its ends. */
typedef struct {
    double forward, backward; /* seconds to reshard the value, and its gradient */
    double from_bytes, to_bytes;
    double add; /* seconds to add two gradients at the source */
} sw_edge_cost;

/* A link's time and memory in a step. The time is infinite if its ends are in one layer and have
 * different recomputation policies. */
static inline sw_totals sw_edge_totals(const sw_strategy_graph *sgraph, const sw_link *link,
                                       sw_recompute from, sw_recompute to, const sw_edge_cost *c)
{
    const int layer = sgraph->sites.at[link->from].layer;
    if (from != to && layer == sgraph->sites.at[link->to].layer)
        return (sw_totals){INFINITY, 0};
    sw_saving saving = sw_link_saving(sgraph, link, from, to);
    bool repeats = sw_saving_regathers(saving, c->from_bytes, c->to_bytes);
    bool adds = link->accumulates &&
                (c->backward > 0 || (link->adds_separately && !sgraph->expects_fusion));
    double seconds = c->forward * (1 + repeats) + c->backward + (adds ? c->add : 0), bytes = 0;
    if (saving.is_saved || saving.is_output)
        bytes = c->forward > 0 && !repeats ? c->to_bytes
                : saving.source_is_saved   ? 0
                                           : c->from_bytes;
    bytes /= link->tensor->is_saved_in_fp8 ? 2 : 1;
    const double copy = link->holds_copy && c->to_bytes <= c->from_bytes ? c->to_bytes : 0;
    return (sw_totals){seconds * (link->operand == SW_TO_TIE ? sgraph->multipliers.per_step
                                                             : sgraph->multipliers.per_microbatch),
                       bytes * sgraph->multipliers.saved + copy * sgraph->multipliers.state};
}

sw_totals sw_link_totals(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                         const sw_link *link, const sw_choice *from, const sw_choice *to);

/* The sum of all terms. Unlike the functions above, this takes the whole cluster. */
sw_totals sw_sharding_totals(const sw_cluster *whole, const sw_sharding *sharding);

#endif
