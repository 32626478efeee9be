/* search.h - anytime, parallel branch and bound. It presolves the problem, then divides its effort
 * between branching, which raises the bound and finds new kinds of choice, and large-neighbourhood
 * search around the best choice. It uses the tables' memory, never `true_memory`. */
#ifndef SW_SOLVER_BRANCH_SEARCH_H
#define SW_SOLVER_BRANCH_SEARCH_H

#include "solver/problem/solution.h"

/* Looks only for choices that are cheaper than the `known` one. The bound holds for all choices. */
sw_solution sw_search(sw_arena *arena, const sw_problem *problem, const sw_solve_options *options,
                      const sw_solution *known);

#endif
