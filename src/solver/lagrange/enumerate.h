/* enumerate.h - closes the gap that prices leave on a small problem, by trying every choice that
 * elimination's tables cannot rule out. */
#ifndef SW_SOLVER_LAGRANGE_ENUMERATE_H
#define SW_SOLVER_LAGRANGE_ENUMERATE_H

#include "solver/lagrange/dual.h"

/* The pricer's minimiser must have a schedule. Gives up after `branches` branches. */
void sw_enumerate(sw_dual *d, int branches);

#endif
