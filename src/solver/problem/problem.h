/* problem.h - variables, and tables that price their choices singly and in pairs.
 *
 * 1. A table can be used many times. The solver does the work for equal uses once, so a model's
 *    repeated layers cost little more than one of them.
 * 2. Memory must fit at each of a row of moments. A problem that says nothing of time has one.
 */
#ifndef SW_SOLVER_PROBLEM_PROBLEM_H
#define SW_SOLVER_PROBLEM_PROBLEM_H

#include "base/arena.h"

/* Sums that differ by less than this share count as equal. */
#define SW_CLOSE_ENOUGH 1e-9

/* Memory that is held from one moment until just before another: an amount per table entry. */
typedef struct {
    int start, end;
    const double *memory;
} sw_live_interval;

typedef SW_VEC(sw_live_interval) sw_live_intervals;

/* Entries are not negative; an infinite cost forbids. A table for one variable has one column. */
typedef struct {
    int rows, columns;
    double *cost, *memory; /* this memory is held at every moment; it may be NULL */
    sw_live_intervals intervals;
} sw_table;

enum { SW_NO_VARIABLE = -1 };

typedef struct {
    int table, row_variable, column_variable;
} sw_term;

/* Starts as {.arena = arena}. */
typedef struct {
    sw_arena *arena;
    SW_VEC(int) choices; /* per variable */
    SW_VEC(sw_table) tables;
    SW_VEC(sw_term) terms;
    int last_moment;
    double fixed_cost;
    const double *fixed_memory; /* per moment; or NULL */
} sw_problem;

typedef struct {
    double cost, memory;
} sw_totals;

int sw_problem_add_variable(sw_problem *problem, int choices);

/* The new table is all zeros, for the caller to fill. */
int sw_problem_add_table(sw_problem *problem, int rows, int columns);
void sw_problem_add_term(sw_problem *problem, int table, int row_variable, int column_variable);

/* Adds a table that the caller has made, and one use of it. */
void sw_problem_attach(sw_problem *problem, sw_table table, int row_variable, int column_variable);

/* Counts only the memory that tables hold at every moment. */
sw_totals sw_problem_totals(const sw_problem *problem, const int *choice);

/* Fills in the memory in use at each moment, and returns the most. */
double sw_problem_usage(double *usage, const sw_problem *problem, const int *choice);

/* No choice that is allowed costs more. */
double sw_problem_ceiling(const sw_problem *problem);

/* The entries of all terms: the work of reading the problem once. */
double sw_problem_size(const sw_problem *problem);

static inline size_t sw_table_entries(const sw_table *table)
{
    return (size_t)table->rows * (size_t)table->columns;
}

static inline size_t sw_term_entry(const sw_problem *problem, const sw_term *term,
                                   const int *for_row, const int *for_column)
{
    size_t row = (size_t)for_row[term->row_variable];
    return term->column_variable == SW_NO_VARIABLE
               ? row
               : row * (size_t)problem->choices.at[term->column_variable] +
                     (size_t)for_column[term->column_variable];
}

/* These two present both kinds of a table's memory as spans. */
static inline int sw_live_interval_count(const sw_table *table)
{
    return table->intervals.count + (table->memory != NULL);
}

static inline sw_live_interval sw_live_interval_at(const sw_problem *problem, const sw_table *table,
                                                   int index)
{
    return index < table->intervals.count
               ? table->intervals.at[index]
               : (sw_live_interval){0, problem->last_moment + 1, table->memory};
}

#endif
