/* master_lp.h - the restricted master LP of column generation: the cheapest convex combination of
 * known choices that fits the memory budget. Its dual values are the next Lagrange multipliers. */
#ifndef SW_SOLVER_LAGRANGE_MASTER_LP_H
#define SW_SOLVER_LAGRANGE_MASTER_LP_H

#include "solver/problem/multipliers.h"

/* A known choice, with its cost and its memory. */
typedef struct {
    int *choice;
    double cost, peak;
    double *usage; /* per moment */
    double weight; /* in the last solution of the master LP */
} sw_column;

typedef SW_VEC(sw_column) sw_column_pool;

/* Bounds on each multiplier, which stabilise column generation (the boxstep method). With a
 * multiplier at its upper bound, the combination may exceed the budget and pay the penalty. */
typedef struct {
    double low[SW_MOST_MULTIPLIERS], high[SW_MOST_MULTIPLIERS];
} sw_multiplier_box;

double sw_column_lagrangian(const sw_column *column, const sw_multipliers *multipliers);

/* Sets the multipliers, at the moments that they already name, and each column's weight. Costs must
 * be finite. Returns false if no combination fits and the multipliers are unbounded. */
bool sw_master_lp_solve(sw_arena *arena, sw_column_pool *pool, sw_multipliers *multipliers,
                        const sw_multiplier_box *box, double budget);

#endif
