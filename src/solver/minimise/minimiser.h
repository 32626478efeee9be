/* minimiser.h - the oracle of the Lagrangian dual: at given multipliers, finds a choice of least
 * Lagrangian and a lower bound on it, by bucket elimination or by message passing. */
#ifndef SW_SOLVER_MINIMISE_MINIMISER_H
#define SW_SOLVER_MINIMISE_MINIMISER_H

#include "solver/minimise/bucket_elimination.h"
#include "solver/minimise/messages.h"

typedef struct {
    const sw_problem *problem;
    sw_work_counter *work;
    sw_eliminator eliminator; /* used if it has an order */
    sw_messages *messages;    /* used if the eliminator has none */
    sw_random *random;        /* for message passing */
    double tolerance;         /* for sw_messages_run */
    int eliminations;         /* runs of the eliminator so far */
} sw_minimiser;

typedef struct {
    const sw_multipliers *multipliers;
    const int *hint;      /* a good choice of finite cost; or NULL */
    double limit_penalty; /* the multipliers times the memory limit */
    double target;        /* once the bound reaches this, the choice is not needed */
} sw_query;

/* Sets `choice`, and returns a lower bound on the Lagrangian. The choice attains the bound if the
 * elimination order is exact. */
double sw_minimise(sw_arena *arena, sw_minimiser *minimiser, int *choice, const sw_query *query);

/* The steps of one bucket elimination, with the overhead of each derived table. */
double sw_minimiser_steps(const sw_elimination_order *order);

#endif
