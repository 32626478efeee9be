/* repair.h - greedy repair of a choice that exceeds the memory limit. It changes one variable at a
 * time, at the peak moment, for the least cost per byte freed. This is crude, but works where no
 * multipliers give a choice that fits. */
#ifndef SW_SOLVER_LAGRANGE_REPAIR_H
#define SW_SOLVER_LAGRANGE_REPAIR_H

#include "solver/problem/problem.h"
#include "solver/problem/work_counter.h"

/* The problem must come from sw_subproblem_make, and the choice's cost finite. The choice may
 * still not fit afterwards. */
void sw_repair(sw_arena *arena, const sw_problem *problem, int *choice, double limit,
               sw_work_counter *work);

#endif
