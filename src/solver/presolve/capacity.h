/* capacity.h - finds the values that overflow even when everything else is at its smallest. */
#ifndef SW_SOLVER_PRESOLVE_CAPACITY_H
#define SW_SOLVER_PRESOLVE_CAPACITY_H

#include "solver/problem/subproblem.h"

/* Removes them from `allowed`, a set of the part's values. False if nothing can fit. */
bool sw_capacity_filter(sw_arena *arena, const sw_subproblem *sub, double limit,
                        sw_domains *allowed);

#endif
