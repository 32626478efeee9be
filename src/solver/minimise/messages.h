/* messages.h - a bound on the least priced sum where elimination would be too wide.
 *
 * Messages move cost between tables without changing any choice's sum, until the tables' least
 * entries add up to as much as they can. They carry over from one set of prices to the next.
 */
#ifndef SW_SOLVER_MINIMISE_MESSAGES_H
#define SW_SOLVER_MINIMISE_MESSAGES_H

#include "solver/problem/subproblem.h"
#include "solver/problem/work_counter.h"

typedef struct sw_messages sw_messages;

sw_messages *sw_messages_make(sw_arena *arena, const sw_subproblem *sub, sw_meter *work);

/* Runs a few rounds, and sets each variable to its favourite value, whether or not these go
 * together. Returns an estimate of the bound. */
double sw_messages_sweep(sw_messages *m, const sw_multipliers *multipliers, int *choice);

/* Returns the bound. It stops on reaching `target`, or once a round gains less than `tolerance`
 * of the bound's excess over `limit_penalty`. The functions below look at the last run. */
double sw_messages_run(sw_messages *m, const sw_multipliers *multipliers, double limit_penalty,
                       double target, double tolerance);

/* The priced problem, which has no memory. */
const sw_problem *sw_messages_problem(const sw_messages *m);

/* A good choice, which may be a forbidden one. */
void sw_messages_decode(sw_messages *m, int *choice);

/* Per value, in the order of an sw_domains: any choice with it exceeds the bound by this much. */
const double *sw_messages_reduced_costs(sw_messages *m);

/* Of the variables with several values in `among`, the one whose tables account for most of the
 * choice's excess over the bound; or SW_NO_VARIABLE. */
int sw_messages_branching_variable(sw_messages *m, const int *choice, const sw_domains *among);

#endif
