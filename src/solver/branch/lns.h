/* lns.h - improves a choice by solving a neighbourhood of it: some values of some variables,
 * few enough for elimination, with prices of its own for the memory that the rest leaves. */
#ifndef SW_SOLVER_BRANCH_LNS_H
#define SW_SOLVER_BRANCH_LNS_H

#include "base/random.h"
#include "solver/problem/subproblem.h"
#include "solver/problem/work_counter.h"

enum { SW_MOST_GUIDES = 3 };

/* What branching has learnt. */
typedef struct {
    sw_multipliers multipliers;
    const double *reduced_costs; /* per value; see messages.h */
    int guide_count;
    const int *guides[SW_MOST_GUIDES]; /* choices that were good at some prices */
} sw_guidance;

typedef struct sw_lns sw_lns;

sw_lns *sw_lns_make(sw_arena *arena, const sw_problem *problem, double limit, sw_random *random,
                    sw_meter *work);

/* Both return a choice that is no worse, if `choice` fits; and otherwise one that fits, or NULL.
 * The first draws a neighbourhood; the second takes the values that the guides have. */
const int *sw_lns_step(sw_arena *arena, sw_lns *lns, const int *choice,
                       const sw_guidance *guidance);
const int *sw_lns_recombine(sw_arena *arena, sw_lns *lns, const int *choice,
                            const sw_guidance *guidance);

#endif
