#include "solver/presolve/simplify.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/map.h"

/* Eliminating a variable may make a table MOST_GROWTH times the two that it replaces. */
enum { MOST_GROWTH = 2, SMALL_TABLE = 1024, MOST_SWEEPS = 40, STEPS_PER_VISIT = 100 };

#define MOST_ELIMINATION_STEPS 2e7

typedef struct {
    int end[2];
    const double *cost; /* NULL once the edge is removed */
    int checked_at;     /* the simplifier's `clock` at the last check_edge */
} edge;

typedef struct {
    int size, count, *alive;
    double *cost; /* infinite for dropped values */
    sw_live_intervals intervals;
    SW_VEC(edge *) edges;
    int shrunk_at; /* the simplifier's `clock` when the domain last lost a value */
    bool is_dirty, is_removed;
    bool has_pair_memory; /* if so, the rules must keep the variable */
} node;

/* An edge's table, indexed from one of its ends. */
typedef struct {
    const double *cost;
    size_t own_stride, other_stride;
    int other;
} view;

/* What postsolve needs to give a removed variable its value. */
struct sw_removal {
    const sw_removal *earlier;
    int variable, size, count;
    const double *cost;
    view views[2];
};

typedef struct {
    sw_arena *arena;
    sw_simplified *out;
    node *nodes;
    sw_map tables;
    SW_VEC(double) buffer;
    double *least[2]; /* per value of an edge's two ends */
    int *partner, clock;
    bool is_infeasible;
    sw_work_counter *work;
} simplifier;

static view view_from(const simplifier *s, const edge *e, int variable)
{
    size_t width = (size_t)s->nodes[e->end[1]].size;
    return e->end[0] == variable ? (view){e->cost, width, 1, e->end[1]}
                                 : (view){e->cost, 1, width, e->end[0]};
}

static double at(const view *w, int own, int other)
{
    return w->cost[(size_t)own * w->own_stride + (size_t)other * w->other_stride];
}

static int degree(node *n)
{
    int kept = 0;
    for (int i = 0; i < n->edges.count; i++)
        if (n->edges.at[i]->cost)
            n->edges.at[kept++] = n->edges.at[i];
    return n->edges.count = kept;
}

static void drop_forbidden(simplifier *s, node *n)
{
    int kept = 0;
    for (int i = 0; i < n->count; i++)
        if (n->cost[n->alive[i]] < INFINITY)
            n->alive[kept++] = n->alive[i];
    if (kept < n->count) {
        n->shrunk_at = ++s->clock;
        n->is_dirty = true;
    }
    n->count = kept;
    s->is_infeasible = s->is_infeasible || !kept;
}

static void drop_edge(simplifier *s, edge *e)
{
    e->cost = NULL;
    s->nodes[e->end[0]].is_dirty = s->nodes[e->end[1]].is_dirty = true;
}

/* Returns the buffer, zeroed so that the entries of dropped values do not tell equal tables
 * apart. */
static double *blank_table(simplifier *s, int rows, int columns)
{
    size_t entries = (size_t)rows * (size_t)columns;
    if (!s->buffer.at || entries > (size_t)s->buffer.capacity) {
        s->buffer.at = SW_NEW(s->arena, double, 2 * entries);
        s->buffer.capacity = (int)SW_MIN(2 * entries, (size_t)INT32_MAX);
    }
    s->work->steps += 4 * (double)entries;
    return memset(s->buffer.at, 0, entries * sizeof(double));
}

static const double *intern_table(simplifier *s, int rows, int columns)
{
    size_t bytes = (size_t)rows * (size_t)columns * sizeof(double);
    int number = sw_map_add(&s->tables, s->buffer.at, bytes, NULL);
    return s->tables.keys.at[number].bytes;
}

static edge *find_edge(const simplifier *s, int a, int b)
{
    const node *n = &s->nodes[s->nodes[a].edges.count < s->nodes[b].edges.count ? a : b];
    for (int i = 0; i < n->edges.count; i++) {
        edge *e = n->edges.at[i];
        if (e->cost && SW_MIN(e->end[0], e->end[1]) == SW_MIN(a, b) &&
            SW_MAX(e->end[0], e->end[1]) == SW_MAX(a, b))
            return e;
    }
    return NULL;
}

/* Joins two variables, adding `cost` to any edge that they have. `cost` may be the buffer. */
static void add_edge(simplifier *s, int a, int b, const double *cost)
{
    node *rows = &s->nodes[a], *columns = &s->nodes[b];
    edge *e = find_edge(s, a, b);
    assert(cost);
    if (e) {
        view old = view_from(s, e, a);
        double *sum =
            cost == s->buffer.at ? s->buffer.at : blank_table(s, rows->size, columns->size);
        for (const int *i = rows->alive; i < rows->alive + rows->count; i++)
            for (const int *j = columns->alive; j < columns->alive + columns->count; j++) {
                size_t entry = (size_t)*i * (size_t)columns->size + (size_t)*j;
                sum[entry] = cost[entry] + at(&old, *i, *j);
            }
        cost = sum;
    } else {
        e = SW_NEW(s->arena, edge, 1);
        SW_PUSH(s->arena, rows->edges, e);
        SW_PUSH(s->arena, columns->edges, e);
    }
    *e = (edge){
        {a, b}, cost == s->buffer.at ? intern_table(s, rows->size, columns->size) : cost, -1};
    rows->is_dirty = columns->is_dirty = true;
}

static void remove_node(simplifier *s, int variable, const view *views, int count)
{
    node *n = &s->nodes[variable];
    sw_removal *removal = SW_NEW(s->arena, sw_removal, 1);
    *removal = (sw_removal){s->out->last_removal, variable, n->size, count, n->cost};
    memcpy(removal->views, views, (size_t)count * sizeof *views);
    s->out->last_removal = removal;
    n->is_removed = true;
    for (int i = 0; i < n->edges.count; i++)
        drop_edge(s, n->edges.at[i]);
}

/* Whether each value of `variable` allows exactly one value across the edge. Records those values
 * in `partner`. */
static bool determines(simplifier *s, const edge *e, int variable)
{
    view w = view_from(s, e, variable);
    const node *own = &s->nodes[variable], *other = &s->nodes[w.other];
    for (const int *i = own->alive; i < own->alive + own->count; i++) {
        int allowed = 0;
        for (const int *j = other->alive; j < other->alive + other->count && allowed < 2; j++)
            if (at(&w, *i, *j) < INFINITY) {
                s->partner[*i] = *j;
                allowed++;
            }
        if (allowed != 1)
            return false;
    }
    return !other->has_pair_memory;
}

/* Merges the edge's other end into `keeper`, which determines it through `partner`. */
static void substitute(simplifier *s, edge *e, int keeper)
{
    view across = view_from(s, e, keeper);
    int variable = across.other;
    view back = view_from(s, e, variable);
    node *own = &s->nodes[keeper], *n = &s->nodes[variable];
    const int *first = own->alive, *end = first + own->count;
    drop_edge(s, e);
    for (const int *i = first; i < end; i++)
        own->cost[*i] += n->cost[s->partner[*i]] + at(&across, *i, s->partner[*i]);
    for (int k = 0; k < n->intervals.count; k++) {
        sw_live_interval interval = n->intervals.at[k];
        double *memory = blank_table(s, own->size, 1);
        for (const int *i = first; i < end; i++)
            memory[*i] = interval.memory[s->partner[*i]];
        interval.memory = intern_table(s, own->size, 1);
        SW_PUSH(s->arena, own->intervals, interval);
    }
    n->intervals.count = 0;
    for (int k = 0, count = degree(n); k < count; k++) {
        view w = view_from(s, n->edges.at[k], variable);
        const node *far = &s->nodes[w.other];
        double *cost = blank_table(s, own->size, far->size);
        for (const int *i = first; i < end; i++)
            for (const int *j = far->alive; j < far->alive + far->count; j++)
                cost[(size_t)*i * (size_t)far->size + (size_t)*j] = at(&w, s->partner[*i], *j);
        add_edge(s, keeper, w.other, cost);
    }
    remove_node(s, variable, &back, 1);
}

/* Whether the edge's table is a sum of two unary tables. Sets `least` to each row's minimum, and to
 * each column's minimum once the rows' are subtracted. */
static bool is_separable(simplifier *s, const edge *e)
{
    const node *rows = &s->nodes[e->end[0]], *columns = &s->nodes[e->end[1]];
    const int *first = columns->alive, *end = first + columns->count;
    double *of_row = s->least[0], *of_column = s->least[1];
    bool is_sum = true, is_first = true;
    for (const int *j = first; j < end; j++)
        of_column[*j] = INFINITY;
    for (const int *i = rows->alive; i < rows->alive + rows->count; i++) {
        const double *row = e->cost + (size_t)*i * (size_t)columns->size;
        double least = INFINITY;
        for (const int *j = first; j < end; j++)
            least = SW_MIN(least, row[*j]);
        of_row[*i] = least;
        if (least == INFINITY)
            continue;
        for (const int *j = first; j < end; j++) {
            double rest = row[*j] - least;
            is_sum &= is_first | (rest == of_column[*j]);
            of_column[*j] = SW_MIN(of_column[*j], rest);
        }
        is_first = false;
    }
    s->work->steps += 3.0 * rows->count * columns->count;
    return is_sum;
}

/* Applies the rules for one edge: arc consistency, separation and substitution. */
static void check_edge(simplifier *s, edge *e)
{
    node *ends[] = {&s->nodes[e->end[0]], &s->nodes[e->end[1]]};
    if (e->checked_at >= SW_MAX(ends[0]->shrunk_at, ends[1]->shrunk_at))
        return;
    bool is_sum = is_separable(s, e);
    for (int side = 0; side < 2; side++) {
        node *n = ends[side];
        for (const int *i = n->alive; i < n->alive + n->count; i++)
            if (is_sum || s->least[side][*i] == INFINITY)
                n->cost[*i] += s->least[side][*i];
        drop_forbidden(s, n);
        n->is_dirty = true;
    }
    e->checked_at = s->clock;
    if (is_sum || s->is_infeasible) {
        drop_edge(s, e);
        return;
    }
    int busier = ends[1]->edges.count + ends[1]->intervals.count >
                 ends[0]->edges.count + ends[0]->intervals.count;
    if (determines(s, e, e->end[busier]))
        substitute(s, e, e->end[busier]);
    else if (determines(s, e, e->end[!busier]))
        substitute(s, e, e->end[!busier]);
}

/* A neighbour's value that disproved a dominance. It often disproves the next, so is tried
 * first. */
typedef struct {
    view edge;
    int value;
} witness;

/* Whether value `better` dominates `worse`. The test is conservative: it fails as soon as `better`
 * is behind, although a later edge might make up for that. */
static bool dominates(const simplifier *s, int variable, int better, int worse, witness *last)
{
    const node *n = &s->nodes[variable];
    double advantage = n->cost[worse] - n->cost[better];
    if (advantage < 0 || (last->edge.cost && advantage + at(&last->edge, worse, last->value) <
                                                 at(&last->edge, better, last->value)))
        return false;
    for (int k = 0; k < n->intervals.count; k++)
        if (n->intervals.at[k].memory[better] > n->intervals.at[k].memory[worse])
            return false;
    for (int k = 0; k < n->edges.count; k++) {
        view w = view_from(s, n->edges.at[k], variable);
        const node *far = &s->nodes[w.other];
        double least = INFINITY;
        for (const int *j = far->alive; j < far->alive + far->count; j++) {
            if (at(&w, worse, *j) == INFINITY)
                continue;
            double gain = at(&w, worse, *j) - at(&w, better, *j);
            if (advantage + gain < 0) {
                *last = (witness){w, *j};
                return false;
            }
            least = SW_MIN(least, gain);
        }
        advantage += least;
    }
    return true;
}

static void drop_dominated(simplifier *s, int variable)
{
    node *n = &s->nodes[variable];
    for (int worse = n->count - 1; worse >= 0; worse--) {
        witness last = {0};
        for (int better = 0; better < n->count; better++)
            if (better != worse && n->cost[n->alive[better]] < INFINITY &&
                dominates(s, variable, n->alive[better], n->alive[worse], &last)) {
                n->cost[n->alive[worse]] = INFINITY;
                break;
            }
    }
    s->work->steps += 8.0 * n->count * n->count;
    drop_forbidden(s, n);
}

static bool memory_varies(const node *n)
{
    for (int k = 0; k < n->intervals.count; k++)
        for (int i = 1; i < n->count; i++)
            if (n->intervals.at[k].memory[n->alive[i]] != n->intervals.at[k].memory[n->alive[0]])
                return true;
    return false;
}

static void eliminate_leaf(simplifier *s, int variable)
{
    const node *n = &s->nodes[variable];
    view w = view_from(s, n->edges.at[0], variable);
    node *far = &s->nodes[w.other];
    for (const int *j = far->alive; j < far->alive + far->count; j++) {
        double least = INFINITY;
        for (const int *i = n->alive; i < n->alive + n->count; i++)
            least = SW_MIN(least, n->cost[*i] + at(&w, *i, *j));
        far->cost[*j] += least;
    }
    drop_forbidden(s, far);
    remove_node(s, variable, &w, 1);
}

/* Replaces a variable that has two neighbours by an edge between them, unless that is too large. */
static void eliminate_series(simplifier *s, int variable)
{
    const node *n = &s->nodes[variable];
    view views[] = {view_from(s, n->edges.at[0], variable), view_from(s, n->edges.at[1], variable)};
    const node *rows = &s->nodes[views[0].other], *columns = &s->nodes[views[1].other];
    double entries = (double)rows->count * columns->count;
    double replaced = n->count * (double)(rows->count + columns->count);
    if ((entries > SMALL_TABLE && entries > MOST_GROWTH * replaced) ||
        entries * n->count > MOST_ELIMINATION_STEPS)
        return;
    double *cost = blank_table(s, rows->size, columns->size);
    const int *first = columns->alive, *end = first + columns->count;
    for (const int *r = rows->alive; r < rows->alive + rows->count; r++) {
        double *row = cost + (size_t)*r * (size_t)columns->size;
        for (const int *c = first; c < end; c++)
            row[*c] = INFINITY;
        for (const int *i = n->alive; i < n->alive + n->count; i++) {
            double half = n->cost[*i] + at(&views[0], *i, *r);
            for (const int *c = first; c < end && half < INFINITY; c++) {
                double sum = half + at(&views[1], *i, *c);
                row[*c] = SW_MIN(row[*c], sum);
            }
        }
    }
    s->work->steps += entries * n->count;
    remove_node(s, variable, views, 2);
    add_edge(s, views[0].other, views[1].other, cost);
}

static void visit(simplifier *s, int variable, bool eliminates)
{
    node *n = &s->nodes[variable];
    int shrunk_at = n->shrunk_at;
    s->work->steps += STEPS_PER_VISIT;
    for (int k = 0; k < n->edges.count && !s->is_infeasible; k++)
        if (n->edges.at[k]->cost)
            check_edge(s, n->edges.at[k]);
    if (n->is_removed || s->is_infeasible)
        return;
    int neighbours = degree(n);
    if (!n->has_pair_memory && eliminates)
        drop_dominated(s, variable);
    n->is_dirty = n->shrunk_at != shrunk_at;
    if (n->has_pair_memory || n->is_dirty || !eliminates || memory_varies(n))
        return;
    if (neighbours == 1)
        eliminate_leaf(s, variable);
    else if (neighbours == 2)
        eliminate_series(s, variable);
}

/* Visits each dirty variable. Returns whether there was one. */
static bool sweep(simplifier *s, int count, bool backwards, bool eliminates)
{
    bool any = false;
    for (int i = 0; i < count && !s->is_infeasible; i++) {
        int v = backwards ? count - 1 - i : i;
        if (i % SMALL_TABLE == 0 && sw_work_exhausted(s->work))
            return false;
        if (s->nodes[v].is_dirty && !s->nodes[v].is_removed) {
            visit(s, v, eliminates);
            any = true;
        }
    }
    return any;
}

static void load(simplifier *s, const sw_problem *problem, const sw_domains *allowed)
{
    int count = problem->choices.count, largest = 0;
    for (int v = 0; v < count; v++) {
        const sw_table *own = &problem->tables.at[v];
        node *n = &s->nodes[v];
        *n = (node){own->rows,
                    own->rows,
                    SW_NEW(s->arena, int, own->rows),
                    SW_NEW(s->arena, double, own->rows),
                    own->intervals,
                    .is_dirty = true};
        n->intervals.capacity = n->intervals.count; /* so that a push copies the borrowed list */
        for (int i = 0; i < n->size; i++) {
            n->alive[i] = i;
            n->cost[i] = sw_domain_of(allowed, v)[i] ? own->cost[i] : INFINITY;
        }
        drop_forbidden(s, n);
        largest = SW_MAX(largest, n->size);
    }
    s->least[0] = SW_NEW(s->arena, double, largest);
    s->least[1] = SW_NEW(s->arena, double, largest);
    s->partner = SW_NEW(s->arena, int, largest);
    for (int i = count; i < problem->terms.count; i++) {
        sw_term term = problem->terms.at[i];
        const sw_table *table = &problem->tables.at[term.table];
        if (table->intervals.count) {
            s->nodes[term.row_variable].has_pair_memory =
                s->nodes[term.column_variable].has_pair_memory = true;
            sw_problem_attach(&s->out->problem, *table, term.row_variable, term.column_variable);
        } else {
            add_edge(s, term.row_variable, term.column_variable, table->cost);
        }
    }
}

static void store(simplifier *s, sw_domains *allowed)
{
    sw_problem *problem = &s->out->problem;
    for (int v = 0; v < allowed->variables; v++) {
        node *n = &s->nodes[v];
        for (int i = 0; i < n->size; i++)
            sw_domain_of(allowed, v)[i] = n->is_removed ? i == n->alive[0] : n->cost[i] < INFINITY;
        /* An eliminated variable keeps its memory, which is the same for all its values. */
        sw_table own = {n->size, 1, n->is_removed ? SW_NEW(s->arena, double, n->size) : n->cost,
                        NULL, n->intervals};
        sw_problem_attach(problem, own, v, SW_NO_VARIABLE);
        for (int k = 0, count = degree(n); k < count; k++) {
            const edge *e = n->edges.at[k];
            if (e->end[0] == v)
                sw_problem_attach(problem,
                                  (sw_table){n->size, s->nodes[e->end[1]].size, (double *)e->cost},
                                  v, e->end[1]);
        }
    }
}

bool sw_simplify(sw_simplified *out, sw_arena *arena, const sw_subproblem *sub, sw_domains *allowed,
                 sw_work_counter *work)
{
    const sw_problem *given = &sub->problem;
    int count = given->choices.count;
    simplifier s = {arena, out, SW_NEW(arena, node, count), {.arena = arena}, .work = work};
    *out = (sw_simplified){{arena, given->choices, .last_moment = given->last_moment,
                            given->fixed_cost, given->fixed_memory}};
    load(&s, given, allowed);
    /* Substitution comes first: it is cheap, and elimination would hide which variable determines
     * which. */
    sweep(&s, count, false, false);
    for (int v = 0; v < count; v++)
        s.nodes[v].is_dirty = true;
    for (int i = 0; i < MOST_SWEEPS && sweep(&s, count, i % 2 == 0, true);)
        i++;
    if (!s.is_infeasible)
        store(&s, allowed);
    return !s.is_infeasible;
}

void sw_simplified_complete(const sw_simplified *simplified, int *choice)
{
    for (const sw_removal *r = simplified->last_removal; r; r = r->earlier) {
        double least = INFINITY;
        for (int i = 0; i < r->size; i++) {
            double sum = r->cost[i];
            for (const view *w = r->views; w < r->views + r->count; w++)
                sum += at(w, i, choice[w->other]);
            if (sum < least) {
                least = sum;
                choice[r->variable] = i;
            }
        }
    }
}
