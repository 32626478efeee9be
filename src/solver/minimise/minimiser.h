/* minimiser.h - the best choice at given prices, and a bound on how good any can be. */
#ifndef SW_SOLVER_MINIMISE_MINIMISER_H
#define SW_SOLVER_MINIMISE_MINIMISER_H

#include "solver/minimise/bucket_elimination.h"
#include "solver/minimise/messages.h"

typedef struct {
    const sw_problem *problem;
    sw_meter *work;
    sw_eliminator eliminator; /* elimination is used if this has a schedule */
    sw_messages *messages;    /* and otherwise these */
    sw_random *random;        /* for the latter */
    double tolerance;         /* likewise; see sw_messages_run */
    int eliminations;         /* run so far */
} sw_minimiser;

typedef struct {
    const sw_multipliers *multipliers;
    const int *hint;      /* a good choice of finite cost; or NULL */
    double limit_penalty; /* the price of the limit */
    double target;        /* a priced bound at which the choice is of no interest */
} sw_query;

/* Returns a lower bound on the priced sum, which the choice reaches if the schedule is exact. */
double sw_minimise(sw_arena *arena, sw_minimiser *minimiser, int *choice, const sw_query *query);

/* The steps of one pass, with what is spent around the tables' entries. */
double sw_minimiser_steps(const sw_elimination_order *order);

#endif
