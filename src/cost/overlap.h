/* overlap.h - which collectives can overlap with compute, and the exposed time that the search
 * expects of each. A whole program's overlap is simulated instead: see streams.h.
 *
 * 1. No choice of another site matters, so cost terms still add.
 * 2. Parameters and their gradients travel in buckets, and each parameter pays its share of a
 *    bucket's time.
 * 3. A micro-batch's forward arithmetic is shared out among the parameters by their size. A gather
 *    or a reduce-scatter hides behind its parameter's share, and an all-reduce behind twice that,
 *    as the backward pass is twice as long.
 * 4. An all-gather or a reduce-scatter of an activation's rows hides behind one matmul of the mean
 *    size.
 */
#ifndef SW_COST_OVERLAP_H
#define SW_COST_OVERLAP_H

#include "cost/cluster.h"
#include "layout/resharding.h"
#include "spmd/buckets.h"

static inline bool sw_may_overlap(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                                  const sw_node *tensor)
{
    return tensor->kind == SW_PARAMETER
               ? cluster->overlap > 0
               : cluster->tensor_overlap > 0 && sgraph->graph->loss && sgraph->products;
}

typedef struct {
    double seconds; /* alone on the links */
    double overlap; /* the share of that time which a kernel beside it saves; 0 if it blocks */
} sw_transfer;

/* Of a resharding step that starts from the layout `from`, within one stage. */
sw_transfer sw_transfer_of(const sw_cluster *cluster, const sw_network *stage,
                           const sw_strategy_graph *sgraph, const sw_node *tensor,
                           const sw_layout *from, const sw_reshard_step *step);
double sw_exposed_seconds(const sw_cluster *cluster, const sw_network *stage,
                          const sw_strategy_graph *sgraph, const sw_node *tensor,
                          const sw_layout *from, const sw_reshard_step *step);

/* The memory that overlap takes on a device: a prefetched bucket, and one not yet reduced. */
double sw_overlap_bytes(const sw_cluster *cluster, const sw_program *program);

/* The share of each parameter that is in one of those buckets, if all of them travel. */
double sw_overlap_share(const sw_cluster *cluster, const sw_strategy_graph *sgraph);

#endif
