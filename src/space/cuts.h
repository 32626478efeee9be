/* cuts.h - partitions a model's operators into pipeline chunks of balanced time. */
#ifndef SW_SPACE_CUTS_H
#define SW_SPACE_CUTS_H

#include "plan/strategy_graph.h"

/* Cuts `count` loads into runs, none empty, so that the largest sum is least; and of such
 * partitions, the most even. Returns where each run ends. */
int *sw_partition(sw_arena *arena, const double *loads, int count, int parts);

/* The first operator of each chunk after the first, given each site's time. Cuts fall where fewer
 * bytes are live than at any place nearby. NULL if there are too few operators. */
const int *sw_balance_chunks(sw_arena *arena, const sw_strategy_graph *sgraph,
                             const double *seconds, int chunks);

/* The same, where chunks may begin only at the `count` sites of `starts`, bar the first of them. */
const int *sw_balance_layers(sw_arena *arena, const sw_strategy_graph *sgraph,
                             const double *seconds, int chunks, const int *starts, int count);

/* The same number of layers in each chunk. Where they do not divide, what comes before the layers
 * and what comes after them each count as one more, as in Megatron. NULL if a chunk would be empty.
 */
const int *sw_deal_layers(sw_arena *arena, const sw_strategy_graph *sgraph, int chunks);

#endif
