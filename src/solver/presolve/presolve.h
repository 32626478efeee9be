/* presolve.h - the smallest problem that has the same optimum: room.h and simplify.h, in turn. */
#ifndef SW_SOLVER_PRESOLVE_PRESOLVE_H
#define SW_SOLVER_PRESOLVE_PRESOLVE_H

#include "solver/presolve/simplify.h"

typedef struct {
    sw_simplified simplified; /* from the part of the round before; empty in the first */
    sw_subproblem sub;
} sw_presolve_round;

typedef struct {
    SW_VEC(sw_presolve_round) rounds;
    const sw_subproblem *reduced; /* the last round's */
} sw_presolved;

/* False if that shows that nothing allowed fits. */
bool sw_presolve(sw_presolved *out, sw_arena *arena, const sw_problem *parent,
                 const sw_domains *allowed, double limit, sw_meter *work);

/* The same result for a problem that is not worth reducing again. */
sw_presolved sw_presolve_skip(sw_arena *arena, const sw_problem *parent, const sw_domains *allowed,
                              double limit, sw_meter *work);

/* From the core to the whole. */
int *sw_postsolve(sw_arena *arena, const sw_presolved *presolved, const int *choice);
sw_multipliers sw_postsolve_multipliers(const sw_presolved *presolved,
                                        const sw_multipliers *multipliers);

/* Narrows the whole's values to those in `kept`, for each variable that the core has. */
void sw_postsolve_domains(sw_domains *parent, const sw_presolved *presolved,
                          const sw_domains *kept);

/* Values that the core lacks get an infinite margin, unless it lacks their variable too: then
 * those that were `allowed` get none. */
double *sw_postsolve_reduced_costs(sw_arena *arena, const sw_presolved *presolved,
                                   const sw_domains *allowed, const double *reduced_costs);

sw_multipliers sw_presolve_multipliers(const sw_presolved *presolved,
                                       const sw_multipliers *multipliers);

#endif
