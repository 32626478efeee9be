#include "solver/lagrange/master_lp.h"

#include <math.h>

#define TINY 1e-11

enum { MOST_PIVOTS = 2000 };

/* The simplex tableau of the master LP's dual, which maximises the least Lagrangian in the pool.
 * The unknowns are each multiplier's excess over its lower bound, then that least Lagrangian. There
 * is a row per member of the pool and per multiplier, and the objective comes last. */
typedef struct {
    int rows, columns;
    double *cells;
    int *of_row, *of_column; /* the unknown or slack variable that each stands for */
} tableau;

double sw_column_lagrangian(const sw_column *column, const sw_multipliers *multipliers)
{
    double sum = column->cost == INFINITY ? INFINITY : multipliers->cost_weight * column->cost;
    for (int i = 0; i < multipliers->count; i++)
        sum += multipliers->lambda[i] * column->usage[multipliers->moment[i]];
    return sum;
}

/* A row's right-hand side follows its columns. */
static double *row_of(const tableau *t, int row)
{
    return t->cells + (size_t)row * ((size_t)t->columns + 1);
}

static void pivot(tableau *t, int row, int column)
{
    double *leaving = row_of(t, row), inverse = 1 / leaving[column];
    leaving[column] = 1;
    for (int c = 0; c <= t->columns; c++)
        leaving[c] *= inverse;
    for (int r = 0; r <= t->rows; r++) {
        double *cells = row_of(t, r), factor = cells[column];
        if (r == row || factor == 0)
            continue;
        cells[column] = 0;
        for (int c = 0; c <= t->columns; c++)
            cells[c] -= factor * leaving[c];
    }
    int unknown = t->of_row[row];
    t->of_row[row] = t->of_column[column];
    t->of_column[column] = unknown;
}

/* The simplex method, with Bland's rule against cycling. False if the LP is unbounded. */
static bool maximise(tableau *t)
{
    for (int i = 0; i < MOST_PIVOTS; i++) {
        int row = -1, column = -1;
        double least = INFINITY;
        for (int c = 0; c < t->columns; c++)
            if (row_of(t, t->rows)[c] < -TINY &&
                (column < 0 || t->of_column[c] < t->of_column[column]))
                column = c;
        if (column < 0)
            break;
        for (int r = 0; r < t->rows; r++) {
            const double *cells = row_of(t, r);
            double ratio =
                cells[column] > TINY ? fmax(cells[t->columns], 0) / cells[column] : INFINITY;
            if (ratio < least || (row >= 0 && ratio == least && t->of_row[r] < t->of_row[row])) {
                least = ratio;
                row = r;
            }
        }
        if (row < 0)
            return false;
        pivot(t, row, column);
    }
    return true;
}

static void fill(tableau *t, const sw_column_pool *pool, const sw_multipliers *lows,
                 const sw_multiplier_box *box, double budget, double unit)
{
    double least = INFINITY;
    for (int j = 0; j < pool->count; j++)
        least = fmin(least, sw_column_lagrangian(&pool->at[j], lows));
    for (int j = 0; j < pool->count; j++) {
        double *cells = row_of(t, j);
        for (int i = 0; i < lows->count; i++)
            cells[i] = (budget - pool->at[j].usage[lows->moment[i]]) / unit;
        cells[lows->count] = 1;
        cells[t->columns] = sw_column_lagrangian(&pool->at[j], lows) - least;
    }
    for (int i = 0; i < lows->count; i++)
        if (box->high[i] < INFINITY) {
            row_of(t, pool->count + i)[i] = 1;
            row_of(t, pool->count + i)[t->columns] = (box->high[i] - box->low[i]) * unit;
        }
    row_of(t, t->rows)[lows->count] = -1;
    for (int c = 0; c < t->columns; c++)
        t->of_column[c] = c;
    for (int r = 0; r < t->rows; r++)
        t->of_row[r] = t->columns + r;
}

bool sw_master_lp_solve(sw_arena *arena, sw_column_pool *pool, sw_multipliers *multipliers,
                        const sw_multiplier_box *box, double budget)
{
    sw_arena *scratch = sw_arena_child(arena);
    int rows = pool->count + multipliers->count, columns = multipliers->count + 1;
    double unit = budget > 0 ? budget : 1;
    tableau t = {rows, columns, SW_NEW(scratch, double, (rows + 1) * (columns + 1)),
                 SW_NEW(scratch, int, rows), SW_NEW(scratch, int, columns)};
    for (int i = 0; i < multipliers->count; i++)
        multipliers->lambda[i] = box->low[i];
    fill(&t, pool, multipliers, box, budget, unit);
    bool is_bounded = maximise(&t);
    for (int r = 0; r < rows; r++)
        if (t.of_row[r] < multipliers->count)
            multipliers->lambda[t.of_row[r]] += fmax(row_of(&t, r)[columns], 0) / unit;
    for (int j = 0; j < pool->count; j++)
        pool->at[j].weight = 0;
    for (int c = 0; c < columns; c++) {
        int member = t.of_column[c] - columns;
        if (member >= 0 && member < pool->count && row_of(&t, rows)[c] > TINY)
            pool->at[member].weight = row_of(&t, rows)[c];
    }
    sw_arena_free(scratch);
    return is_bounded;
}
