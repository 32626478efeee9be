/* cutset.h - cutset conditioning: fixes variables at an incumbent's values until bucket elimination
 * can solve the remaining subproblem exactly. */
#ifndef SW_SOLVER_MINIMISE_CUTSET_H
#define SW_SOLVER_MINIMISE_CUTSET_H

#include "solver/minimise/elimination_order.h"
#include "solver/problem/subproblem.h"
#include "solver/problem/work_counter.h"

typedef struct {
    sw_subproblem sub;
    sw_elimination_order order; /* always exact */
} sw_conditioned;

typedef struct {
    const sw_problem *problem;
    sw_domains *allowed;  /* sw_cutset_condition adds the incumbent, and fixes the cutset */
    const int *incumbent; /* a choice that the subproblem will contain */
    double limit;         /* on memory */
    double bucket_limit;  /* see sw_elimination_order_make */
} sw_restriction;

sw_conditioned *sw_cutset_condition(sw_arena *arena, const sw_restriction *restriction,
                                    sw_random *random, sw_work_counter *work);

/* Adds to a variable's domain the `count` missing values of least reduced cost, but none whose
 * reduced cost exceeds `largest`. */
void sw_allow_cheapest(sw_domains *allowed, int variable, const double *reduced_costs, int count,
                       double largest, sw_random *random);

#endif
