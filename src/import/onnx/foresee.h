/* foresee.h - works out, on import, a value that follows from a run's inputs and the weights, so
 * that a size may depend on it. */
#ifndef SW_IMPORT_ONNX_FORESEE_H
#define SW_IMPORT_ONNX_FORESEE_H

#include "graph/graph.h"

/* The values worked out so far, by node id. Starts as {.arena = arena}. */
typedef struct {
    sw_arena *arena;
    SW_VEC(double *) values;
    double elements;
} sw_foresight;

/* *out is NULL if the node reads a leaf without values, or an operator without a rule. The graph's
 * nodes must be in topological order. */
sw_status sw_foresee(const double **out, sw_foresight *known, const sw_graph *graph,
                     const sw_node *node, sw_error *err);

#endif
