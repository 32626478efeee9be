/* dual.h - looks for the prices at which the best choice just fits.
 *
 * Each set of prices gives a point and a bound; blend.h turns the points into the next prices. A
 * moment gets a price only once it overflows, so a few do the work of thousands.
 */
#ifndef SW_SOLVER_LAGRANGE_DUAL_H
#define SW_SOLVER_LAGRANGE_DUAL_H

#include "solver/lagrange/master_lp.h"
#include "solver/minimise/minimiser.h"
#include "solver/problem/solution.h"

typedef struct {
    sw_arena *arena;
    const sw_problem *problem;
    sw_solve_options options;
    sw_minimiser minimiser;

    sw_column_pool pool; /* of finite cost */
    SW_VEC(sw_multipliers) tried;
    sw_multipliers multipliers; /* the last blend's */
    sw_multiplier_box box;
    double minimiser_gap; /* by which the last point missed its bound, if messages gave that */
    double growth;        /* by which a range widens */

    sw_solution best;
    double best_memory;
    sw_multipliers bound_multipliers;
    double *usage; /* scratch, per moment */
} sw_dual;

sw_dual sw_dual_make(sw_arena *arena, const sw_minimiser *minimiser,
                     const sw_solve_options *options);

/* Whether the bound has reached the best cost or the cutoff. */
bool sw_dual_is_closed(const sw_dual *d);

/* Keeps the choice if it fits and is the cheapest so far. Returns its memory. */
double sw_dual_offer(sw_dual *d, const int *choice);

/* The point borrows the choice, and is remembered unless it is forbidden. */
sw_column sw_dual_add_column(sw_dual *d, int *choice);
sw_column sw_dual_evaluate(sw_dual *d, const sw_multipliers *multipliers);

/* Tries these prices, and keeps the next ones near them at first. */
void sw_dual_warm_start(sw_dual *d, const sw_multipliers *multipliers);

/* Tries prices until `most` have been, or until the next could raise the bound by no more than
 * `tolerance` of the cost. False if no blend of points fits the budget. */
bool sw_dual_maximise(sw_dual *d, double budget, int most, double tolerance);

/* The best mix of the last blend's points, which may not fit the budget. */
int *sw_dual_crossover(sw_dual *d, double budget);

/* Offers the last blend's mix, made to fit, and then mixes the best choice with each point. The
 * problem must be a part. */
void sw_dual_recover_primal(sw_dual *d);

#endif
