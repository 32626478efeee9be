/* Picks each site's option in one round, by running the eliminations of reduced.h on its cost
 * tables. */
#include <math.h>
#include <string.h>

#include "search/reduced.h"

/* Closer than this is a tie, which goes to the earlier option, so that equal layers pick alike. */
#define ROUNDING 1e-11

typedef struct {
    const sw_reduced *reduced;
    const sw_round_tables *tables;
    double **own, **mismatch; /* by site and by edge, with all that has been folded into them */
    double *store;
    size_t size;
} picker;

/* An edge's table, as one of its ends sees it. */
typedef struct {
    double *entry;
    int other, options; /* the far end */
    int own_stride, other_stride;
} view;

static view view_from(const picker *p, int edge, int site)
{
    const sw_edge *e = &p->reduced->edges.at[edge];
    int columns = p->tables->options[e->site[1]], other = sw_edge_other(e, site);
    bool is_first = e->site[0] == site;
    return (view){p->mismatch[edge], other, p->tables->options[other], is_first ? columns : 1,
                  is_first ? 1 : columns};
}

static double *at(const view *v, int own, int other)
{
    return &v->entry[own * v->own_stride + other * v->other_stride];
}

static double penalised_cost(sw_totals totals, double multiplier)
{
    return totals.cost + multiplier * totals.memory;
}

static size_t edge_size(const picker *p, int edge)
{
    const int *site = p->reduced->edges.at[edge].site;
    return (size_t)p->tables->options[site[0]] * (size_t)p->tables->options[site[1]];
}

static picker start(sw_arena *arena, const sw_reduced *reduced, const sw_round_tables *tables)
{
    int sites = reduced->sgraph->sites.count, edges = reduced->edges.count;
    picker p = {reduced, tables, SW_NEW(arena, double *, sites), SW_NEW(arena, double *, edges)};
    for (int site = 0; site < sites; site++)
        p.size += (size_t)tables->options[site];
    for (int edge = 0; edge < edges; edge++)
        p.size += edge_size(&p, edge);
    double *next = p.store = SW_NEW(arena, double, p.size);
    for (int site = 0; site < sites; next += tables->options[site++])
        p.own[site] = next;
    for (int edge = 0; edge < edges; next += edge_size(&p, edge++))
        p.mismatch[edge] = next;
    return p;
}

static void fill(const picker *p)
{
    const sw_strategy_graph *sgraph = p->reduced->sgraph;
    const sw_round_tables *tables = p->tables;
    memset(p->store, 0, p->size * sizeof *p->store);
    for (int site = 0; site < sgraph->sites.count; site++)
        for (int i = 0; i < tables->options[site]; i++)
            p->own[site][i] = penalised_cost(tables->own[site][i], tables->multiplier[site]);
    for (int number = 0; number < sgraph->links.count; number++) {
        const sw_link *link = &sgraph->links.at[number];
        const sw_totals *entry = tables->mismatch[number];
        view v = view_from(p, p->reduced->edge_of[number], link->from);
        double multiplier = tables->multiplier[link->to];
        for (int i = 0; i < tables->options[link->from]; i++)
            for (int j = 0; j < v.options; j++)
                *at(&v, i, j) += penalised_cost(*entry++, multiplier);
    }
}

static void fold_between(const picker *p, const sw_fold *fold)
{
    view a = view_from(p, fold->edge[0], fold->site), b = view_from(p, fold->edge[1], fold->site),
         onto = view_from(p, fold->onto, a.other);
    const double *own = p->own[fold->site];
    int options = p->tables->options[fold->site];
    for (int i = 0; i < a.options; i++)
        for (int j = 0; j < b.options; j++) {
            double least = INFINITY;
            for (int k = 0; k < options; k++) {
                double total = own[k] + *at(&a, k, i) + *at(&b, k, j);
                least = SW_MIN(least, total);
            }
            *at(&onto, i, j) += least;
        }
}

/* Eliminates a site by adding its best case to each neighbour, unless it is held to one option. */
static void fold_into_each(const picker *p, const sw_fold *fold, const int *held)
{
    const double *own = p->own[fold->site];
    int first = held ? held[fold->site] : 0,
        end = held ? first + 1 : p->tables->options[fold->site];
    for (int e = 0; e < fold->edge_count; e++) {
        view v = view_from(p, fold->edge[e], fold->site);
        double share = 1.0 / fold->edge_count;
        for (int i = 0; i < v.options; i++) {
            double least = INFINITY;
            for (int k = first; k < end; k++) {
                double total = own[k] * share + *at(&v, k, i);
                least = SW_MIN(least, total);
            }
            p->own[v.other][i] += least;
        }
    }
}

/* A site's best option, by its own cost plus the edge costs to the neighbours that have picked. */
static int pick_one(const picker *p, const sw_fold *fold, const int *pick)
{
    double *total = p->own[fold->site];
    int options = p->tables->options[fold->site], best = 0;
    for (int e = 0; e < fold->edge_count; e++) {
        view v = view_from(p, fold->edge[e], fold->site);
        for (int k = 0; k < options; k++)
            total[k] += *at(&v, k, pick[v.other]);
    }
    for (int k = 1; k < options; k++)
        best = total[k] < total[best] * (1 - ROUNDING) ? k : best;
    return best;
}

static int *pick_all(sw_arena *arena, const picker *p, const int *hubs_held)
{
    const sw_fold *first = p->reduced->folds.at;
    int count = p->reduced->folds.count, *pick = SW_NEW(arena, int, count);
    fill(p);
    for (int i = 0; i < count; i++)
        if (first[i].onto != SW_NONE)
            fold_between(p, &first[i]);
        else
            fold_into_each(p, &first[i], sw_fold_is_hub(&first[i]) ? hubs_held : NULL);
    for (int i = count - 1; i >= 0; i--)
        pick[first[i].site] = pick_one(p, &first[i], pick);
    return pick;
}

double sw_round_total(const sw_strategy_graph *sgraph, const sw_round_tables *tables,
                      const int *pick)
{
    double total = 0;
    for (int site = 0; site < sgraph->sites.count; site++)
        total += penalised_cost(tables->own[site][pick[site]], tables->multiplier[site]);
    for (int i = 0; i < sgraph->links.count; i++) {
        int from = sgraph->links.at[i].from, to = sgraph->links.at[i].to;
        total += penalised_cost(tables->mismatch[i][pick[from] * tables->options[to] + pick[to]],
                                tables->multiplier[to]);
    }
    return total;
}

int *sw_reduced_pick(sw_arena *arena, const sw_reduced *reduced, const sw_round_tables *tables,
                     const int *present)
{
    picker p = start(arena, reduced, tables);
    int *pick = pick_all(arena, &p, NULL);
    if (!reduced->hubs)
        return pick;
    pick = pick_all(arena, &p, pick);
    if (present && sw_round_total(reduced->sgraph, tables, present) <
                       sw_round_total(reduced->sgraph, tables, pick))
        return pick_all(arena, &p, present);
    return pick;
}
