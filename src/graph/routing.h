/* routing.h - which rows of an operand a device uses, where data sends them to its experts. */
#ifndef SW_GRAPH_ROUTING_H
#define SW_GRAPH_ROUTING_H

#include "graph/graph.h"
#include "layout/resharding.h"

/* Expects choices to fall evenly, and those of one row to differ. The gradient's is the same. */
sw_sparsity sw_operand_sparsity(const sw_node *node, int operand, const sw_layout *split);

typedef struct {
    int64_t choices, experts; /* of one row, and in all */
    bool *holds;              /* by expert */
} sw_routing;

sw_routing sw_routing_make(sw_arena *arena, const sw_node *node, const sw_layout *split,
                           int device);

/* `chosen` is the router's row. A choice out of range is for the operator to report. */
bool sw_routing_uses(const sw_routing *routing, const double *chosen);

#endif
