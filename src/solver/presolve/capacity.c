#include "solver/presolve/capacity.h"

#include <math.h>
#include <stdlib.h>

#include "solver/problem/profile.h"

typedef struct {
    int moment, sign;
    const double *memory;
} change;

/* A range of moments over which the same live intervals of one variable are live. */
typedef struct {
    int variable, start, end;
    double *extra; /* per value: its memory above the variable's minimum */
} segment;

typedef SW_VEC(segment) segments;

static int compare_changes(const void *left, const void *right)
{
    return ((const change *)left)->moment - ((const change *)right)->moment;
}

/* Lists a variable's segments, and adds its least memory to `deltas`, the changes in memory from
 * one moment to the next. */
static void list_segments(segments *out, double *deltas, sw_arena *arena, const sw_table *table,
                          int variable)
{
    int count = 2 * table->intervals.count;
    change *changes = SW_NEW(arena, change, count);
    double *held = SW_NEW(arena, double, table->rows);
    for (int s = 0; s < table->intervals.count; s++) {
        const sw_live_interval *interval = &table->intervals.at[s];
        changes[2 * s] = (change){interval->start, 1, interval->memory};
        changes[2 * s + 1] = (change){interval->end, -1, interval->memory};
    }
    qsort(changes, (size_t)count, sizeof *changes, compare_changes);
    for (const change *c = changes; c + 1 < changes + count; c++) {
        double least = INFINITY;
        for (int i = 0; i < table->rows; i++) {
            held[i] += c->sign * c->memory[i];
            least = SW_MIN(least, held[i]);
        }
        if (c[0].moment == c[1].moment)
            continue;
        segment run = {variable, c[0].moment, c[1].moment, SW_NEW(arena, double, table->rows)};
        for (int i = 0; i < table->rows; i++)
            run.extra[i] = held[i] - least;
        deltas[run.start] += least;
        deltas[run.end] -= least;
        SW_PUSH(arena, *out, run);
    }
}

bool sw_capacity_filter(sw_arena *arena, const sw_subproblem *sub, double limit,
                        sw_domains *allowed)
{
    const sw_problem *problem = &sub->problem;
    sw_arena *scratch = sw_arena_child(arena);
    segments runs = {0};
    double *least = SW_NEW(scratch, double, problem->last_moment + 2), live = 0;
    for (int v = 0; v < problem->choices.count; v++)
        if (problem->tables.at[v].intervals.count)
            list_segments(&runs, least, scratch, &problem->tables.at[v], v);
    for (int t = 0; t <= problem->last_moment; t++) {
        live += least[t];
        least[t] = live + problem->fixed_memory[t];
    }
    sw_profile profile = sw_profile_make(scratch, least, problem->last_moment + 1);
    bool fits = sw_profile_peak(&profile) <= limit;
    for (int r = 0; r < runs.count; r++) {
        const segment *run = &runs.at[r];
        double slack = limit - sw_profile_max(&profile, run->start, run->end);
        for (int i = 0; i < problem->choices.at[run->variable]; i++)
            if (run->extra[i] > slack)
                sw_domain_of(allowed, run->variable)[i] = false;
    }
    for (int v = 0; v < problem->choices.count; v++)
        fits = fits && sw_domain_size(allowed, v);
    sw_arena_free(scratch);
    return fits;
}
