/* bucket_elimination.h - runs a schedule on numbers: the least priced sum of the tables. */
#ifndef SW_SOLVER_MINIMISE_BUCKET_ELIMINATION_H
#define SW_SOLVER_MINIMISE_BUCKET_ELIMINATION_H

#include "solver/minimise/elimination_order.h"
#include "solver/problem/multipliers.h"

typedef struct {
    const sw_elimination_order *order;
    double **values; /* per table, given and derived */
    double *vector, *matrix;
    unsigned *offsets;
} sw_eliminator;

sw_eliminator sw_eliminator_make(sw_arena *arena, const sw_elimination_order *order);

/* Returns the least priced sum, or a lower bound on it if the schedule is not exact. With
 * `fixed`, relaxed variables keep their values there instead, and the sum is one that is reached.
 */
double sw_eliminator_run(sw_eliminator *eliminator, const sw_multipliers *multipliers,
                         const int *fixed);

/* The choices that the last run found. Ties go to the lower index. */
void sw_eliminator_recover(const sw_eliminator *eliminator, int *choice);

/* The last run's tables, summed at `choice`. */
double sw_eliminator_sum(const sw_eliminator *eliminator, const sw_scoped_list *tables,
                         const int *choice);

#endif
