/* pricing.h - looks for the prices at which the best choice just fits.
 *
 * Each set of prices gives a point and a bound; blend.h turns the points into the next prices. A
 * moment gets a price only once it overflows, so a few do the work of thousands.
 */
#ifndef SW_SOLVER_LAGRANGE_PRICING_H
#define SW_SOLVER_LAGRANGE_PRICING_H

#include "solver/lagrange/blend.h"
#include "solver/minimise/minimiser.h"
#include "solver/problem/solution.h"

typedef struct {
    sw_arena *arena;
    const sw_problem *problem;
    sw_solve_options options;
    sw_minimiser minimiser;

    sw_points points; /* of finite cost */
    SW_VEC(sw_prices) tried;
    sw_prices prices; /* the last blend's */
    sw_ranges ranges;
    double slack;  /* by which the last point missed its bound, if messages gave that */
    double stride; /* by which a range widens */

    sw_solution best;
    double best_memory;
    sw_prices bound_prices;
    double *usage; /* scratch, per moment */
} sw_pricer;

sw_pricer sw_pricer_make(sw_arena *arena, const sw_minimiser *minimiser,
                         const sw_solve_options *options);

/* Whether the bound has reached the best cost or the cutoff. */
bool sw_pricer_settled(const sw_pricer *p);

/* Keeps the choice if it fits and is the cheapest so far. Returns its memory. */
double sw_pricer_offer(sw_pricer *p, const int *choice);

/* The point borrows the choice, and is remembered unless it is forbidden. */
sw_blend_point sw_pricer_add(sw_pricer *p, int *choice);
sw_blend_point sw_pricer_try(sw_pricer *p, const sw_prices *prices);

/* Tries these prices, and keeps the next ones near them at first. */
void sw_pricer_start(sw_pricer *p, const sw_prices *prices);

/* Tries prices until `most` have been, or until the next could raise the bound by no more than
 * `tolerance` of the cost. False if no blend of points fits the budget. */
bool sw_pricer_settle(sw_pricer *p, double budget, int most, double tolerance);

/* The best mix of the last blend's points, which may not fit the budget. */
int *sw_pricer_mix(sw_pricer *p, double budget);

/* Offers the last blend's mix, made to fit, and then mixes the best choice with each point. The
 * problem must be a part. */
void sw_pricer_refine(sw_pricer *p);

#endif
