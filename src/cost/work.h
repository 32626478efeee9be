/* work.h - the time that kernels take on the busiest device: a roofline on achievable rates. */
#ifndef SW_COST_WORK_H
#define SW_COST_WORK_H

#include "cost/cluster.h"
#include "fuse/group.h"

double sw_kernel_seconds(const sw_cluster *cluster, const sw_fusion_group *group);
double sw_member_flops(const sw_member *member);

/* The bytes of a matmul's result that its epilogue consumes before it is written. */
double sw_member_unwritten_bytes(const sw_fusion_group *group, const sw_member *member);

/* The time of one pass of an operator, with the traffic that fusion is expected to leave. */
double sw_fused_seconds(const sw_cluster *cluster, const sw_node *node, const sw_fusion *fused,
                        bool is_backward, const sw_layout *split);
double sw_forward_bytes(const sw_node *node, const sw_layout *split);

/* The time of one phase of an operator, as a kernel of its own. */
double sw_phase_seconds(const sw_cluster *cluster, const sw_node *node, sw_phase phase,
                        const sw_layout *split);

/* The part of the backward phase that makes these inputs' gradients. It is not for a ring. */
double sw_gradients_seconds(const sw_cluster *cluster, const sw_node *node, unsigned inputs,
                            const sw_layout *split);

/* The time to add two gradients, on one shard of `node`. */
double sw_add_seconds(const sw_cluster *cluster, const sw_node *node, const sw_layout *layout);

/* The time of the kernels that widen a product's stored weights, in one pass. Only training has
 * any: for inference, libraries have products that read them as they are. */
double sw_widening_seconds(const sw_cluster *cluster, const sw_node *node, const sw_layout *split);

/* What a loss in chunks adds to its head: each chunk starts the kernels, and reads the weights. */
double sw_chunking_seconds(const sw_cluster *cluster, const sw_node *head, const sw_layout *split);

#endif
