/* trws.h - the inner loops of message passing, in single precision and whole vectors.
 *
 * This is sequential tree-reweighted message passing (Kolmogorov, 2006), with momentum. Rounding
 * here can make messages worse but no bound wrong: messages.c checks them in double precision.
 */
#ifndef SW_SOLVER_MINIMISE_TRWS_H
#define SW_SOLVER_MINIMISE_TRWS_H

#include "solver/problem/problem.h"

/* One direction of a pair's table. Rows are padded to a width with values that are forbidden. */
typedef struct {
    int to, width, term;
    bool is_transposed;         /* the sender has the table's columns */
    float *matrix;              /* a row per value of the sender */
    float *outgoing, *incoming; /* per value of the receiver, and of the sender */
} sw_arc;

typedef struct {
    int size, width;
    int earlier, later; /* its arcs to earlier variables come first */
    sw_arc *arcs;
    float *unary; /* infinite also for values that no value of some neighbour goes with */
    float *belief;
    float weight; /* of its belief, in each message */
} sw_vertex;

typedef struct {
    const sw_problem *problem;
    int count;
    sw_vertex *vertices;
    float *forward, *previous_forward; /* all messages to later variables, now and a round ago */
    size_t forward_count;
    float *scratch;
    int rounds;
    double steps; /* of one sweep */
} sw_trws;

/* The problem is laid out as a part is, and has no memory. */
sw_trws sw_trws_make(sw_arena *arena, const sw_problem *problem);

/* To be called for each term whose table has changed. What was forbidden must still be. */
void sw_trws_reload(sw_trws *s, int term);

/* Carries the last round's change on by `momentum`, then sweeps back and forth. Returns roughly
 * the bound, without the fixed cost. */
double sw_trws_round(sw_trws *s, float momentum);

#endif
