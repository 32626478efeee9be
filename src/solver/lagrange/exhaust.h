/* exhaust.h - closes the gap that prices leave on a small problem, by trying every choice that
 * elimination's tables cannot rule out. */
#ifndef SW_SOLVER_LAGRANGE_EXHAUST_H
#define SW_SOLVER_LAGRANGE_EXHAUST_H

#include "solver/lagrange/pricing.h"

/* The pricer's minimiser must have a schedule. Gives up after `branches` branches. */
void sw_exhaust(sw_pricer *p, int branches);

#endif
