/* simplify.h - presolve's local rules, none of which changes the optimum.
 *
 * 1. Arc consistency: a value is dropped if some neighbour has no value to pair with it.
 * 2. Dominance: a value is dropped if another is no worse in cost and in memory.
 * 3. A pairwise table that is the sum of two unary tables is replaced by them.
 * 4. A variable is substituted out if a neighbour's value determines its own.
 * 5. A variable is eliminated if its memory is constant and it has at most two neighbours.
 */
#ifndef SW_SOLVER_PRESOLVE_SIMPLIFY_H
#define SW_SOLVER_PRESOLVE_SIMPLIFY_H

#include "solver/problem/subproblem.h"
#include "solver/problem/work_counter.h"

typedef struct sw_removal sw_removal;

typedef struct {
    sw_problem problem; /* has the same variables; removed ones cost nothing */
    const sw_removal *last_removal;
} sw_simplified;

/* Shrinks `allowed`, the subproblem's domains. False if a domain becomes empty. */
bool sw_simplify(sw_simplified *out, sw_arena *arena, const sw_subproblem *sub, sw_domains *allowed,
                 sw_work_counter *work);

/* Postsolve: gives each removed variable its best value, given the rest of `choice`. */
void sw_simplified_complete(const sw_simplified *simplified, int *choice);

#endif
