#include "solver/problem/problem.h"

#include <assert.h>
#include <math.h>
#include <string.h>

int sw_problem_add_variable(sw_problem *problem, int choices)
{
    assert(choices > 0);
    SW_PUSH(problem->arena, problem->choices, choices);
    return problem->choices.count - 1;
}

int sw_problem_add_table(sw_problem *problem, int rows, int columns)
{
    size_t entries = (size_t)rows * (size_t)columns;
    sw_table table = {rows, columns, SW_NEW(problem->arena, double, entries),
                      SW_NEW(problem->arena, double, entries)};
    SW_PUSH(problem->arena, problem->tables, table);
    return problem->tables.count - 1;
}

void sw_problem_add_term(sw_problem *problem, int table, int row_variable, int column_variable)
{
    assert(row_variable != column_variable);
    SW_PUSH(problem->arena, problem->terms, (sw_term){table, row_variable, column_variable});
}

void sw_problem_attach(sw_problem *problem, sw_table table, int row_variable, int column_variable)
{
    SW_PUSH(problem->arena, problem->tables, table);
    sw_problem_add_term(problem, problem->tables.count - 1, row_variable, column_variable);
}

sw_totals sw_problem_totals(const sw_problem *problem, const int *choice)
{
    sw_totals sum = {problem->fixed_cost, 0};
    for (int i = 0; i < problem->terms.count; i++) {
        const sw_table *table = &problem->tables.at[problem->terms.at[i].table];
        size_t entry = sw_term_entry(problem, &problem->terms.at[i], choice, choice);
        sum.cost += table->cost[entry];
        sum.memory += table->memory ? table->memory[entry] : 0;
    }
    return sum;
}

double sw_problem_usage(double *usage, const sw_problem *problem, const int *choice)
{
    double live = 0, peak = 0;
    memset(usage, 0, ((size_t)problem->last_moment + 1) * sizeof *usage);
    for (int i = 0; i < problem->terms.count; i++) {
        const sw_table *table = &problem->tables.at[problem->terms.at[i].table];
        size_t entry = sw_term_entry(problem, &problem->terms.at[i], choice, choice);
        for (int s = 0; s < sw_live_interval_count(table); s++) {
            sw_live_interval interval = sw_live_interval_at(problem, table, s);
            usage[interval.start] += interval.memory[entry];
            if (interval.end <= problem->last_moment)
                usage[interval.end] -= interval.memory[entry];
        }
    }
    for (int t = 0; t <= problem->last_moment; t++) {
        live += usage[t];
        usage[t] = live + (problem->fixed_memory ? problem->fixed_memory[t] : 0);
        peak = SW_MAX(peak, usage[t]);
    }
    return peak;
}

double sw_problem_ceiling(const sw_problem *problem)
{
    double sum = problem->fixed_cost;
    for (int i = 0; i < problem->terms.count; i++) {
        const sw_table *table = &problem->tables.at[problem->terms.at[i].table];
        double most = 0;
        for (size_t entry = 0; entry < sw_table_entries(table); entry++)
            if (table->cost[entry] > most && table->cost[entry] < INFINITY)
                most = table->cost[entry];
        sum += most;
    }
    return sum;
}

double sw_problem_size(const sw_problem *problem)
{
    double sum = 0;
    for (int i = 0; i < problem->terms.count; i++)
        sum += (double)sw_table_entries(&problem->tables.at[problem->terms.at[i].table]);
    return sum;
}
