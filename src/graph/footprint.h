/* footprint.h - the bytes that each element of a parameter takes, by its stored type, the optimizer
 * and the training stack. Estimates count these; the CPU runtime has its own planes. */
#ifndef SW_GRAPH_FOOTPRINT_H
#define SW_GRAPH_FOOTPRINT_H

#include "graph/graph.h"

/* Of any node's value. */
static inline double sw_value_bytes(const sw_node *node)
{
    return node->storage.type ? sw_storage_bytes(&node->storage) : sw_dtype_bytes(node->dtype);
}

/* The row that updates a parameter. Muon leaves all but the hidden layers' matrices to AdamW. */
const sw_optimizer_spec *sw_node_optimizer(const sw_graph *graph, const sw_node *node);

/* Of the copy that the optimizer updates, be it the weight itself. */
int sw_master_bytes(const sw_graph *graph, const sw_node *node);
double sw_moment_bytes(const sw_graph *graph, const sw_node *node);

/* The moments, and any master copy. */
double sw_state_bytes(const sw_graph *graph, const sw_node *node);

/* What an update reads and writes. */
double sw_update_bytes(const sw_graph *graph, const sw_node *node);

#endif
