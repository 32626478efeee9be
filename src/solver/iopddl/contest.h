/* contest.h - solves an instance of the IOPDDL contest, and gives its cost in exact integers.
 *
 * The solver works in doubles, and first treats entries of SW_PROHIBITIVE_COST as forbidden. Only
 * if they cannot be avoided does it solve again with a finite cost for them.
 */
#ifndef SW_SOLVER_IOPDDL_CONTEST_H
#define SW_SOLVER_IOPDDL_CONTEST_H

#include "solver/iopddl/instance.h"
#include "solver/solve.h"

typedef struct {
    const int *choice;
    sw_total cost, bound;
} sw_answer;

/* Uses the options' effort, threads and go_on. SW_EUNMET if the instance is infeasible; otherwise
 * there is always an answer, since each node's least usage then fits. */
sw_status sw_contest_solve(sw_answer *out, sw_arena *arena, const sw_instance *instance,
                           const sw_solve_options *options, sw_error *err);

const char *sw_total_text(sw_arena *arena, sw_total total);

#endif
