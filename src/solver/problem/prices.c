#include "solver/problem/prices.h"

#include <limits.h>
#include <math.h>

double sw_prices_charge(const sw_prices *prices, double bytes)
{
    double price = sw_prices_between(prices, 0, INT_MAX);
    return price > 0 ? price * bytes : 0;
}

double sw_prices_fixed(const sw_prices *prices, const sw_problem *problem)
{
    double sum =
        problem->fixed_cost == INFINITY ? INFINITY : prices->cost_weight * problem->fixed_cost;
    for (int i = 0; i < prices->count && problem->fixed_memory; i++)
        sum += prices->price[i] * problem->fixed_memory[prices->moment[i]];
    return sum;
}

void sw_prices_apply(double *out, const sw_prices *prices, const sw_problem *problem,
                     const sw_table *table)
{
    size_t entries = sw_table_entries(table);
    const double *cost = table->cost, weight = prices->cost_weight;
    if (weight > 0)
        for (size_t i = 0; i < entries; i++)
            out[i] = weight * cost[i];
    else
        for (size_t i = 0; i < entries; i++)
            out[i] = cost[i] == INFINITY ? INFINITY : 0;
    for (int s = 0; s < sw_span_count(table); s++) {
        sw_live_interval span = sw_span_at(problem, table, s);
        double price = sw_prices_between(prices, span.start, span.end);
        if (price > 0)
            for (size_t i = 0; i < entries; i++)
                out[i] += price * span.memory[i];
    }
}

double sw_prices_rent(const sw_prices *prices, const sw_problem *problem, const sw_table *table,
                      size_t entry)
{
    double sum = 0;
    for (int s = 0; s < sw_span_count(table); s++) {
        sw_live_interval span = sw_span_at(problem, table, s);
        sum += sw_prices_between(prices, span.start, span.end) * span.memory[entry];
    }
    return sum;
}
