/* expected.h - compares the unsplit model with outputs that the user got from another runtime.
 *
 * Every other check measures against our own reading of the model, which cannot check itself.
 */
#ifndef SW_VERIFY_EXPECTED_H
#define SW_VERIFY_EXPECTED_H

#include "graph/graph.h"

/* Every leaf must have its values. `expected` holds a constant for each of the first outputs.
 * *largest_error is relative to its output's largest value. */
sw_status sw_check_outputs(double *largest_error, sw_arena *scratch, const sw_graph *graph,
                           const sw_nodes *expected, sw_error *err);

#endif
