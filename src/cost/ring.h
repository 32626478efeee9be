/* ring.h - the time and the traffic of a pass of ring attention, step by step as it runs.
 *
 * A step ends when both its kernel and its transfer have. The device with the latest rows is the
 * busiest at every step, so its kernels set the pace. The cluster's `overlap` is the share of a
 * transfer that a kernel at least as long can hide.
 */
#ifndef SW_COST_RING_H
#define SW_COST_RING_H

#include "cost/cluster.h"
#include "graph/ring.h"

/* The kernels of all steps, with the merging of their results. */
double sw_ring_kernel_seconds(const sw_cluster *cluster, const sw_node *node,
                              const sw_layout *split, bool is_backward);

/* What the transfers add to that, within one stage. */
double sw_ring_exposed_seconds(const sw_cluster *cluster, const sw_network *stage,
                               const sw_node *node, const sw_layout *split, bool is_backward);

/* The bytes that all of a stage's devices send. */
double sw_ring_bytes(const sw_network *stage, const sw_node *node, const sw_layout *split,
                     bool is_backward);

#endif
