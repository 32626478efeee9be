/* enumerate.h - closes the duality gap of a small problem by depth-first enumeration, pruned with
 * the bounds in bucket elimination's tables. */
#ifndef SW_SOLVER_LAGRANGE_ENUMERATE_H
#define SW_SOLVER_LAGRANGE_ENUMERATE_H

#include "solver/lagrange/dual.h"

/* The dual's minimiser must have an elimination order. Gives up after `branches` branches. */
void sw_enumerate(sw_dual *d, int branches);

#endif
