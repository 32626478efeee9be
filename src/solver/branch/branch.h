/* branch.h - processes one node of branch and bound: bounds it, and splits it in two.
 *
 * A branch is a set of domains. It is presolved afresh, and then its Lagrangian dual is maximised.
 * If the gap comes from one variable whose memory is too coarse, that variable's values are split
 * by memory penalty. Otherwise the split is on the variable where message passing is least tight.
 */
#ifndef SW_SOLVER_BRANCH_BRANCH_H
#define SW_SOLVER_BRANCH_BRANCH_H

#include "solver/branch/lns.h"

typedef struct {
    const sw_problem *problem;
    sw_domains allowed;
    sw_multipliers multipliers; /* the warm start */
    double limit, bucket_limit; /* as in sw_solve_options */
    double cutoff;              /* choices that cost this much or more are of no interest */
    bool is_probe;              /* bound it roughly, with no presolve, and give it one child */
} sw_branch;

typedef struct {
    double bound;
    const int *choice;    /* the best found that fits; or NULL */
    sw_guidance guidance; /* has no reduced costs if the branch is closed */
    bool is_split;        /* if false, the branch is closed or the work ran out */
    sw_domains children[2];
} sw_branch_outcome;

sw_branch_outcome sw_branch_explore(sw_arena *arena, const sw_branch *branch, sw_random *random,
                                    sw_work_counter *work);

#endif
