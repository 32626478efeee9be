/* repair.h - makes a choice fit by changing one variable at a time, at the fullest moment, for the
 * least cost per byte. It is crude, but works where no prices give a choice that fits. */
#ifndef SW_SOLVER_LAGRANGE_REPAIR_H
#define SW_SOLVER_LAGRANGE_REPAIR_H

#include "solver/problem/problem.h"
#include "solver/problem/work_counter.h"

/* The problem is a part, and the choice's cost is finite. It may still not fit afterwards. */
void sw_repair(sw_arena *arena, const sw_problem *problem, int *choice, double limit,
               sw_meter *work);

#endif
