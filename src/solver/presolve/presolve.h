/* presolve.h - shrinks a problem without changing its optimum, and maps results back (postsolve).
 *
 * Each round drops the values that cannot fit (capacity.h), applies the local rules of simplify.h,
 * and takes the subproblem that is left. The last subproblem is the reduced problem.
 */
#ifndef SW_SOLVER_PRESOLVE_PRESOLVE_H
#define SW_SOLVER_PRESOLVE_PRESOLVE_H

#include "solver/presolve/simplify.h"

typedef struct {
    sw_simplified simplified; /* from the previous round's subproblem; empty in the first round */
    sw_subproblem sub;
} sw_presolve_round;

typedef struct {
    SW_VEC(sw_presolve_round) rounds;
    const sw_subproblem *reduced; /* the last round's subproblem */
} sw_presolved;

/* Returns false if presolve proves that no allowed choice fits. */
bool sw_presolve(sw_presolved *out, sw_arena *arena, const sw_problem *parent,
                 const sw_domains *allowed, double limit, sw_work_counter *work);

/* Only restricts the problem to `allowed`: for one that is not worth presolving again. */
sw_presolved sw_presolve_skip(sw_arena *arena, const sw_problem *parent, const sw_domains *allowed,
                              double limit, sw_work_counter *work);

/* Map a choice, or multipliers, of the reduced problem to the parent. */
int *sw_postsolve(sw_arena *arena, const sw_presolved *presolved, const int *choice);
sw_multipliers sw_postsolve_multipliers(const sw_presolved *presolved,
                                        const sw_multipliers *multipliers);

/* Restricts the parent's domains to `kept`, for each variable that the reduced problem has. */
void sw_postsolve_domains(sw_domains *parent, const sw_presolved *presolved,
                          const sw_domains *kept);

/* Maps reduced costs to the parent. A value that presolve dropped gets an infinite one. If its
 * whole variable was removed, a value gets 0 if it was `allowed`. */
double *sw_postsolve_reduced_costs(sw_arena *arena, const sw_presolved *presolved,
                                   const sw_domains *allowed, const double *reduced_costs);

/* Maps multipliers of the parent to the reduced problem. */
sw_multipliers sw_presolve_multipliers(const sw_presolved *presolved,
                                       const sw_multipliers *multipliers);

#endif
