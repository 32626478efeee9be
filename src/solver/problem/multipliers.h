/* multipliers.h - Lagrange multipliers on the memory limit, at a few moments.
 *
 * A choice's Lagrangian is cost_weight * cost plus its memory penalty: the sum of each multiplier
 * times the memory in use at its moment. With a cost weight of 1, the least Lagrangian minus the
 * limit penalty (the multipliers times the limit) is a lower bound on the optimum.
 */
#ifndef SW_SOLVER_PROBLEM_MULTIPLIERS_H
#define SW_SOLVER_PROBLEM_MULTIPLIERS_H

#include "solver/problem/problem.h"

enum { SW_MOST_MULTIPLIERS = 32 };

typedef struct {
    double cost_weight;
    int count, moment[SW_MOST_MULTIPLIERS];
    double lambda[SW_MOST_MULTIPLIERS];
} sw_multipliers;

/* The sum of the multipliers from moment `start` until just before `end`. */
static inline double sw_multipliers_between(const sw_multipliers *multipliers, int start, int end)
{
    double sum = 0;
    for (int i = 0; i < multipliers->count; i++)
        sum += multipliers->moment[i] >= start && multipliers->moment[i] < end
                   ? multipliers->lambda[i]
                   : 0;
    return sum;
}

/* The sum of all multipliers, times `bytes`, which may be infinite. */
double sw_multipliers_times(const sw_multipliers *multipliers, double bytes);

/* The Lagrangian of the problem's fixed cost and fixed memory. */
double sw_lagrangian_constant(const sw_multipliers *multipliers, const sw_problem *problem);

/* Writes the Lagrangian of each of a table's entries. */
void sw_lagrangian_table(double *out, const sw_multipliers *multipliers, const sw_problem *problem,
                         const sw_table *table);

/* The memory penalty of one entry of a table. */
double sw_memory_penalty(const sw_multipliers *multipliers, const sw_problem *problem,
                         const sw_table *table, size_t entry);

#endif
