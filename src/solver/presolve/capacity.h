/* capacity.h - propagates the memory limit: drops each value that exceeds it even when every other
 * variable takes its least memory. */
#ifndef SW_SOLVER_PRESOLVE_CAPACITY_H
#define SW_SOLVER_PRESOLVE_CAPACITY_H

#include "solver/problem/subproblem.h"

/* Removes such values from `allowed`, the subproblem's domains. False if no choice can fit. */
bool sw_capacity_filter(sw_arena *arena, const sw_subproblem *sub, double limit,
                        sw_domains *allowed);

#endif
