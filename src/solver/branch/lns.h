/* lns.h - adaptive large-neighbourhood search (LNS). It improves a choice by freeing some values of
 * some variables, few enough for exact bucket elimination, and solving that subproblem with
 * multipliers of its own for the memory that the fixed variables leave. */
#ifndef SW_SOLVER_BRANCH_LNS_H
#define SW_SOLVER_BRANCH_LNS_H

#include "base/random.h"
#include "solver/problem/subproblem.h"
#include "solver/problem/work_counter.h"

enum { SW_MOST_GUIDES = 3 };

/* What branch and bound has learnt, to guide the search of neighbourhoods. */
typedef struct {
    sw_multipliers multipliers;
    const double *reduced_costs; /* per value; see sw_messages_reduced_costs */
    int guide_count;
    const int *guides[SW_MOST_GUIDES]; /* choices that were good at some multipliers */
} sw_guidance;

typedef struct sw_lns sw_lns;

sw_lns *sw_lns_make(sw_arena *arena, const sw_problem *problem, double limit, sw_random *random,
                    sw_work_counter *work);

/* Searches a randomly drawn neighbourhood of `choice`. If `choice` fits, returns one that is no
 * worse; otherwise one that fits, or NULL. */
const int *sw_lns_step(sw_arena *arena, sw_lns *lns, const int *choice,
                       const sw_guidance *guidance);

/* Like sw_lns_step, in the neighbourhood made of the guides' values. */
const int *sw_lns_recombine(sw_arena *arena, sw_lns *lns, const int *choice,
                            const sw_guidance *guidance);

#endif
