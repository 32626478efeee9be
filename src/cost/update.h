/* update.h - the cost of the optimizer's step on one parameter, under the choice at its site.
 *
 * Where the optimizer needs a matrix whole, every device of the stage gathers it and does all of
 * that work, as PyTorch's optimizers do.
 */
#ifndef SW_COST_UPDATE_H
#define SW_COST_UPDATE_H

#include "cost/cluster.h"
#include "plan/sharding.h"

/* `stage` is the network of the parameter's own stage. */
double sw_update_seconds(const sw_cluster *cluster, const sw_network *stage, const sw_graph *graph,
                         const sw_node *node, const sw_choice *choice);

/* The bytes that those gathers send, over all devices. */
double sw_update_sent_bytes(const sw_network *stage, const sw_graph *graph, const sw_node *node,
                            const sw_choice *choice);

/* The temporaries that a device then has. */
double sw_update_workspace(const sw_graph *graph, const sw_node *node);

#endif
