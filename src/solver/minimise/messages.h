/* messages.h - bounds the least Lagrangian by message passing, where bucket elimination would be
 * too wide.
 *
 * Messages reparametrise the problem: they move cost between tables without changing any choice's
 * total, so as to maximise the sum of the tables' minima, which is a lower bound. They are kept
 * from one set of multipliers to the next, as a warm start.
 */
#ifndef SW_SOLVER_MINIMISE_MESSAGES_H
#define SW_SOLVER_MINIMISE_MESSAGES_H

#include "solver/problem/subproblem.h"
#include "solver/problem/work_counter.h"

typedef struct sw_messages sw_messages;

sw_messages *sw_messages_make(sw_arena *arena, const sw_subproblem *sub, sw_work_counter *work);

/* Runs a few rounds of sweeps, and gives each variable its value of least belief, whether or not
 * those values are compatible. Returns an estimate of the bound. */
double sw_messages_sweep(sw_messages *m, const sw_multipliers *multipliers, int *choice);

/* Passes messages and returns the bound. Stops on reaching `target`, or once a round gains less
 * than `tolerance` times the bound's excess over `limit_penalty`. */
double sw_messages_run(sw_messages *m, const sw_multipliers *multipliers, double limit_penalty,
                       double target, double tolerance);

/* The last run's Lagrangian, as a problem with costs and no memory. */
const sw_problem *sw_messages_problem(const sw_messages *m);

/* Decodes a good choice from the last run. It may be a forbidden one. */
void sw_messages_decode(sw_messages *m, int *choice);

/* The last run's reduced costs, laid out like sw_domains: any choice that uses a value exceeds the
 * bound by at least that value's reduced cost. */
const double *sw_messages_reduced_costs(sw_messages *m);

/* The variable whose tables account for most of the choice's excess over the last run's bound, of
 * those with several values in `among`; or SW_NO_VARIABLE. */
int sw_messages_branching_variable(sw_messages *m, const int *choice, const sw_domains *among);

#endif
