#include "solver/lagrange/mix.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "solver/problem/profile.h"

/* Connected variables on which the solutions differ. Regions can be switched independently. */
typedef struct {
    int root, first_term; /* terms are chained, and numbered from 1 */
    double cost, rent;    /* the change that switching makes */
    float worth;
} region;

typedef struct {
    sw_arena *arena;
    const sw_problem *problem;
    const sw_prices *prices;
    int *choice;
    const int *other;
    double budget;
    sw_profile profile;
    int *parent, *next_term;
} mixer;

static int root_of(int *parent, int v)
{
    while (parent[v] != v)
        v = parent[v] = parent[parent[v]];
    return v;
}

static bool differs(const mixer *m, int variable)
{
    return variable != SW_NO_VARIABLE && m->choice[variable] != m->other[variable];
}

static void move_memory(mixer *m, const sw_table *table, size_t from, size_t to)
{
    for (int s = 0; s < sw_span_count(table); s++) {
        sw_live_interval span = sw_span_at(m->problem, table, s);
        if (span.memory[to] != span.memory[from])
            sw_profile_add(&m->profile, span.start, span.end, span.memory[to] - span.memory[from]);
    }
}

static void move_region(mixer *m, const region *r, const int *from, const int *to)
{
    for (int i = r->first_term; i; i = m->next_term[i - 1]) {
        const sw_term *term = &m->problem->terms.at[i - 1];
        move_memory(m, &m->problem->tables.at[term->table],
                    sw_term_entry(m->problem, term, from, from),
                    sw_term_entry(m->problem, term, to, to));
    }
}

/* Least cost per byte first; among equals the largest, so that small ones fill what is left. */
static int compare_regions(const void *left, const void *right)
{
    const region *a = left, *b = right;
    if (a->worth != b->worth)
        return a->worth < b->worth ? -1 : 1;
    if (a->rent != b->rent)
        return fabs(a->rent) > fabs(b->rent) ? -1 : 1;
    return a->root - b->root;
}

static int find_regions(mixer *m, region *regions)
{
    const sw_problem *problem = m->problem;
    int count = 0;
    for (int v = 0; v < problem->choices.count; v++)
        regions[v].root = m->parent[v] = v;
    for (const sw_term *term = problem->terms.at; term < problem->terms.at + problem->terms.count;
         term++)
        if (differs(m, term->row_variable) && differs(m, term->column_variable)) {
            int root = root_of(m->parent, term->row_variable);
            m->parent[root] = root_of(m->parent, term->column_variable);
        }
    for (int i = 0; i < problem->terms.count; i++) {
        const sw_term *term = &problem->terms.at[i];
        const sw_table *table = &problem->tables.at[term->table];
        int v = differs(m, term->column_variable) ? term->column_variable : term->row_variable;
        if (!differs(m, v))
            continue;
        region *r = &regions[root_of(m->parent, v)];
        size_t from = sw_term_entry(problem, term, m->choice, m->choice),
               to = sw_term_entry(problem, term, m->other, m->other);
        r->cost += table->cost[to] - table->cost[from];
        r->rent += sw_prices_rent(m->prices, problem, table, to) -
                   sw_prices_rent(m->prices, problem, table, from);
        m->next_term[i] = r->first_term;
        r->first_term = i + 1;
    }
    for (int v = 0; v < problem->choices.count; v++)
        if (regions[v].first_term) {
            region r = regions[v];
            double bytes = r.cost < 0 ? r.rent : -r.rent;
            r.worth = (float)fmax(-1e30, fmin(1e30, r.cost / fmax(bytes, 1e-20)));
            regions[count++] = r;
        }
    qsort(regions, (size_t)count, sizeof *regions, compare_regions);
    return count;
}

static void switch_regions(mixer *m)
{
    int variables = m->problem->choices.count;
    region *regions = SW_NEW(m->arena, region, variables);
    bool *taken = SW_NEW(m->arena, bool, variables);
    const region *end = regions + find_regions(m, regions);
    for (const region *r = regions; r < end && sw_profile_peak(&m->profile) > m->budget; r++) {
        double before = sw_profile_peak(&m->profile);
        move_region(m, r, m->choice, m->other);
        double after = sw_profile_peak(&m->profile);
        taken[r->root] = after < before || (after == before && r->rent < 0);
        if (!taken[r->root])
            move_region(m, r, m->other, m->choice);
    }
    for (const region *r = regions; r < end; r++)
        if (!taken[r->root] && (r->cost < 0 || (r->cost == 0 && r->rent < 0))) {
            move_region(m, r, m->choice, m->other);
            taken[r->root] = sw_profile_peak(&m->profile) <= m->budget;
            if (!taken[r->root])
                move_region(m, r, m->other, m->choice);
        }
    for (int v = 0; v < variables; v++)
        if (taken[root_of(m->parent, v)])
            m->choice[v] = m->other[v];
}

/* Within one region, such as a chain of layers: takes the variables before the best cut. */
static void switch_prefix(mixer *m)
{
    const sw_problem *problem = m->problem;
    int count = problem->choices.count, best = 0, forbidden = 0;
    int *first = SW_NEW(m->arena, int, count),
        *next = SW_NEW(m->arena, int, 2 * problem->terms.count);
    int *moving = sw_copy(m->arena, m->choice, (size_t)count, sizeof *moving);
    double cost = sw_problem_totals(problem, m->choice).cost,
           least = sw_profile_peak(&m->profile) <= m->budget ? cost : INFINITY;
    for (int end = 0; end < 2 * problem->terms.count; end++) {
        const sw_term *term = &problem->terms.at[end / 2];
        int v = end % 2 ? term->column_variable : term->row_variable;
        if (differs(m, v)) {
            next[end] = first[v];
            first[v] = end + 1;
        }
    }
    for (int v = 0; v < count; v++) {
        for (int end = first[v]; end; end = next[end - 1]) {
            const sw_term *term = &problem->terms.at[(end - 1) / 2];
            const sw_table *table = &problem->tables.at[term->table];
            moving[v] = m->choice[v];
            size_t from = sw_term_entry(problem, term, moving, moving);
            moving[v] = m->other[v];
            size_t to = sw_term_entry(problem, term, moving, moving);
            bool was_forbidden = table->cost[from] == INFINITY,
                 is_forbidden = table->cost[to] == INFINITY;
            forbidden += is_forbidden - was_forbidden;
            cost += (is_forbidden ? 0 : table->cost[to]) - (was_forbidden ? 0 : table->cost[from]);
            move_memory(m, table, from, to);
        }
        if (!forbidden && sw_profile_peak(&m->profile) <= m->budget && cost < least * (1 - 1e-12)) {
            least = cost;
            best = v + 1;
        }
    }
    memcpy(m->choice, m->other, (size_t)best * sizeof *m->choice);
}

void sw_mix(sw_arena *arena, const sw_problem *problem, int *choice, const int *other,
            const sw_prices *prices, double budget)
{
    sw_arena *scratch = sw_arena_child(arena);
    double *usage = SW_NEW(scratch, double, problem->last_moment + 1);
    sw_problem_usage(usage, problem, choice);
    mixer m = {scratch,
               problem,
               prices,
               choice,
               other,
               budget,
               sw_profile_make(scratch, usage, problem->last_moment + 1),
               SW_NEW(scratch, int, problem->choices.count),
               SW_NEW(scratch, int, problem->terms.count)};
    switch_regions(&m);
    switch_prefix(&m);
    sw_arena_free(scratch);
}
