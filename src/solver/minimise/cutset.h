/* cutset.h - a part of a problem that elimination can solve, made so by holding some variables. */
#ifndef SW_SOLVER_MINIMISE_CUTSET_H
#define SW_SOLVER_MINIMISE_CUTSET_H

#include "solver/minimise/elimination_order.h"
#include "solver/problem/subproblem.h"
#include "solver/problem/work_counter.h"

typedef struct {
    sw_subproblem sub;
    sw_elimination_order order; /* exact */
} sw_conditioned;

typedef struct {
    const sw_problem *problem;
    sw_domains *allowed;  /* is narrowed */
    const int *incumbent; /* a choice that stays allowed */
    double limit, bucket_limit;
} sw_restriction;

sw_conditioned *sw_cutset_condition(sw_arena *arena, const sw_restriction *restriction,
                                    sw_random *random, sw_meter *work);

/* Allows each variable's `count` values of least margin, if that is at most `largest`. */
void sw_allow_cheapest(sw_domains *allowed, int variable, const double *reduced_costs, int count,
                       double largest, sw_random *random);

#endif
