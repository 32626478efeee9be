/* trws.h - the inner loops of sequential tree-reweighted message passing (TRW-S; Kolmogorov, 2006),
 * with momentum, in single-precision SIMD.
 *
 * Rounding here can make messages worse but no bound wrong: messages.c recomputes the bound in
 * double precision.
 */
#ifndef SW_SOLVER_MINIMISE_TRWS_H
#define SW_SOLVER_MINIMISE_TRWS_H

#include "solver/problem/problem.h"

/* One direction of a pairwise term. Rows are padded to `width` with forbidden entries. */
typedef struct {
    int to, width, term;
    bool is_transposed;         /* the sender is the table's column variable */
    float *matrix;              /* a row per value of the sender */
    float *outgoing, *incoming; /* per value of the receiver, and of the sender */
} sw_arc;

typedef struct {
    int size, width;
    int earlier, later; /* arcs to earlier and to later variables, stored in that order */
    sw_arc *arcs;
    float *unary; /* costs; infinite also for values that some neighbour rules out */
    float *belief;
    float weight; /* the share of the belief that goes into each message */
} sw_vertex;

typedef struct {
    const sw_problem *problem;
    int count;
    sw_vertex *vertices;
    float *forward, *previous_forward; /* messages to later variables, now and a round ago */
    size_t forward_count;
    float *scratch;
    int rounds;
    double steps; /* of one sweep */
} sw_trws;

/* The problem must be laid out like a subproblem (subproblem.h), and have no memory. */
sw_trws sw_trws_make(sw_arena *arena, const sw_problem *problem);

/* Rereads a term whose table has changed. Entries that were forbidden must still be. */
void sw_trws_reload(sw_trws *s, int term);

/* Extrapolates the last round's change by `momentum`, then sweeps backwards and forwards. Returns
 * an estimate of the bound, without the fixed cost. */
double sw_trws_round(sw_trws *s, float momentum);

#endif
