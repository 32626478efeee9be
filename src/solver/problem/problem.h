/* problem.h - the solver's input: a pairwise cost function network with a memory constraint.
 *
 * Each variable takes one of a few values; an assignment to all of them is a `choice`. A term
 * applies a table of costs and memory to one variable or to a pair.
 *
 * 1. Many terms can share a table. The solver does the work for equal terms once, so a model's
 *    repeated layers cost little more than one of them.
 * 2. Memory must fit at each of a sequence of points in time, the moments. A problem with no notion
 *    of time has one moment.
 */
#ifndef SW_SOLVER_PROBLEM_PROBLEM_H
#define SW_SOLVER_PROBLEM_PROBLEM_H

#include "base/arena.h"

/* The relative tolerance within which two sums count as equal. */
#define SW_CLOSE_ENOUGH 1e-9

/* Memory that is live from moment `start` until just before `end`: an amount per table entry. */
typedef struct {
    int start, end;
    const double *memory;
} sw_live_interval;

typedef SW_VEC(sw_live_interval) sw_live_intervals;

/* Entries are not negative; an infinite cost forbids the entry. A unary table has one column. */
typedef struct {
    int rows, columns;
    double *cost, *memory; /* `memory` is live at every moment; it may be NULL */
    sw_live_intervals intervals;
} sw_table;

enum { SW_NO_VARIABLE = -1 };

/* One use of a table. In a unary term, the column variable is SW_NO_VARIABLE. */
typedef struct {
    int table, row_variable, column_variable;
} sw_term;

/* Initialise as {.arena = arena}. */
typedef struct {
    sw_arena *arena;
    SW_VEC(int) choices; /* per variable: the size of its domain */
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

/* Adds a table that the caller has made, and one term that uses it. */
void sw_problem_attach(sw_problem *problem, sw_table table, int row_variable, int column_variable);

/* A choice's cost and memory. Live intervals and fixed memory are not counted. */
sw_totals sw_problem_totals(const sw_problem *problem, const int *choice);

/* Fills in a choice's memory at each moment, and returns the peak. */
double sw_problem_usage(double *usage, const sw_problem *problem, const int *choice);

/* An upper bound on the cost of any choice that is not forbidden. */
double sw_problem_ceiling(const sw_problem *problem);

/* The number of entries in all terms: the work of reading the problem once. */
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

/* sw_live_interval_count and sw_live_interval_at list all of a table's memory: its `intervals`,
 * then its `memory` as an interval over every moment. */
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
