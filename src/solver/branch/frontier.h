/* frontier.h - the branches that are still open, lowest bound first.
 *
 * Several threads use it, under their own lock, so it does not allocate from an arena. A branch
 * that there is no memory for is abandoned, and holds the bound down for ever.
 */
#ifndef SW_SOLVER_BRANCH_FRONTIER_H
#define SW_SOLVER_BRANCH_FRONTIER_H

#include "solver/problem/subproblem.h"

typedef struct sw_open_branch sw_open_branch;

typedef struct {
    sw_open_branch *first;
    size_t bytes;
    double abandoned; /* the lowest bound of those */
} sw_frontier;

/* It is emptied when the arena is freed. */
sw_frontier *sw_frontier_make(sw_arena *arena);

void sw_frontier_add(sw_frontier *frontier, const sw_domains *values,
                     const sw_multipliers *multipliers, double bound);

/* Moves the first branch into `values` and `multipliers`, and returns its bound. There must be one.
 */
double sw_frontier_take(sw_frontier *frontier, sw_domains *values, sw_multipliers *multipliers);

/* Forgets every branch if even the first has reached the cutoff. */
void sw_frontier_prune(sw_frontier *frontier, double cutoff);

double sw_frontier_bound(const sw_frontier *frontier);

#endif
