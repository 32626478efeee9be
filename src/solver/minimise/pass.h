/* pass.h - runs a schedule on numbers: the least priced sum of the tables. */
#ifndef SW_SOLVER_MINIMISE_PASS_H
#define SW_SOLVER_MINIMISE_PASS_H

#include "solver/minimise/schedule.h"
#include "solver/problem/prices.h"

typedef struct {
    const sw_elimination_order *schedule;
    double **values; /* per table, given and derived */
    double *line, *plane;
    unsigned *offsets;
} sw_pass;

sw_pass sw_pass_make(sw_arena *arena, const sw_elimination_order *schedule);

/* Returns the least priced sum, or a lower bound on it if the schedule is not exact. With
 * `held`, relaxed variables keep their values there instead, and the sum is one that is reached. */
double sw_pass_run(sw_pass *pass, const sw_prices *prices, const int *held);

/* The choices that the last run found. Ties go to the lower index. */
void sw_pass_recover(const sw_pass *pass, int *choice);

/* The last run's tables, summed at `choice`. */
double sw_pass_sum(const sw_pass *pass, const sw_scoped_list *tables, const int *choice);

#endif
