#include "solver/minimise/pass.h"

#include <math.h>
#include <string.h>

#include "solver/problem/vectors.h"

/* Axes shorter than this are taken several at a time, up to a block of entries. */
enum { SHORT_AXIS = 16, BLOCK = 256, MOST_BLOCKED_SOURCES = 16 };

static int last_size(const sw_derivation *derivation)
{
    return derivation->rank ? derivation->size[derivation->rank - 1] : 1;
}

sw_pass sw_pass_make(sw_arena *arena, const sw_elimination_order *schedule)
{
    const sw_problem *problem = schedule->problem;
    int given = problem->tables.count;
    size_t line = 0, plane = 0;
    sw_pass pass = {schedule, SW_NEW(arena, double *, given + schedule->derivations.count), NULL,
                    NULL};
    for (int i = 0; i < given; i++)
        pass.values[i] = SW_NEW(arena, double, sw_table_entries(&problem->tables.at[i]));
    for (int i = 0; i < schedule->derivations.count; i++) {
        const sw_derivation *derivation = &schedule->derivations.at[i];
        pass.values[given + i] = SW_NEW(arena, double, derivation->entries);
        line = SW_MAX(line, (size_t)derivation->dropped_size);
        plane = SW_MAX(plane, (size_t)derivation->dropped_size * (size_t)last_size(derivation));
    }
    pass.offsets = SW_NEW(arena, unsigned, MOST_BLOCKED_SOURCES *BLOCK);
    pass.line = SW_NEW(arena, double, line);
    pass.plane = SW_NEW(arena, double, plane);
    return pass;
}

/* out[j] = the least over x of line[x] + plane[x][j]. Four rows at a time spare three stores. */
SW_WIDEST_VECTORS static void min_plus(double *restrict out, const double *restrict line,
                                       const double *restrict plane, size_t rows, size_t columns)
{
    size_t x = 0;
    for (size_t j = 0; j < columns; j++)
        out[j] = INFINITY;
    for (; x + 4 <= rows; x += 4, plane += 4 * columns)
        for (size_t j = 0; j < columns; j++) {
            double a = line[x] + plane[j], b = line[x + 1] + plane[columns + j];
            double c = line[x + 2] + plane[2 * columns + j],
                   d = line[x + 3] + plane[3 * columns + j];
            double ab = SW_MIN(a, b), cd = SW_MIN(c, d), least = SW_MIN(ab, cd);
            out[j] = SW_MIN(out[j], least);
        }
    for (; x < rows; x++, plane += columns)
        for (size_t j = 0; j < columns; j++) {
            double sum = line[x] + plane[j];
            out[j] = SW_MIN(out[j], sum);
        }
}

static size_t outer_offset(const sw_derivation *derivation, const sw_source *source, const int *at)
{
    size_t offset = 0;
    for (int i = 0; i + 1 < derivation->rank; i++)
        offset += (size_t)at[i] * source->stride[i];
    return offset;
}

static size_t last_stride(const sw_derivation *derivation, const sw_source *source)
{
    return derivation->rank ? source->stride[derivation->rank - 1] : 0;
}

/* Sums the sources that vary along the result's last axis (the plane), or the others (the line). */
static void sum_sources(double *sum, const sw_pass *pass, const sw_derivation *derivation,
                        const int *at, bool plane)
{
    size_t rows = (size_t)derivation->dropped_size,
           columns = plane ? (size_t)last_size(derivation) : 1;
    for (size_t i = 0; i < rows * columns; i++)
        sum[i] = 0;
    for (int s = 0; s < derivation->sources.count; s++) {
        const sw_source *source = &derivation->sources.at[s];
        const double *values = pass->values[source->table] + outer_offset(derivation, source, at);
        size_t stride = last_stride(derivation, source);
        for (size_t x = 0; x < rows && (stride != 0) == plane; x++)
            for (size_t j = 0; j < columns; j++)
                sum[x * columns + j] += values[x * source->dropped_stride + j * stride];
    }
}

static bool plane_moves(const sw_derivation *derivation)
{
    for (int s = 0; s < derivation->sources.count; s++)
        for (int i = 0; i + 1 < derivation->rank; i++)
            if (derivation->sources.at[s].stride[i] &&
                last_stride(derivation, &derivation->sources.at[s]))
                return true;
    return false;
}

/* Lists where a source has each entry of the block that the axes from `first` on make. */
static void list_offsets(unsigned *offsets, const sw_derivation *derivation,
                         const sw_source *source, int first)
{
    size_t count = 1;
    offsets[0] = 0;
    for (int axis = derivation->rank - 1; axis >= first; count *= (size_t)derivation->size[axis--])
        for (size_t i = count; i < count * (size_t)derivation->size[axis]; i++)
            offsets[i] = offsets[i - count] + (unsigned)source->stride[axis];
}

static void derive_in_blocks(const sw_pass *pass, double *out, const sw_derivation *derivation)
{
    unsigned(*offsets)[BLOCK] = (void *)pass->offsets;
    const double *values[MOST_BLOCKED_SOURCES];
    const sw_source *sources = derivation->sources.at;
    int at[SW_MAX_SCOPE] = {0}, first = derivation->rank, count = derivation->sources.count;
    size_t block = 1;
    while (first && block * (size_t)derivation->size[first - 1] <= BLOCK)
        block *= (size_t)derivation->size[--first];
    for (int s = 0; s < count; s++)
        list_offsets(offsets[s], derivation, &sources[s], first);
    for (double *end = out + derivation->entries; out < end; out += block) {
        for (int s = 0; s < count; s++)
            values[s] = pass->values[sources[s].table] + outer_offset(derivation, &sources[s], at);
        for (size_t x = 0; x < (size_t)derivation->dropped_size; x++) {
            double sum[BLOCK];
            memset(sum, 0, block * sizeof *sum);
            for (int s = 0; s < count; s++)
                for (size_t j = 0; j < block; j++)
                    sum[j] += values[s][x * sources[s].dropped_stride + offsets[s][j]];
            for (size_t j = 0; j < block; j++)
                out[j] = x && out[j] < sum[j] ? out[j] : sum[j];
        }
        for (int i = first - 1; i >= 0 && ++at[i] == derivation->size[i]; i--)
            at[i] = 0;
    }
}

static void derive(const sw_pass *pass, double *out, const sw_derivation *derivation,
                   const int *held)
{
    int at[SW_MAX_SCOPE] = {0};
    size_t columns = (size_t)last_size(derivation), first = 0,
           rows = (size_t)derivation->dropped_size;
    bool moves = plane_moves(derivation);
    if (held && derivation->relaxed != SW_NO_VARIABLE) {
        first = (size_t)held[derivation->relaxed];
        rows = 1;
    } else if (derivation->rank > 2 && columns < (moves ? SHORT_AXIS : SHORT_AXIS / 3) &&
               derivation->sources.count <= MOST_BLOCKED_SOURCES) {
        derive_in_blocks(pass, out, derivation);
        return;
    }
    for (size_t done = 0; done < derivation->entries; done += columns) {
        if (!done || moves)
            sum_sources(pass->plane, pass, derivation, at, true);
        sum_sources(pass->line, pass, derivation, at, false);
        min_plus(out + done, pass->line + first, pass->plane + first * columns, rows, columns);
        for (int i = derivation->rank - 2; i >= 0 && ++at[i] == derivation->size[i]; i--)
            at[i] = 0;
    }
}

double sw_pass_run(sw_pass *pass, const sw_prices *prices, const int *held)
{
    const sw_elimination_order *schedule = pass->schedule;
    const sw_problem *problem = schedule->problem;
    int given = problem->tables.count;
    double total = sw_prices_fixed(prices, problem);
    for (int t = 0; t < given; t++)
        sw_prices_apply(pass->values[t], prices, problem, &problem->tables.at[t]);
    for (int i = 0; i < schedule->derivations.count; i++)
        derive(pass, pass->values[given + i], &schedule->derivations.at[i], held);
    for (int i = 0; i < problem->choices.count; i++)
        for (int j = 0; j < schedule->order[i].results.count; j++)
            if (!schedule->order[i].results.at[j].rank)
                total += *pass->values[schedule->order[i].results.at[j].table];
    return total;
}

double sw_pass_sum(const sw_pass *pass, const sw_scoped_list *tables, const int *choice)
{
    const int *choices = pass->schedule->problem->choices.at;
    double sum = 0;
    for (const sw_scoped *scoped = tables->at; scoped < tables->at + tables->count; scoped++) {
        size_t at = 0;
        for (const int *v = scoped->variable; v < scoped->variable + scoped->rank; v++)
            at = at * (size_t)choices[*v] + (size_t)choice[*v];
        sum += pass->values[scoped->table][at];
    }
    return sum;
}

/* The bucket's sum for each value of its variable, given the choices of the others. */
static const double *sum_bucket(const sw_pass *pass, const sw_elimination *step, const int *choice)
{
    const int *choices = pass->schedule->problem->choices.at;
    size_t size = (size_t)choices[step->variable];
    double *sums = memset(pass->line, 0, size * sizeof *sums);
    for (const sw_scoped *scoped = step->bucket.at; scoped < step->bucket.at + step->bucket.count;
         scoped++) {
        size_t at = 0, stride = 0;
        for (const int *v = scoped->variable; v < scoped->variable + scoped->rank; v++) {
            at = at * (size_t)choices[*v] + (size_t)(*v == step->variable ? 0 : choice[*v]);
            stride = *v == step->variable ? 1 : stride * (size_t)choices[*v];
        }
        for (size_t value = 0; value < size; value++)
            sums[value] += pass->values[scoped->table][at + value * stride];
    }
    return sums;
}

void sw_pass_recover(const sw_pass *pass, int *choice)
{
    const sw_problem *problem = pass->schedule->problem;
    for (int i = problem->choices.count - 1; i >= 0; i--) {
        const sw_elimination *step = &pass->schedule->order[i];
        const double *sums = sum_bucket(pass, step, choice);
        int best = 0;
        /* Rounding must not break a tie, or equal layers would differ for no reason. */
        for (int value = 1; value < problem->choices.at[step->variable]; value++)
            best = sums[value] < sums[best] * (1 - 1e-13) ? value : best;
        choice[step->variable] = best;
    }
}
