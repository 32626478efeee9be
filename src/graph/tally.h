/* tally.h - scalars of the whole batch that depend on no parameter, such as the divisor of a loss.
 *
 * A tally is a leaf. The loader works it out once a step, from the inputs that it is fed, so no
 * device needs more of them than its own part. There are two kinds:
 *
 * 1. The last input of the built-in cross-entropy: one over the number of labels that count.
 * 2. In the graph of a micro-batch, a leaf that stands for an operator of the whole graph.
 */
#ifndef SW_GRAPH_TALLY_H
#define SW_GRAPH_TALLY_H

#include "graph/graph.h"

/* The label of padding, as in PyTorch. */
enum { SW_IGNORED_LABEL = -100 };

/* What each label weighs in the mean over those that count; 0 if none does. */
double sw_label_weight(const double *labels, int64_t count);

/* A tally's value, for the data that the whole graph's inputs now have. */
sw_status sw_tally_value(double *out, sw_arena *arena, const sw_graph *graph, const sw_node *tally,
                         sw_error *err);

#endif
