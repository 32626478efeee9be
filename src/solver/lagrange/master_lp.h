/* master_lp.h - the cheapest weighted average of known solutions that fits, and the prices at which
 * its ingredients tie. This is a small linear program. */
#ifndef SW_SOLVER_LAGRANGE_MASTER_LP_H
#define SW_SOLVER_LAGRANGE_MASTER_LP_H

#include "solver/problem/multipliers.h"

typedef struct {
    int *choice;
    double cost, peak;
    double *usage; /* per moment */
    double weight; /* in the last blend */
} sw_column;

typedef SW_VEC(sw_column) sw_column_pool;

/* Each price is held within a range. At its top, the blend may overflow and pay for it. */
typedef struct {
    double low[SW_MOST_MULTIPLIERS], high[SW_MOST_MULTIPLIERS];
} sw_multiplier_box;

double sw_column_lagrangian(const sw_column *column, const sw_multipliers *multipliers);

/* Sets the prices of the moments in `multipliers`, and the shares. Costs must be finite. Returns
 * false if nothing fits and the prices may rise for ever. */
bool sw_master_lp_solve(sw_arena *arena, sw_column_pool *pool, sw_multipliers *multipliers,
                        const sw_multiplier_box *box, double budget);

#endif
