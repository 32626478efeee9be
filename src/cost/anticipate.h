/* anticipate.h - lets the search's cost terms allow for kernel fusion.
 *
 * The unsplit graph is fused once. Each operator is then charged the memory traffic and the
 * launches that it was left with there, in proportion to its shards. A collective between two
 * operators undoes their fusion, which the cost terms do not see.
 */
#ifndef SW_COST_ANTICIPATE_H
#define SW_COST_ANTICIPATE_H

#include "cost/cluster.h"
#include "plan/strategy_graph.h"

/* A copy of the strategy graph, with `fused` filled in for each node. */
const sw_strategy_graph *sw_anticipate_fusion(sw_arena *arena, const sw_strategy_graph *sgraph,
                                              const sw_cluster *cluster);

#endif
