#include "solver/iopddl/contest.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/text.h"

typedef struct {
    sw_arena *arena;
    const sw_instance *instance;
    int64_t *times; /* the moments: the times at which a node's interval starts, sorted */
    int moments;
    int *start, *end; /* per node, in moments */
} contest;

const char *sw_total_text(sw_arena *arena, sw_total total)
{
    return total < SW_PROHIBITIVE_COST
               ? sw_format(arena, "%" PRId64, (int64_t)total)
               : sw_format(arena, "%" PRId64 "%018" PRId64, (int64_t)(total / SW_PROHIBITIVE_COST),
                           (int64_t)(total % SW_PROHIBITIVE_COST));
}

static int compare_times(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static int moments_before(const contest *c, int64_t time)
{
    int low = 0, high = c->moments;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (c->times[middle] < time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void find_moments(contest *c)
{
    const sw_instance *p = c->instance;
    int count = p->has_limit ? p->costs.count : 0;
    c->times = SW_NEW(c->arena, int64_t, count);
    c->start = SW_NEW(c->arena, int, p->costs.count);
    c->end = SW_NEW(c->arena, int, p->costs.count);
    for (int v = 0; v < count; v++)
        c->times[v] = sw_instance_list(p, p->intervals.at[v])[0];
    qsort(c->times, (size_t)count, sizeof *c->times, compare_times);
    for (int v = 0; v < count; v++)
        if (!c->moments || c->times[v] != c->times[c->moments - 1])
            c->times[c->moments++] = c->times[v];
    for (int v = 0; v < count; v++) {
        c->start[v] = moments_before(c, sw_instance_list(p, p->intervals.at[v])[0]);
        c->end[v] = moments_before(c, sw_instance_list(p, p->intervals.at[v])[1]);
    }
}

static sw_total exact_cost(const sw_instance *p, const int *choice)
{
    sw_total sum = 0;
    for (int v = 0; v < p->costs.count; v++)
        sum += sw_instance_list(p, p->costs.at[v])[choice[v]];
    for (int e = 0; e < p->ends.count; e++) {
        const int64_t *end = sw_instance_list(p, p->ends.at[e]);
        int columns = sw_instance_length(p, p->costs.at[end[1]]);
        sum += sw_instance_list(p, p->pair_costs.at[e])[choice[end[0]] * columns + choice[end[1]]];
    }
    return sum;
}

/* Returns the first moment at which the choice overflows, and sets its usage; or returns -1. */
static int overflow(const contest *c, const int *choice, sw_total *usage)
{
    const sw_instance *p = c->instance;
    sw_total *deltas = SW_NEW(c->arena, sw_total, c->moments + 1);
    for (int v = 0; v < p->costs.count; v++)
        if (c->start[v] < c->end[v]) {
            deltas[c->start[v]] += sw_instance_list(p, p->usages.at[v])[choice[v]];
            deltas[c->end[v]] -= sw_instance_list(p, p->usages.at[v])[choice[v]];
        }
    *usage = 0;
    for (int t = 0; t < c->moments; t++)
        if ((*usage += deltas[t]) > p->limit)
            return t;
    return -1;
}

static const int *least_memory_choice(const contest *c)
{
    const sw_instance *p = c->instance;
    int *choice = SW_NEW(c->arena, int, p->costs.count);
    for (int v = 0; v < p->costs.count; v++) {
        const int64_t *cost = sw_instance_list(p, p->costs.at[v]);
        const int64_t *usage =
            c->start[v] < c->end[v] ? sw_instance_list(p, p->usages.at[v]) : cost;
        for (int i = 1; i < sw_instance_length(p, p->costs.at[v]); i++)
            if (usage[i] < usage[choice[v]] ||
                (usage[i] == usage[choice[v]] && cost[i] < cost[choice[v]]))
                choice[v] = i;
    }
    return choice;
}

typedef struct {
    sw_problem problem;
    const sw_instance *instance;
    double big_m;
    double **costs, **usages; /* per list, converted when first needed */
    int *pair_table;          /* per list: the last table made from it, plus one */
} translator;

static double *doubles_of(translator *t, int list, bool is_cost)
{
    double **made = is_cost ? &t->costs[list] : &t->usages[list];
    if (*made)
        return *made;
    const int64_t *numbers = sw_instance_list(t->instance, list);
    int length = sw_instance_length(t->instance, list);
    *made = SW_NEW(t->problem.arena, double, length);
    for (int i = 0; i < length; i++)
        (*made)[i] = is_cost && numbers[i] == SW_PROHIBITIVE_COST ? t->big_m : (double)numbers[i];
    return *made;
}

static void add_edge(translator *t, int a, int b, int list)
{
    sw_problem *problem = &t->problem;
    assert(problem->choices.at && problem->tables.at);
    sw_table table = {problem->choices.at[a], problem->choices.at[b], doubles_of(t, list, true)};
    int known = t->pair_table[list] - 1;
    if (a == b) {
        double *diagonal = SW_NEW(problem->arena, double, table.rows);
        for (int i = 0; i < table.rows; i++)
            diagonal[i] = table.cost[i * table.rows + i];
        sw_problem_attach(problem, (sw_table){table.rows, 1, diagonal}, a, SW_NO_VARIABLE);
    } else if (known >= 0 && problem->tables.at[known].rows == table.rows) {
        sw_problem_add_term(problem, known, a, b);
    } else {
        sw_problem_attach(problem, table, a, b);
        t->pair_table[list] = problem->tables.count;
    }
}

/* Builds the solver's problem, with `big_m` in place of each cost of SW_PROHIBITIVE_COST. */
static sw_problem translate(sw_arena *arena, const contest *c, double big_m)
{
    const sw_instance *p = c->instance;
    int lists = p->lists.keys.count;
    translator t = {{arena, .last_moment = SW_MAX(c->moments, 1) - 1},
                    p,
                    big_m,
                    SW_NEW(arena, double *, lists),
                    SW_NEW(arena, double *, lists),
                    SW_NEW(arena, int, lists)};
    for (int v = 0; v < p->costs.count; v++) {
        sw_table table = {sw_instance_length(p, p->costs.at[v]), 1,
                          doubles_of(&t, p->costs.at[v], true)};
        if (c->start[v] < c->end[v])
            SW_PUSH(
                arena, table.intervals,
                (sw_live_interval){c->start[v], c->end[v], doubles_of(&t, p->usages.at[v], false)});
        sw_problem_attach(&t.problem, table, sw_problem_add_variable(&t.problem, table.rows),
                          SW_NO_VARIABLE);
    }
    for (int e = 0; e < p->ends.count; e++) {
        const int64_t *end = sw_instance_list(p, p->ends.at[e]);
        add_edge(&t, (int)end[0], (int)end[1], p->pair_costs.at[e]);
    }
    return t.problem;
}

/* Rounds a bound up to an integer, after allowing for rounding errors in the solver's sums. */
static sw_total integer_bound(double bound)
{
    return (sw_total)ceil(fmax(bound, 0) * (1 - SW_CLOSE_ENOUGH) - 1e-3);
}

/* Solves the problem and returns the bound. Keeps the choice if, in exact arithmetic, it fits and
 * beats `best`. */
static double attempt(sw_answer *best, const contest *c, const sw_problem *problem,
                      sw_solve_options options)
{
    sw_total usage;
    options.memory_limit = c->instance->has_limit ? (double)c->instance->limit : INFINITY;
    sw_solution found = sw_solve(c->arena, problem, &options);
    if (found.choice && overflow(c, found.choice, &usage) < 0 &&
        exact_cost(c->instance, found.choice) < best->cost) {
        best->choice = found.choice;
        best->cost = exact_cost(c->instance, found.choice);
    }
    return found.bound;
}

sw_status sw_contest_solve(sw_answer *out, sw_arena *arena, const sw_instance *instance,
                           const sw_solve_options *options, sw_error *err)
{
    contest c = {arena, instance};
    sw_total usage;
    find_moments(&c);
    out->choice = least_memory_choice(&c);
    out->cost = exact_cost(instance, out->choice);
    int moment = overflow(&c, out->choice, &usage);
    if (moment >= 0)
        return sw_fail(err, SW_EUNMET,
                       "infeasible: the nodes that are live at time %" PRId64
                       " need at least %s, and the limit is %" PRId64,
                       c.times[moment], sw_total_text(arena, usage), instance->limit);
    sw_problem problem = translate(arena, &c, INFINITY);
    double bound = attempt(out, &c, &problem, *options);
    out->bound = bound < SW_PROHIBITIVE_COST ? integer_bound(bound) : SW_PROHIBITIVE_COST;
    if (bound >= SW_PROHIBITIVE_COST) {
        /* Any big M above the sum of all other costs ranks choices alike, and a small one keeps
         * more digits. */
        double big_m = fmin(2 * sw_problem_ceiling(&problem) + 1, SW_PROHIBITIVE_COST);
        problem = translate(arena, &c, big_m);
        sw_total weighed = integer_bound(attempt(out, &c, &problem, *options));
        out->bound = SW_MAX(out->bound, weighed / (sw_total)big_m * SW_PROHIBITIVE_COST +
                                            weighed % (sw_total)big_m);
    }
    out->bound = SW_MIN(out->bound, out->cost);
    return SW_OK;
}
