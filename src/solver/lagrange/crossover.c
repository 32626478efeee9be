#include "solver/lagrange/crossover.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "solver/problem/profile.h"

/* A connected component of the variables on which the two choices differ. Each component can be
 * swapped independently of the others. */
typedef struct {
    int root, first_term; /* terms are linked by `next_term`, and numbered from 1 */
    double cost, penalty; /* the change in cost and in memory penalty, if it is swapped */
    float cost_per_byte;
} component;

typedef struct {
    sw_arena *arena;
    const sw_problem *problem;
    const sw_multipliers *multipliers;
    int *choice;
    const int *other;
    double budget;
    sw_profile profile;
    int *parent, *next_term;
} crossover;

static int root_of(int *parent, int v)
{
    while (parent[v] != v)
        v = parent[v] = parent[parent[v]];
    return v;
}

static bool differs(const crossover *x, int variable)
{
    return variable != SW_NO_VARIABLE && x->choice[variable] != x->other[variable];
}

static void move_memory(crossover *x, const sw_table *table, size_t from, size_t to)
{
    for (int s = 0; s < sw_live_interval_count(table); s++) {
        sw_live_interval interval = sw_live_interval_at(x->problem, table, s);
        if (interval.memory[to] != interval.memory[from])
            sw_profile_add(&x->profile, interval.start, interval.end,
                           interval.memory[to] - interval.memory[from]);
    }
}

static void move_component(crossover *x, const component *c, const int *from, const int *to)
{
    for (int i = c->first_term; i; i = x->next_term[i - 1]) {
        const sw_term *term = &x->problem->terms.at[i - 1];
        move_memory(x, &x->problem->tables.at[term->table],
                    sw_term_entry(x->problem, term, from, from),
                    sw_term_entry(x->problem, term, to, to));
    }
}

/* Least cost per byte first; among equals the largest, so that small ones fill what is left. */
static int compare_components(const void *left, const void *right)
{
    const component *a = left, *b = right;
    if (a->cost_per_byte != b->cost_per_byte)
        return a->cost_per_byte < b->cost_per_byte ? -1 : 1;
    if (a->penalty != b->penalty)
        return fabs(a->penalty) > fabs(b->penalty) ? -1 : 1;
    return a->root - b->root;
}

static int find_components(crossover *x, component *components)
{
    const sw_problem *problem = x->problem;
    int count = 0;
    for (int v = 0; v < problem->choices.count; v++)
        components[v].root = x->parent[v] = v;
    for (const sw_term *term = problem->terms.at; term < problem->terms.at + problem->terms.count;
         term++)
        if (differs(x, term->row_variable) && differs(x, term->column_variable)) {
            int root = root_of(x->parent, term->row_variable);
            x->parent[root] = root_of(x->parent, term->column_variable);
        }
    for (int i = 0; i < problem->terms.count; i++) {
        const sw_term *term = &problem->terms.at[i];
        const sw_table *table = &problem->tables.at[term->table];
        int v = differs(x, term->column_variable) ? term->column_variable : term->row_variable;
        if (!differs(x, v))
            continue;
        component *c = &components[root_of(x->parent, v)];
        size_t from = sw_term_entry(problem, term, x->choice, x->choice),
               to = sw_term_entry(problem, term, x->other, x->other);
        c->cost += table->cost[to] - table->cost[from];
        c->penalty += sw_memory_penalty(x->multipliers, problem, table, to) -
                      sw_memory_penalty(x->multipliers, problem, table, from);
        x->next_term[i] = c->first_term;
        c->first_term = i + 1;
    }
    for (int v = 0; v < problem->choices.count; v++)
        if (components[v].first_term) {
            component c = components[v];
            double bytes = c.cost < 0 ? c.penalty : -c.penalty;
            c.cost_per_byte = (float)fmax(-1e30, fmin(1e30, c.cost / fmax(bytes, 1e-20)));
            components[count++] = c;
        }
    qsort(components, (size_t)count, sizeof *components, compare_components);
    return count;
}

static void swap_components(crossover *x)
{
    int variables = x->problem->choices.count;
    component *components = SW_NEW(x->arena, component, variables);
    bool *taken = SW_NEW(x->arena, bool, variables);
    const component *end = components + find_components(x, components);
    for (const component *c = components; c < end && sw_profile_peak(&x->profile) > x->budget;
         c++) {
        double before = sw_profile_peak(&x->profile);
        move_component(x, c, x->choice, x->other);
        double after = sw_profile_peak(&x->profile);
        taken[c->root] = after < before || (after == before && c->penalty < 0);
        if (!taken[c->root])
            move_component(x, c, x->other, x->choice);
    }
    for (const component *c = components; c < end; c++)
        if (!taken[c->root] && (c->cost < 0 || (c->cost == 0 && c->penalty < 0))) {
            move_component(x, c, x->choice, x->other);
            taken[c->root] = sw_profile_peak(&x->profile) <= x->budget;
            if (!taken[c->root])
                move_component(x, c, x->other, x->choice);
        }
    for (int v = 0; v < variables; v++)
        if (taken[root_of(x->parent, v)])
            x->choice[v] = x->other[v];
}

/* One-point crossover: copies the variables before the best cut. Unlike swap_components it can
 * divide a component, such as a chain of layers. */
static void swap_prefix(crossover *x)
{
    const sw_problem *problem = x->problem;
    int count = problem->choices.count, best = 0, forbidden = 0;
    int *first = SW_NEW(x->arena, int, count),
        *next = SW_NEW(x->arena, int, 2 * problem->terms.count);
    int *moving = sw_copy(x->arena, x->choice, (size_t)count, sizeof *moving);
    double cost = sw_problem_totals(problem, x->choice).cost,
           least = sw_profile_peak(&x->profile) <= x->budget ? cost : INFINITY;
    for (int end = 0; end < 2 * problem->terms.count; end++) {
        const sw_term *term = &problem->terms.at[end / 2];
        int v = end % 2 ? term->column_variable : term->row_variable;
        if (differs(x, v)) {
            next[end] = first[v];
            first[v] = end + 1;
        }
    }
    for (int v = 0; v < count; v++) {
        for (int end = first[v]; end; end = next[end - 1]) {
            const sw_term *term = &problem->terms.at[(end - 1) / 2];
            const sw_table *table = &problem->tables.at[term->table];
            moving[v] = x->choice[v];
            size_t from = sw_term_entry(problem, term, moving, moving);
            moving[v] = x->other[v];
            size_t to = sw_term_entry(problem, term, moving, moving);
            bool was_forbidden = table->cost[from] == INFINITY,
                 is_forbidden = table->cost[to] == INFINITY;
            forbidden += is_forbidden - was_forbidden;
            cost += (is_forbidden ? 0 : table->cost[to]) - (was_forbidden ? 0 : table->cost[from]);
            move_memory(x, table, from, to);
        }
        if (!forbidden && sw_profile_peak(&x->profile) <= x->budget && cost < least * (1 - 1e-12)) {
            least = cost;
            best = v + 1;
        }
    }
    memcpy(x->choice, x->other, (size_t)best * sizeof *x->choice);
}

void sw_crossover(sw_arena *arena, const sw_problem *problem, int *choice, const int *other,
                  const sw_multipliers *multipliers, double budget)
{
    sw_arena *scratch = sw_arena_child(arena);
    double *usage = SW_NEW(scratch, double, problem->last_moment + 1);
    sw_problem_usage(usage, problem, choice);
    crossover x = {scratch,
                   problem,
                   multipliers,
                   choice,
                   other,
                   budget,
                   sw_profile_make(scratch, usage, problem->last_moment + 1),
                   SW_NEW(scratch, int, problem->choices.count),
                   SW_NEW(scratch, int, problem->terms.count)};
    swap_components(&x);
    swap_prefix(&x);
    sw_arena_free(scratch);
}
