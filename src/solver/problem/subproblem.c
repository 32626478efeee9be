#include "solver/problem/subproblem.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"

sw_domains sw_domains_make(sw_arena *arena, const sw_problem *problem, bool all)
{
    int count = problem->choices.count, *first = SW_NEW(arena, int, count + 1);
    for (int v = 0; v < count; v++)
        first[v + 1] = first[v] + problem->choices.at[v];
    sw_domains domains = {count, first, SW_NEW(arena, bool, first[count])};
    memset(domains.has, all, (size_t)first[count]);
    return domains;
}

int sw_domain_size(const sw_domains *domains, int variable)
{
    int count = 0;
    for (int i = domains->first[variable]; i < domains->first[variable + 1]; i++)
        count += domains->has[i];
    return count;
}

void sw_domain_fix(sw_domains *domains, int variable, int value)
{
    for (int i = domains->first[variable]; i < domains->first[variable + 1]; i++)
        domains->has[i] = i == domains->first[variable] + value;
}

void sw_domains_include(sw_domains *domains, const int *choice)
{
    for (int v = 0; v < domains->variables; v++)
        sw_domain_of(domains, v)[choice[v]] = true;
}

/* How memory changes at one moment of the parent. */
typedef struct {
    double least, extra; /* memory that every choice holds, and the most that one can add */
    bool starts, ends;   /* whether a choice-dependent live interval starts, or ends, here */
} event;

typedef struct {
    sw_arena *arena;
    const sw_problem *parent;
    sw_subproblem *sub;
    int *number; /* per parent variable: its index in the subproblem, or SW_NO_VARIABLE */
    event *events;
    double *buffer;
    sw_map *shared; /* stores equal tables once; or NULL */
} restrictor;

/* The allowed values of a table's row variable or column variable. */
typedef struct {
    const int *value;
    int count, number;
} side;

static side side_of(const restrictor *r, int variable)
{
    static const int only = 0;
    if (variable == SW_NO_VARIABLE)
        return (side){&only, 1, SW_NO_VARIABLE};
    const int *first = r->sub->first + variable;
    return (side){r->sub->value + first[0], first[1] - first[0], r->number[variable]};
}

static void gather(double *out, const double *from, int width, side rows, side columns)
{
    for (int i = 0; i < rows.count; i++) {
        const double *row = from + (size_t)rows.value[i] * (size_t)width;
        for (int j = 0; j < columns.count; j++)
            *out++ = row[columns.value[j]];
    }
}

static double *store_buffer(const restrictor *r, size_t entries)
{
    if (!r->shared)
        return sw_copy(r->arena, r->buffer, entries, sizeof *r->buffer);
    int number = sw_map_add(r->shared, r->buffer, entries * sizeof *r->buffer, NULL);
    return (double *)r->shared->keys.at[number].bytes;
}

/* Restricts a table's live intervals. Each one's minimum becomes fixed memory, and the rest goes to
 * `to`, which is NULL if both variables are fixed. */
static void restrict_intervals(restrictor *r, sw_table *to, const sw_table *from, side rows,
                               side columns)
{
    size_t entries = (size_t)rows.count * (size_t)columns.count;
    for (int s = 0; s < sw_live_interval_count(from); s++) {
        sw_live_interval interval = sw_live_interval_at(r->parent, from, s);
        double least = INFINITY, most = 0;
        gather(r->buffer, interval.memory, from->columns, rows, columns);
        for (size_t i = 0; i < entries; i++) {
            least = SW_MIN(least, r->buffer[i]);
            most = SW_MAX(most, r->buffer[i]);
        }
        r->events[interval.start].least += least;
        r->events[interval.end].least -= least;
        if (!to || most == least)
            continue;
        r->events[interval.start].extra += most - least;
        r->events[interval.end].extra -= most - least;
        r->events[interval.start].starts = r->events[interval.end].ends = true;
        for (size_t i = 0; i < entries; i++)
            r->buffer[i] -= least;
        interval.memory = store_buffer(r, entries);
        SW_PUSH(r->arena, to->intervals, interval);
    }
}

static void restrict_term(restrictor *r, const sw_term *term)
{
    sw_problem *problem = &r->sub->problem;
    const sw_table *from = &r->parent->tables.at[term->table];
    side rows = side_of(r, term->row_variable), columns = side_of(r, term->column_variable);
    size_t entries = (size_t)rows.count * (size_t)columns.count;
    sw_table *to = NULL;
    if (rows.count > 1 && columns.count > 1) {
        sw_table pair = {rows.count, columns.count, from->cost};
        if (entries < sw_table_entries(from)) {
            gather(r->buffer, from->cost, from->columns, rows, columns);
            pair.cost = store_buffer(r, entries);
        }
        sw_problem_attach(problem, pair, rows.number, columns.number);
        to = &problem->tables.at[problem->tables.count - 1];
    } else {
        gather(r->buffer, from->cost, from->columns, rows, columns);
        if (entries > 1)
            to = &problem->tables.at[SW_MAX(rows.number, columns.number)];
        double *sum = to ? to->cost : &problem->fixed_cost;
        for (size_t i = 0; i < entries; i++)
            sum[i] += r->buffer[i];
    }
    restrict_intervals(r, to, from, rows, columns);
}

/* Drops each moment that cannot exceed the limit, or only when an adjacent one does too. Returns,
 * for each moment of the parent, how many kept moments come before it. */
static const int *keep_binding_moments(restrictor *r, double limit)
{
    int moments = r->parent->last_moment + 1, kept = 0;
    int *origin = SW_NEW(r->arena, int, moments), *before = SW_NEW(r->arena, int, moments + 1);
    double *fixed = SW_NEW(r->arena, double, moments);
    event live = {0};
    for (int t = 0; t < moments; t++) {
        const event *now = &r->events[t];
        live = (event){live.least + now->least, live.extra + now->extra, live.starts || now->starts,
                       live.ends || now->ends};
        double least = live.least + (r->parent->fixed_memory ? r->parent->fixed_memory[t] : 0);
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
    r->sub->moment = origin;
    r->sub->problem.fixed_memory = fixed;
    r->sub->problem.last_moment = SW_MAX(kept, 1) - 1;
    return before;
}

static int compare_intervals(const void *left, const void *right)
{
    const sw_live_interval *a = left, *b = right;
    return a->start != b->start ? a->start - b->start : a->end - b->end;
}

/* Maps a table's live intervals to the kept moments, and merges those that then coincide. */
static void renumber_intervals(restrictor *r, sw_table *table, const int *before)
{
    sw_live_interval *intervals = table->intervals.at;
    size_t entries = sw_table_entries(table);
    int count = 0;
    for (int s = 0; s < table->intervals.count; s++) {
        intervals[count] = (sw_live_interval){before[intervals[s].start], before[intervals[s].end],
                                              intervals[s].memory};
        count += intervals[count].start < intervals[count].end;
    }
    if (count > 1)
        qsort(intervals, (size_t)count, sizeof *intervals, compare_intervals);
    table->intervals.count = 0;
    for (int s = 0; s < count;) {
        sw_live_interval interval = intervals[s++];
        if (s < count && !compare_intervals(&interval, &intervals[s])) {
            memcpy(r->buffer, interval.memory, entries * sizeof *r->buffer);
            for (; s < count && !compare_intervals(&interval, &intervals[s]); s++)
                for (size_t i = 0; i < entries; i++)
                    r->buffer[i] += intervals[s].memory[i];
            interval.memory = store_buffer(r, entries);
        }
        intervals[table->intervals.count++] = interval;
    }
}

static void list_values(restrictor *r, const sw_domains *allowed)
{
    sw_problem *problem = &r->sub->problem;
    int count = allowed->variables, *first = SW_NEW(r->arena, int, count + 1);
    int *value = SW_NEW(r->arena, int, allowed->first[count]),
        *variable = SW_NEW(r->arena, int, count);
    for (int v = 0; v < count; v++) {
        int size = 0;
        for (int i = 0; i < r->parent->choices.at[v]; i++)
            if (sw_domain_of(allowed, v)[i])
                value[first[v] + size++] = i;
        assert(size);
        first[v + 1] = first[v] + size;
        r->number[v] = size > 1 ? sw_problem_add_variable(problem, size) : SW_NO_VARIABLE;
        if (size > 1) {
            variable[r->number[v]] = v;
            sw_problem_attach(problem, (sw_table){size, 1, SW_NEW(r->arena, double, size)},
                              r->number[v], SW_NO_VARIABLE);
        }
    }
    r->sub->variable = variable;
    r->sub->first = first;
    r->sub->value = value;
}

sw_subproblem sw_subproblem_make(sw_arena *arena, const sw_problem *parent,
                                 const sw_domains *allowed, double limit, bool shares)
{
    sw_subproblem sub = {{arena, .fixed_cost = parent->fixed_cost}, parent->choices.count};
    sw_arena *scratch = sw_arena_child(arena);
    sw_map shared = {.arena = arena};
    size_t largest = 1;
    for (int t = 0; t < parent->tables.count; t++)
        largest = SW_MAX(largest, sw_table_entries(&parent->tables.at[t]));
    restrictor r = {arena,
                    parent,
                    &sub,
                    SW_NEW(scratch, int, parent->choices.count),
                    SW_NEW(scratch, event, parent->last_moment + 2),
                    SW_NEW(scratch, double, largest),
                    shares ? &shared : NULL};
    list_values(&r, allowed);
    for (int i = 0; i < parent->terms.count; i++)
        restrict_term(&r, &parent->terms.at[i]);
    const int *before = keep_binding_moments(&r, limit);
    for (int t = 0; t < sub.problem.tables.count; t++)
        renumber_intervals(&r, &sub.problem.tables.at[t], before);
    sw_arena_free(scratch);
    return sub;
}

int *sw_subproblem_lift(sw_arena *arena, const sw_subproblem *sub, const int *choice)
{
    int *lifted = SW_NEW(arena, int, sub->parent_variables);
    for (int v = 0; v < sub->parent_variables; v++)
        lifted[v] = sub->value[sub->first[v]];
    for (int v = 0; v < sub->problem.choices.count; v++)
        lifted[sub->variable[v]] = sw_subproblem_value(sub, v, choice[v]);
    return lifted;
}

int *sw_subproblem_project(sw_arena *arena, const sw_subproblem *sub, const int *choice)
{
    int *projected = SW_NEW(arena, int, sub->problem.choices.count);
    for (int v = 0; v < sub->problem.choices.count; v++)
        while (sw_subproblem_value(sub, v, projected[v]) != choice[sub->variable[v]]) {
            projected[v]++;
            assert(projected[v] < sub->problem.choices.at[v]);
        }
    return projected;
}

sw_multipliers sw_subproblem_project_multipliers(const sw_subproblem *sub,
                                                 const sw_multipliers *multipliers)
{
    sw_multipliers projected = {multipliers->cost_weight};
    for (int i = 0; i < multipliers->count; i++) {
        int nearest = 0, at = 0, wanted = multipliers->moment[i];
        if (multipliers->lambda[i] <= 0)
            continue;
        while (nearest < sub->problem.last_moment &&
               sub->moment[nearest + 1] - wanted < wanted - sub->moment[nearest])
            nearest++;
        while (at < projected.count && projected.moment[at] != nearest)
            at++;
        projected.count = SW_MAX(projected.count, at + 1);
        projected.moment[at] = nearest;
        projected.lambda[at] += multipliers->lambda[i];
    }
    return projected;
}
