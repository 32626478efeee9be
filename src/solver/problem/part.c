#include "solver/problem/part.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"

sw_values sw_values_make(sw_arena *arena, const sw_problem *problem, bool all)
{
    int count = problem->choices.count, *first = SW_NEW(arena, int, count + 1);
    for (int v = 0; v < count; v++)
        first[v + 1] = first[v] + problem->choices.at[v];
    sw_values values = {count, first, SW_NEW(arena, bool, first[count])};
    memset(values.has, all, (size_t)first[count]);
    return values;
}

int sw_values_count(const sw_values *values, int variable)
{
    int count = 0;
    for (int i = values->first[variable]; i < values->first[variable + 1]; i++)
        count += values->has[i];
    return count;
}

void sw_values_fix(sw_values *values, int variable, int value)
{
    for (int i = values->first[variable]; i < values->first[variable + 1]; i++)
        values->has[i] = i == values->first[variable] + value;
}

void sw_values_include(sw_values *values, const int *choice)
{
    for (int v = 0; v < values->variables; v++)
        sw_values_of(values, v)[choice[v]] = true;
}

/* What changes at one moment of the whole. */
typedef struct {
    double least, extra; /* memory that every choice holds, and the most that one can add */
    bool starts, ends;   /* whether any span that depends on the choice does */
} event;

typedef struct {
    sw_arena *arena;
    const sw_problem *whole;
    sw_part *part;
    int *number; /* per variable of the whole, the part's; or SW_NO_VARIABLE */
    event *events;
    double *buffer;
    sw_map *shared; /* or NULL */
} cutter;

/* The allowed values of one side of a table. */
typedef struct {
    const int *value;
    int count, number;
} side;

static side side_of(const cutter *c, int variable)
{
    static const int only = 0;
    if (variable == SW_NO_VARIABLE)
        return (side){&only, 1, SW_NO_VARIABLE};
    const int *first = c->part->first + variable;
    return (side){c->part->value + first[0], first[1] - first[0], c->number[variable]};
}

static void gather(double *out, const double *from, int width, side rows, side columns)
{
    for (int i = 0; i < rows.count; i++) {
        const double *row = from + (size_t)rows.value[i] * (size_t)width;
        for (int j = 0; j < columns.count; j++)
            *out++ = row[columns.value[j]];
    }
}

static double *keep_buffer(const cutter *c, size_t entries)
{
    if (!c->shared)
        return sw_copy(c->arena, c->buffer, entries, sizeof *c->buffer);
    int number = sw_map_add(c->shared, c->buffer, entries * sizeof *c->buffer, NULL);
    return (double *)c->shared->keys.at[number].bytes;
}

/* `to` is NULL if both sides are fixed. */
static void cut_spans(cutter *c, sw_table *to, const sw_table *from, side rows, side columns)
{
    size_t entries = (size_t)rows.count * (size_t)columns.count;
    for (int s = 0; s < sw_span_count(from); s++) {
        sw_live_interval span = sw_span_at(c->whole, from, s);
        double least = INFINITY, most = 0;
        gather(c->buffer, span.memory, from->columns, rows, columns);
        for (size_t i = 0; i < entries; i++) {
            least = SW_MIN(least, c->buffer[i]);
            most = SW_MAX(most, c->buffer[i]);
        }
        c->events[span.start].least += least;
        c->events[span.end].least -= least;
        if (!to || most == least)
            continue;
        c->events[span.start].extra += most - least;
        c->events[span.end].extra -= most - least;
        c->events[span.start].starts = c->events[span.end].ends = true;
        for (size_t i = 0; i < entries; i++)
            c->buffer[i] -= least;
        span.memory = keep_buffer(c, entries);
        SW_PUSH(c->arena, to->spans, span);
    }
}

static void cut_term(cutter *c, const sw_term *term)
{
    sw_problem *problem = &c->part->problem;
    const sw_table *from = &c->whole->tables.at[term->table];
    side rows = side_of(c, term->row_variable), columns = side_of(c, term->column_variable);
    size_t entries = (size_t)rows.count * (size_t)columns.count;
    sw_table *to = NULL;
    if (rows.count > 1 && columns.count > 1) {
        sw_table pair = {rows.count, columns.count, from->cost};
        if (entries < sw_table_entries(from)) {
            gather(c->buffer, from->cost, from->columns, rows, columns);
            pair.cost = keep_buffer(c, entries);
        }
        sw_problem_attach(problem, pair, rows.number, columns.number);
        to = &problem->tables.at[problem->tables.count - 1];
    } else {
        gather(c->buffer, from->cost, from->columns, rows, columns);
        if (entries > 1)
            to = &problem->tables.at[SW_MAX(rows.number, columns.number)];
        double *sum = to ? to->cost : &problem->fixed_cost;
        for (size_t i = 0; i < entries; i++)
            sum[i] += c->buffer[i];
    }
    cut_spans(c, to, from, rows, columns);
}

/* Drops moments that cannot overflow, or not without a neighbour doing so. Returns, for each
 * moment of the whole, how many of those kept come before it. */
static const int *keep_moments(cutter *c, double limit)
{
    int moments = c->whole->last_moment + 1, kept = 0;
    int *origin = SW_NEW(c->arena, int, moments), *before = SW_NEW(c->arena, int, moments + 1);
    double *fixed = SW_NEW(c->arena, double, moments);
    event live = {0};
    for (int t = 0; t < moments; t++) {
        const event *now = &c->events[t];
        live = (event){live.least + now->least, live.extra + now->extra, live.starts || now->starts,
                       live.ends || now->ends};
        double least = live.least + (c->whole->fixed_memory ? c->whole->fixed_memory[t] : 0);
        if (least + live.extra <= limit || (kept && !live.starts && least <= fixed[kept - 1]))
            continue;
        kept -= kept && !live.ends && least >= fixed[kept - 1];
        origin[kept] = t;
        fixed[kept++] = least;
        live.starts = live.ends = false;
    }
    for (int t = 0, k = 0; t <= moments; t++) {
        before[t] = k;
        k += k < kept && origin[k] == t;
    }
    c->part->moment = origin;
    c->part->problem.fixed_memory = fixed;
    c->part->problem.last_moment = SW_MAX(kept, 1) - 1;
    return before;
}

static int compare_spans(const void *left, const void *right)
{
    const sw_live_interval *a = left, *b = right;
    return a->start != b->start ? a->start - b->start : a->end - b->end;
}

static void renumber_spans(cutter *c, sw_table *table, const int *before)
{
    sw_live_interval *spans = table->spans.at;
    size_t entries = sw_table_entries(table);
    int count = 0;
    for (int s = 0; s < table->spans.count; s++) {
        spans[count] =
            (sw_live_interval){before[spans[s].start], before[spans[s].end], spans[s].memory};
        count += spans[count].start < spans[count].end;
    }
    if (count > 1)
        qsort(spans, (size_t)count, sizeof *spans, compare_spans);
    table->spans.count = 0;
    for (int s = 0; s < count;) {
        sw_live_interval span = spans[s++];
        if (s < count && !compare_spans(&span, &spans[s])) {
            memcpy(c->buffer, span.memory, entries * sizeof *c->buffer);
            for (; s < count && !compare_spans(&span, &spans[s]); s++)
                for (size_t i = 0; i < entries; i++)
                    c->buffer[i] += spans[s].memory[i];
            span.memory = keep_buffer(c, entries);
        }
        spans[table->spans.count++] = span;
    }
}

static void list_values(cutter *c, const sw_values *allowed)
{
    sw_problem *problem = &c->part->problem;
    int count = allowed->variables, *first = SW_NEW(c->arena, int, count + 1);
    int *value = SW_NEW(c->arena, int, allowed->first[count]),
        *variable = SW_NEW(c->arena, int, count);
    for (int v = 0; v < count; v++) {
        int size = 0;
        for (int i = 0; i < c->whole->choices.at[v]; i++)
            if (sw_values_of(allowed, v)[i])
                value[first[v] + size++] = i;
        assert(size);
        first[v + 1] = first[v] + size;
        c->number[v] = size > 1 ? sw_problem_add_variable(problem, size) : SW_NO_VARIABLE;
        if (size > 1) {
            variable[c->number[v]] = v;
            sw_problem_attach(problem, (sw_table){size, 1, SW_NEW(c->arena, double, size)},
                              c->number[v], SW_NO_VARIABLE);
        }
    }
    c->part->variable = variable;
    c->part->first = first;
    c->part->value = value;
}

sw_part sw_part_make(sw_arena *arena, const sw_problem *whole, const sw_values *allowed,
                     double limit, bool shares)
{
    sw_part part = {{arena, .fixed_cost = whole->fixed_cost}, whole->choices.count};
    sw_arena *scratch = sw_arena_child(arena);
    sw_map shared = {.arena = arena};
    size_t largest = 1;
    for (int t = 0; t < whole->tables.count; t++)
        largest = SW_MAX(largest, sw_table_entries(&whole->tables.at[t]));
    cutter c = {arena,
                whole,
                &part,
                SW_NEW(scratch, int, whole->choices.count),
                SW_NEW(scratch, event, whole->last_moment + 2),
                SW_NEW(scratch, double, largest),
                shares ? &shared : NULL};
    list_values(&c, allowed);
    for (int i = 0; i < whole->terms.count; i++)
        cut_term(&c, &whole->terms.at[i]);
    const int *before = keep_moments(&c, limit);
    for (int t = 0; t < part.problem.tables.count; t++)
        renumber_spans(&c, &part.problem.tables.at[t], before);
    sw_arena_free(scratch);
    return part;
}

int *sw_part_lift(sw_arena *arena, const sw_part *part, const int *choice)
{
    int *lifted = SW_NEW(arena, int, part->whole_variables);
    for (int v = 0; v < part->whole_variables; v++)
        lifted[v] = part->value[part->first[v]];
    for (int v = 0; v < part->problem.choices.count; v++)
        lifted[part->variable[v]] = sw_part_value(part, v, choice[v]);
    return lifted;
}

int *sw_part_lower(sw_arena *arena, const sw_part *part, const int *choice)
{
    int *lowered = SW_NEW(arena, int, part->problem.choices.count);
    for (int v = 0; v < part->problem.choices.count; v++)
        while (sw_part_value(part, v, lowered[v]) != choice[part->variable[v]]) {
            lowered[v]++;
            assert(lowered[v] < part->problem.choices.at[v]);
        }
    return lowered;
}

sw_prices sw_part_lower_prices(const sw_part *part, const sw_prices *prices)
{
    sw_prices lowered = {prices->cost_weight};
    for (int i = 0; i < prices->count; i++) {
        int nearest = 0, at = 0, wanted = prices->moment[i];
        if (prices->price[i] <= 0)
            continue;
        while (nearest < part->problem.last_moment &&
               part->moment[nearest + 1] - wanted < wanted - part->moment[nearest])
            nearest++;
        while (at < lowered.count && lowered.moment[at] != nearest)
            at++;
        lowered.count = SW_MAX(lowered.count, at + 1);
        lowered.moment[at] = nearest;
        lowered.price[at] += prices->price[i];
    }
    return lowered;
}
