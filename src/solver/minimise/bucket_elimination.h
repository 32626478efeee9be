/* bucket_elimination.h - minimises the Lagrangian by min-sum bucket elimination, along an order
 * that is made once and run at many multipliers. */
#ifndef SW_SOLVER_MINIMISE_BUCKET_ELIMINATION_H
#define SW_SOLVER_MINIMISE_BUCKET_ELIMINATION_H

#include "solver/minimise/elimination_order.h"
#include "solver/problem/multipliers.h"

typedef struct {
    const sw_elimination_order *order;
    double **values; /* per table: the problem's, then the derived ones */
    double *vector, *matrix;
    unsigned *offsets;
} sw_eliminator;

sw_eliminator sw_eliminator_make(sw_arena *arena, const sw_elimination_order *order);

/* Returns the least Lagrangian, or a lower bound on it if the order is not exact. If `fixed` is
 * given, relaxed variables take their values from it, and some choice attains the result. */
double sw_eliminator_run(sw_eliminator *eliminator, const sw_multipliers *multipliers,
                         const int *fixed);

/* Back-substitutes to get the last run's choice. Ties go to the lower index. */
void sw_eliminator_recover(const sw_eliminator *eliminator, int *choice);

/* The sum of the given tables at `choice`, with the last run's entries. */
double sw_eliminator_sum(const sw_eliminator *eliminator, const sw_scoped_list *tables,
                         const int *choice);

#endif
