#include "solver/problem/multipliers.h"

#include <limits.h>
#include <math.h>

double sw_multipliers_times(const sw_multipliers *multipliers, double bytes)
{
    double lambda = sw_multipliers_between(multipliers, 0, INT_MAX);
    return lambda > 0 ? lambda * bytes : 0;
}

double sw_lagrangian_constant(const sw_multipliers *multipliers, const sw_problem *problem)
{
    double sum =
        problem->fixed_cost == INFINITY ? INFINITY : multipliers->cost_weight * problem->fixed_cost;
    for (int i = 0; i < multipliers->count && problem->fixed_memory; i++)
        sum += multipliers->lambda[i] * problem->fixed_memory[multipliers->moment[i]];
    return sum;
}

void sw_lagrangian_table(double *out, const sw_multipliers *multipliers, const sw_problem *problem,
                         const sw_table *table)
{
    size_t entries = sw_table_entries(table);
    const double *cost = table->cost, weight = multipliers->cost_weight;
    if (weight > 0)
        for (size_t i = 0; i < entries; i++)
            out[i] = weight * cost[i];
    else
        for (size_t i = 0; i < entries; i++)
            out[i] = cost[i] == INFINITY ? INFINITY : 0;
    for (int s = 0; s < sw_live_interval_count(table); s++) {
        sw_live_interval interval = sw_live_interval_at(problem, table, s);
        double lambda = sw_multipliers_between(multipliers, interval.start, interval.end);
        if (lambda > 0)
            for (size_t i = 0; i < entries; i++)
                out[i] += lambda * interval.memory[i];
    }
}

double sw_memory_penalty(const sw_multipliers *multipliers, const sw_problem *problem,
                         const sw_table *table, size_t entry)
{
    double sum = 0;
    for (int s = 0; s < sw_live_interval_count(table); s++) {
        sw_live_interval interval = sw_live_interval_at(problem, table, s);
        sum += sw_multipliers_between(multipliers, interval.start, interval.end) *
               interval.memory[entry];
    }
    return sum;
}
