/* activation.h - the elementwise function between an expert's two products, as a short program of
 * the rows of map.c. Its arguments are the one or two projections of a hidden unit. */
#ifndef SW_OPS_ACTIVATION_H
#define SW_OPS_ACTIVATION_H

#include "graph/lowering.h"

enum { SW_NO_VALUE = -1 };

/* These return the new value's number; or SW_NO_VALUE if there is no room, or an input is
 * SW_NO_VALUE. `function` is an elementwise row. The last step gives the result. */
int sw_activation_constant(sw_activation *a, double value);
int sw_activation_step(sw_activation *a, const sw_op *function, const int *inputs);

/* silu(first projection) * second projection. */
sw_activation sw_swiglu(void);

/* The result, and its slope along each projection. */
double sw_activation_value(const sw_activation *a, const double *projections, double *slopes);

/* Lowers the steps over `domain`. `values` has a place for each projection and step, and starts
 * with the projections. Returns the result. */
sw_ref sw_lower_activation(sw_lowering *l, sw_factors domain, sw_ref *values);

/* The gradient of each projection, from the result's. `values` is as sw_lower_activation left it.
 */
void sw_lower_activation_gradient(sw_lowering *l, sw_factors domain, const sw_ref *values,
                                  sw_ref seed, sw_ref out[SW_PROJECTIONS]);

#endif
