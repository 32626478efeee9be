/* crossover.h - fills a memory budget by taking parts of two solutions.
 *
 * A price on memory treats equal layers alike, so it jumps from a solution that leaves memory
 * unused to one that overflows. The best usually has some layers from each.
 */
#ifndef SW_SOLVER_LAGRANGE_CROSSOVER_H
#define SW_SOLVER_LAGRANGE_CROSSOVER_H

#include "solver/problem/multipliers.h"

/* Gives `choice` those parts of `other` that bring it within the budget, if any do, and then those
 * that make it cheaper. The prices say at which moments memory is scarce. Both choices must have
 * a finite cost. */
void sw_crossover(sw_arena *arena, const sw_problem *problem, int *choice, const int *other,
                  const sw_multipliers *multipliers, double budget);

#endif
