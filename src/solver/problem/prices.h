/* prices.h - what a byte costs at a few moments. Charging for memory removes the limit from a
 * problem: its least priced sum, less the price of the limit, bounds the optimum from below. */
#ifndef SW_SOLVER_PROBLEM_PRICES_H
#define SW_SOLVER_PROBLEM_PRICES_H

#include "solver/problem/problem.h"

enum { SW_MOST_PRICES = 32 };

typedef struct {
    double cost_weight;
    int count, moment[SW_MOST_PRICES];
    double price[SW_MOST_PRICES];
} sw_prices;

/* The price of a byte that is held from `start` until just before `end`. */
static inline double sw_prices_between(const sw_prices *prices, int start, int end)
{
    double sum = 0;
    for (int i = 0; i < prices->count; i++)
        sum += prices->moment[i] >= start && prices->moment[i] < end ? prices->price[i] : 0;
    return sum;
}

/* The price of holding `bytes`, which may be infinite, at all moments. */
double sw_prices_charge(const sw_prices *prices, double bytes);

/* The priced sum of what no choice changes. */
double sw_prices_fixed(const sw_prices *prices, const sw_problem *problem);

/* A table's priced entries. */
void sw_prices_apply(double *out, const sw_prices *prices, const sw_problem *problem,
                     const sw_table *table);

/* The price of the memory of one entry. */
double sw_prices_rent(const sw_prices *prices, const sw_problem *problem, const sw_table *table,
                      size_t entry);

#endif
