/* reduce.h - the smallest problem that has the same optimum: room.h and simplify.h, in turn. */
#ifndef SW_SOLVER_PRESOLVE_REDUCE_H
#define SW_SOLVER_PRESOLVE_REDUCE_H

#include "solver/presolve/simplify.h"

typedef struct {
    sw_simplified simplified; /* from the part of the round before; empty in the first */
    sw_part part;
} sw_reduction_round;

typedef struct {
    SW_VEC(sw_reduction_round) rounds;
    const sw_part *core; /* the last round's */
} sw_reduction;

/* False if that shows that nothing allowed fits. */
bool sw_reduce(sw_reduction *out, sw_arena *arena, const sw_problem *whole,
               const sw_values *allowed, double limit, sw_meter *meter);

/* The same result for a problem that is not worth reducing again. */
sw_reduction sw_reduce_nothing(sw_arena *arena, const sw_problem *whole, const sw_values *allowed,
                               double limit, sw_meter *meter);

/* From the core to the whole. */
int *sw_reduction_lift(sw_arena *arena, const sw_reduction *reduction, const int *choice);
sw_prices sw_reduction_lift_prices(const sw_reduction *reduction, const sw_prices *prices);

/* Narrows the whole's values to those in `kept`, for each variable that the core has. */
void sw_reduction_lift_values(sw_values *whole, const sw_reduction *reduction,
                              const sw_values *kept);

/* Values that the core lacks get an infinite margin, unless it lacks their variable too: then
 * those that were `allowed` get none. */
double *sw_reduction_lift_margins(sw_arena *arena, const sw_reduction *reduction,
                                  const sw_values *allowed, const double *margins);

sw_prices sw_reduction_lower_prices(const sw_reduction *reduction, const sw_prices *prices);

#endif
