/* branch.h - bounds one branch of the search, a set of values, and says how to split it.
 *
 * The branch is reduced afresh, then priced. Where prices stall because one variable's memory is
 * too coarse, that variable is split by memory; otherwise the one that the messages fail on.
 */
#ifndef SW_SOLVER_BRANCH_BRANCH_H
#define SW_SOLVER_BRANCH_BRANCH_H

#include "solver/branch/lns.h"

typedef struct {
    const sw_problem *problem;
    sw_domains allowed;
    sw_multipliers multipliers; /* to start from */
    double limit, bucket_limit; /* as in the solver's options */
    double cutoff;              /* choices that cost this much or more are of no interest */
    bool is_probe;              /* be quick about it, and leave the branch whole */
} sw_branch;

typedef struct {
    double bound;
    const int *choice;    /* the best found that fits; or NULL */
    sw_guidance guidance; /* has no margins if the branch is closed */
    bool is_split;        /* if not, the branch is closed, or else the meter is spent */
    sw_domains children[2];
} sw_branch_outcome;

sw_branch_outcome sw_branch_explore(sw_arena *arena, const sw_branch *branch, sw_random *random,
                                    sw_meter *work);

#endif
