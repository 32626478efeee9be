/* elimination_order.h - a greedy order for bucket elimination, and the tables that it derives.
 *
 * Eliminating a variable replaces the tables that mention it, its bucket, by one table over its
 * neighbours. The order depends on the problem's structure alone, not on its costs.
 *
 * 1. Buckets made of the same tables in the same way share one derived table.
 * 2. Where a derived table would be too large, the variable is relaxed: it is minimised out of each
 *    table separately, as in mini-bucket elimination. The result is then only a lower bound.
 */
#ifndef SW_SOLVER_MINIMISE_ELIMINATION_ORDER_H
#define SW_SOLVER_MINIMISE_ELIMINATION_ORDER_H

#include "base/random.h"
#include "solver/problem/problem.h"

enum { SW_MAX_SCOPE = 12 };

/* A table and its scope. The problem's tables are numbered first, then the derived ones. */
typedef struct {
    int table, rank;
    int variable[SW_MAX_SCOPE];
} sw_scoped_table;

/* How a derivation reads one table: strides along the result's axes and the eliminated one. */
typedef struct {
    int table;
    size_t stride[SW_MAX_SCOPE], dropped_stride;
} sw_source;

/* How to compute a derived table: sum the sources, and minimise over the dropped axis. */
typedef struct {
    int rank, size[SW_MAX_SCOPE], dropped_size;
    size_t entries;
    SW_VEC(sw_source) sources;
    int relaxed; /* the first relaxed variable that it eliminates; or SW_NO_VARIABLE */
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
    bool exact;   /* no variable with several values is relaxed */
    double steps; /* table entries that one bucket elimination visits */
} sw_elimination_order;

/* `bucket_limit` is the most steps for eliminating a variable with more than two neighbours; above
 * it the variable is relaxed. `random`, if not NULL, randomises which are relaxed. */
sw_elimination_order sw_elimination_order_make(sw_arena *arena, const sw_problem *problem,
                                               double bucket_limit, sw_random *random);

#endif
