/* multipliers.h - what a byte costs at a few moments. Charging for memory removes the limit from a
 * problem: its least priced sum, less the price of the limit, bounds the optimum from below. */
#ifndef SW_SOLVER_PROBLEM_MULTIPLIERS_H
#define SW_SOLVER_PROBLEM_MULTIPLIERS_H

#include "solver/problem/problem.h"

enum { SW_MOST_MULTIPLIERS = 32 };

typedef struct {
    double cost_weight;
    int count, moment[SW_MOST_MULTIPLIERS];
    double lambda[SW_MOST_MULTIPLIERS];
} sw_multipliers;

/* The price of a byte that is held from `start` until just before `end`. */
static inline double sw_multipliers_between(const sw_multipliers *multipliers, int start, int end)
{
    double sum = 0;
    for (int i = 0; i < multipliers->count; i++)
        sum += multipliers->moment[i] >= start && multipliers->moment[i] < end
                   ? multipliers->lambda[i]
                   : 0;
    return sum;
}

/* The price of holding `bytes`, which may be infinite, at all moments. */
double sw_multipliers_times(const sw_multipliers *multipliers, double bytes);

/* The priced sum of what no choice changes. */
double sw_lagrangian_constant(const sw_multipliers *multipliers, const sw_problem *problem);

/* A table's priced entries. */
void sw_lagrangian_table(double *out, const sw_multipliers *multipliers, const sw_problem *problem,
                         const sw_table *table);

/* The price of the memory of one entry. */
double sw_memory_penalty(const sw_multipliers *multipliers, const sw_problem *problem,
                         const sw_table *table, size_t entry);

#endif
