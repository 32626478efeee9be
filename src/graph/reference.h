/* reference.h - reference evaluation of the unsharded graph on one device: the values and gradients
 * that every plan must reproduce. */
#ifndef SW_GRAPH_REFERENCE_H
#define SW_GRAPH_REFERENCE_H

#include "graph/graph.h"

/* One run's tensors, by node id. The caller fills in the values of the leaves. */
typedef struct {
    double **value, **statistics, **gradient;
    const sw_node *failed; /* the operator that an error came from */
} sw_reference;

sw_reference sw_reference_make(sw_arena *arena, const sw_graph *graph);
sw_status sw_reference_forward(sw_reference *run, sw_arena *arena, const sw_graph *graph,
                               sw_error *err);

/* The gradient of the loss, for every tensor that needs one. */
sw_status sw_reference_backward(sw_reference *run, sw_arena *arena, const sw_graph *graph,
                                sw_error *err);

/* One tensor's values, from those that the leaves under it have. */
sw_status sw_reference_values(double **out, sw_arena *arena, const sw_graph *graph,
                              const sw_node *node, sw_error *err);

/* Constant folding: the values of a tensor that is computed from constants alone, rounded to each
 * type on the way. *out is NULL if it is not, or if a tensor on the way has more than `limit`
 * elements. */
sw_status sw_constant_values(double **out, sw_arena *arena, const sw_node *node, int64_t limit,
                             sw_error *err);

/* Whether folding this constant may round an integer, since float64 holds them only up to 2^53. */
bool sw_folding_would_round(sw_arena *arena, const sw_node *node, int64_t limit);

#endif
