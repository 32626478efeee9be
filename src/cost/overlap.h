/* overlap.h - which collectives can overlap with compute, and the exposed time that the search
 * expects of each. A whole program's overlap is simulated instead: see streams.h.
 *
 * 1. No choice of another site matters, so cost terms still add.
 * 2. Parameters and their gradients travel in buckets, and each parameter pays its share of a
 *    bucket's time.
 * 3. A micro-batch's forward kernels are shared out among the parameters by their size. A gather in
 *    that pass hides behind its parameter's share, and the backward pass has twice as much.
 * 4. An all-gather of an activation's rows hides behind the products that read it, and a
 *    reduce-scatter behind the one that makes it.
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

/* A resharding's seconds alone on the links, by what could hide them. */
typedef struct {
    double blocking;            /* nothing */
    double gathering, reducing; /* the kernels that read its result; those that make its input */
    double exchanging;          /* only another micro-batch's pass */
} sw_reshard_time;

static inline double sw_reshard_total(const sw_reshard_time *time)
{
    return time->blocking + time->gathering + time->reducing + time->exchanging;
}

/* The cluster is one stage. */
sw_reshard_time sw_time_resharding(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                                   const sw_node *tensor, const sw_layout *from,
                                   const sw_resharding *resharding);

/* The seconds of a forward pass's kernels that can hide a parameter's collectives; and those of the
 * products at one end of a link. */
double sw_parameter_cover(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                          const sw_node *parameter);
double sw_link_cover(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                     const sw_link *link, bool is_source);

/* Likewise, for the copy of a saved tensor to the host. */
double sw_saved_cover(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                      const sw_node *tensor);

/* Only one bucket travels ahead, or behind. So where an operator reads two weights that each fill
 * one, nothing runs beside the gather of the second, or the reduction of the first. */
enum { SW_GATHER_WAITS = 1, SW_REDUCTION_WAITS = 2 };
unsigned sw_link_waits(const sw_strategy_graph *sgraph, const sw_link *link);

/* The memory that overlap takes on a device: a prefetched bucket, and one not yet reduced. */
double sw_overlap_bytes(const sw_cluster *cluster, const sw_program *program);

/* The share of each parameter that is in one of those buckets, if all of them travel. */
double sw_overlap_share(const sw_cluster *cluster, const sw_strategy_graph *sgraph);

#endif
