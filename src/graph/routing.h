/* routing.h - expert routing: which rows (tokens) of an operand a device needs, given the experts
 * that it holds. */
#ifndef SW_GRAPH_ROUTING_H
#define SW_GRAPH_ROUTING_H

#include "graph/graph.h"
#include "layout/resharding.h"

/* The expected share of an operand's rows, or of its gradient's, that a device uses. It assumes
 * that one row's top-k experts are distinct, and that only the busiest device has the node's
 * imbalance. */
sw_sparsity sw_operand_sparsity(const sw_node *node, int operand, const sw_layout *split);

/* The share of its tokens' choices that the busiest device is expected to serve, given its extents
 * of the factors; 1 for an operator without experts. */
double sw_routed_share(const sw_node *node, const sw_shape *extents);

/* The share of its shard of an operand that the busiest device holds. It is 1 unless the operator's
 * statistics are routed: the experts of the first set of passes have room for every token. */
double sw_operand_share(const sw_node *node, int operand, const sw_layout *split);

typedef struct {
    int64_t choices, experts; /* experts that one row chooses, and in all */
    bool *holds;              /* by expert: whether the device has it */
} sw_routing;

sw_routing sw_routing_make(sw_arena *arena, const sw_node *node, const sw_layout *split,
                           int device);

/* Whether a row goes to one of the device's experts. `chosen` is the router's row. A choice out of
 * range is for the operator to report. */
bool sw_routing_uses(const sw_routing *routing, const double *chosen);

/* The mean number of a token's experts on a device that it is sent to; 1 if experts are not split.
 */
double sw_routed_copies(const sw_node *node, const sw_layout *split);

#endif
