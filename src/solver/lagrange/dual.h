/* dual.h - maximises the Lagrangian dual of the memory limit by column generation, and keeps the
 * best choice that it finds to fit.
 *
 * Each evaluation at a set of multipliers gives a lower bound and a column; the master LP
 * (master_lp.h) turns the columns into the next multipliers. A moment gets a multiplier only once
 * it exceeds the limit, so a few multipliers do the work of thousands.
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

    sw_column_pool pool; /* the columns of finite cost */
    SW_VEC(sw_multipliers) tried;
    sw_multipliers multipliers; /* from the last master LP */
    sw_multiplier_box box;
    double minimiser_gap; /* the last column's Lagrangian minus its bound, from messages */
    double growth;        /* the factor by which the box widens */

    sw_solution best;
    double best_memory;
    sw_multipliers bound_multipliers; /* those that gave the best bound */
    double *usage;                    /* scratch, per moment */
} sw_dual;

sw_dual sw_dual_make(sw_arena *arena, const sw_minimiser *minimiser,
                     const sw_solve_options *options);

/* Whether the bound has reached the best cost or the cutoff. */
bool sw_dual_is_closed(const sw_dual *d);

/* Keeps the choice as `best` if it fits and is the cheapest so far. Returns its memory. */
double sw_dual_offer(sw_dual *d, const int *choice);

/* Adds a column to the pool, unless the choice is forbidden. The column borrows the choice. */
sw_column sw_dual_add_column(sw_dual *d, int *choice);

/* Minimises the Lagrangian at these multipliers, updates the bound, and adds the column. */
sw_column sw_dual_evaluate(sw_dual *d, const sw_multipliers *multipliers);

/* Evaluates these multipliers, and centres a small box on them. */
void sw_dual_warm_start(sw_dual *d, const sw_multipliers *multipliers);

/* Generates columns until there have been `most` evaluations, or until the next could raise the
 * bound by at most `tolerance` times the cost. False if no combination of columns fits the
 * budget. */
bool sw_dual_maximise(sw_dual *d, double budget, int most, double tolerance);

/* Crosses the columns that the last master LP uses. The result may not fit the budget. */
int *sw_dual_crossover(sw_dual *d, double budget);

/* Offers the crossover of the master LP's columns, repaired to fit, and then crosses the best
 * choice with each column. The problem must come from sw_subproblem_make. */
void sw_dual_recover_primal(sw_dual *d);

#endif
