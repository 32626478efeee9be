/* simplify.h - rewrites a problem by local rules, none of which changes its optimum.
 *
 * A value goes if nothing can be paired with it, or if another is no worse in cost and memory.
 * A pair's table goes if it is a sum of one for each side. A variable goes if a neighbour dictates
 * it, or if it holds no memory and has at most two neighbours.
 */
#ifndef SW_SOLVER_PRESOLVE_SIMPLIFY_H
#define SW_SOLVER_PRESOLVE_SIMPLIFY_H

#include "solver/problem/subproblem.h"
#include "solver/problem/work_counter.h"

typedef struct sw_removal sw_removal;

typedef struct {
    sw_problem problem; /* with the same variables; those that went cost nothing */
    const sw_removal *last_removal;
} sw_simplified;

/* Narrows `allowed`, a set of the part's values. False if that leaves a variable with none. */
bool sw_simplify(sw_simplified *out, sw_arena *arena, const sw_subproblem *sub, sw_domains *allowed,
                 sw_meter *work);

/* Gives the variables that went their best values. */
void sw_simplified_complete(const sw_simplified *simplified, int *choice);

#endif
