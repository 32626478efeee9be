/* crossover.h - a primal heuristic that fills a memory budget by combining two choices (partition
 * crossover).
 *
 * A Lagrange multiplier treats equal layers alike, so as it falls the minimiser jumps from a choice
 * that leaves memory unused to one that overflows. The optimum usually has some layers from each.
 */
#ifndef SW_SOLVER_LAGRANGE_CROSSOVER_H
#define SW_SOLVER_LAGRANGE_CROSSOVER_H

#include "solver/problem/multipliers.h"

/* Copies into `choice` those parts of `other` that bring it within the budget, if any do, and then
 * those that make it cheaper. The multipliers say at which moments memory is scarce. Both choices
 * must have a finite cost. */
void sw_crossover(sw_arena *arena, const sw_problem *problem, int *choice, const int *other,
                  const sw_multipliers *multipliers, double budget);

#endif
