/* elimination_order.h - the order in which variables are eliminated, and the tables that this
 * makes.
 *
 * Eliminating a variable replaces the tables that mention it, its bucket, by one over its
 * neighbours. The schedule depends on the problem's structure alone, not on its numbers.
 *
 * 1. Buckets made of the same tables in the same way share one derived table.
 * 2. Where that table would be too large, the variable is relaxed: each table of the bucket drops
 *    it separately. The result is then a lower bound, not the optimum.
 */
#ifndef SW_SOLVER_MINIMISE_ELIMINATION_ORDER_H
#define SW_SOLVER_MINIMISE_ELIMINATION_ORDER_H

#include "base/random.h"
#include "solver/problem/problem.h"

enum { SW_MAX_SCOPE = 12 };

/* A table, over particular variables. The problem's tables come first, then the derived ones. */
typedef struct {
    int table, rank;
    int variable[SW_MAX_SCOPE];
} sw_scoped_table;

/* How a derivation reads one source: strides along its own axes, and along the dropped one. */
typedef struct {
    int table;
    size_t stride[SW_MAX_SCOPE], dropped_stride;
} sw_source;

typedef struct {
    int rank, size[SW_MAX_SCOPE], dropped_size;
    size_t entries;
    SW_VEC(sw_source) sources;
    int relaxed; /* the first relaxed variable that it drops; or SW_NO_VARIABLE */
} sw_derivation;

typedef SW_VEC(sw_scoped_table) sw_scoped_list;

typedef struct {
    int variable;
    sw_scoped_list bucket, results;
    bool relaxed;
} sw_elimination;

typedef struct {
    const sw_problem *problem;
    sw_elimination *sequence; /* one per variable */
    SW_VEC(sw_derivation) derivations;
    bool exact;   /* nothing is relaxed */
    double steps; /* table entries visited by one pass */
} sw_elimination_order;

/* `bucket_limit` limits the steps of one elimination with more than two neighbours. With `random`,
 * which may be NULL, chance has a say in which variables are relaxed. */
sw_elimination_order sw_elimination_order_make(sw_arena *arena, const sw_problem *problem,
                                               double bucket_limit, sw_random *random);

#endif
