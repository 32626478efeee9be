/* routing.h - expert routing: which rows (tokens) of an operand a device needs, given the experts
 * that it holds. */
#ifndef SW_GRAPH_ROUTING_H
#define SW_GRAPH_ROUTING_H

#include "graph/graph.h"
#include "layout/resharding.h"

/* The expected share of an operand's rows, or of its gradient's, that a device uses. It assumes
 * balanced routing, and that one row's top-k experts are distinct. */
sw_sparsity sw_operand_sparsity(const sw_node *node, int operand, const sw_layout *split);

typedef struct {
    int64_t choices, experts; /* experts that one row chooses, and in all */
    bool *holds;              /* by expert: whether the device has it */
} sw_routing;

sw_routing sw_routing_make(sw_arena *arena, const sw_node *node, const sw_layout *split,
                           int device);

/* Whether a row goes to one of the device's experts. `chosen` is the router's row. A choice out of
 * range is for the operator to report. */
bool sw_routing_uses(const sw_routing *routing, const double *chosen);

#endif
