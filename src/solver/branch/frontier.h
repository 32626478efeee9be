/* frontier.h - the open nodes of branch and bound, in a priority queue by lowest bound.
 *
 * Threads share it under the caller's lock, so it does not allocate from an arena. A branch that
 * there is no memory for is abandoned, and the frontier's bound can never rise above that branch's.
 */
#ifndef SW_SOLVER_BRANCH_FRONTIER_H
#define SW_SOLVER_BRANCH_FRONTIER_H

#include "solver/problem/subproblem.h"

typedef struct sw_open_branch sw_open_branch;

typedef struct {
    sw_open_branch *first;
    size_t bytes;
    double abandoned; /* the lowest bound of any abandoned branch */
} sw_frontier;

/* The frontier is emptied when the arena is freed. */
sw_frontier *sw_frontier_make(sw_arena *arena);

void sw_frontier_add(sw_frontier *frontier, const sw_domains *values,
                     const sw_multipliers *multipliers, double bound);

/* Pops the branch of lowest bound into `values` and `multipliers`, and returns that bound. The
 * frontier must not be empty. */
double sw_frontier_take(sw_frontier *frontier, sw_domains *values, sw_multipliers *multipliers);

/* Drops every branch if even the lowest bound has reached the cutoff. */
void sw_frontier_prune(sw_frontier *frontier, double cutoff);

double sw_frontier_bound(const sw_frontier *frontier);

#endif
