/* solve.h - choose one value per variable at least total cost, within a memory limit.
 *
 * It knows nothing of tensors or meshes, so it can be checked against brute force on random
 * tables. Prices take the place of the limit (pricing.h). A problem with one moment that variable
 * elimination can take whole is priced as it stands, which is quick for repeated layers. Other
 * problems, and gaps that are left, go to the search (search.h).
 *
 * 1. A returned choice fits the limit, and no choice that fits costs less than the bound.
 * 2. Work is counted, not timed. On one thread, and unless `go_on` ends the search, equal inputs
 *    give equal answers on every machine.
 * 3. "None found" has a finite bound; an infinite one proves that nothing fits.
 */
#ifndef SW_SOLVER_SOLVE_H
#define SW_SOLVER_SOLVE_H

#include "solver/problem/solution.h"

sw_solution sw_solve(sw_arena *arena, const sw_problem *problem, const sw_solve_options *options);

/* The choice of least memory by the tables, and among those a cheap one. For one moment only. */
const int *sw_solve_least_memory(sw_arena *arena, const sw_problem *problem);

#endif
