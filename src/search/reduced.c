/* Finds the order in which the quick searches eliminate sites. */
#include "search/reduced.h"

#include <stdlib.h>

#include "base/map.h"

typedef struct {
    SW_VEC(int) edges; /* some lead to sites that are gone */
    int degree;
    bool is_gone;
} vertex;

typedef struct {
    sw_arena *arena, *scratch;
    sw_reduced *reduced;
    vertex *vertex;
    sw_map pairs;
    SW_VEC(int) pending;
} reducer;

bool sw_site_is_main(const sw_site *site)
{
    const sw_op *op = site->node->op;
    return site->is_operator &&
           (op->unit != SW_VECTOR_UNIT || op->kind == SW_OP_LOOKUP || op->kind == SW_OP_SCATTER);
}

static int join(reducer *r, int a, int b)
{
    sw_edge edge = {{SW_MIN(a, b), SW_MAX(a, b)}};
    bool is_new;
    int number = sw_map_add(&r->pairs, &edge, sizeof edge, &is_new);
    if (!is_new)
        return number;
    SW_PUSH(r->arena, r->reduced->edges, edge);
    for (int i = 0; i < 2; i++) {
        SW_PUSH(r->scratch, r->vertex[edge.site[i]].edges, number);
        r->vertex[edge.site[i]].degree++;
    }
    return number;
}

static void eliminate(reducer *r, int site)
{
    vertex *own = &r->vertex[site];
    int *live = SW_NEW(r->arena, int, own->degree), first = r->pending.count;
    sw_fold fold = {site, 0, live, SW_NONE};
    for (int i = 0; i < own->edges.count; i++) {
        int other = sw_edge_other(&r->reduced->edges.at[own->edges.at[i]], site);
        if (r->vertex[other].is_gone)
            continue;
        live[fold.edge_count++] = own->edges.at[i];
        r->vertex[other].degree--;
        SW_PUSH(r->scratch, r->pending, other);
    }
    if (fold.edge_count == 2)
        fold.onto = join(r, r->pending.at[first], r->pending.at[first + 1]);
    own->is_gone = true;
    r->reduced->hubs += sw_fold_is_hub(&fold);
    SW_PUSH(r->arena, r->reduced->folds, fold);
}

static void fold_pending(reducer *r, bool spares_main)
{
    for (int i = 0; i < r->pending.count; i++) {
        int site = r->pending.at[i];
        if (!r->vertex[site].is_gone && r->vertex[site].degree <= 2 &&
            !(spares_main && sw_site_is_main(&r->reduced->sgraph->sites.at[site])))
            eliminate(r, site);
    }
    r->pending.count = 0;
}

static void fold_all(reducer *r, bool spares_main)
{
    for (int site = 0; site < r->reduced->sgraph->sites.count; site++)
        SW_PUSH(r->scratch, r->pending, site);
    fold_pending(r, spares_main);
}

typedef struct {
    int site, degree;
} candidate;

static int by_falling_degree(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    return a->degree != b->degree ? b->degree - a->degree : a->site - b->site;
}

static void set_hubs_aside(reducer *r)
{
    int sites = r->reduced->sgraph->sites.count, count = 0;
    candidate *left = SW_NEW(r->scratch, candidate, sites - r->reduced->folds.count);
    for (int site = 0; site < sites; site++)
        if (!r->vertex[site].is_gone)
            left[count++] = (candidate){site, r->vertex[site].degree};
    qsort(left, (size_t)count, sizeof *left, by_falling_degree);
    for (int i = 0; i < count; i++)
        if (!r->vertex[left[i].site].is_gone) {
            eliminate(r, left[i].site);
            fold_pending(r, false);
        }
}

sw_reduced sw_reduced_make(sw_arena *arena, const sw_strategy_graph *sgraph)
{
    sw_arena *scratch = sw_arena_child(arena);
    sw_reduced reduced = {sgraph, .edge_of = SW_NEW(arena, int, sgraph->links.count)};
    reducer r = {
        arena, scratch, &reduced, SW_NEW(scratch, vertex, sgraph->sites.count), {.arena = scratch}};
    for (int i = 0; i < sgraph->links.count; i++)
        reduced.edge_of[i] = join(&r, sgraph->links.at[i].from, sgraph->links.at[i].to);
    fold_all(&r, true);
    reduced.followers = reduced.folds.count;
    reduced.reduced_edges = reduced.edges.count;
    fold_all(&r, false);
    set_hubs_aside(&r);
    sw_arena_free(scratch);
    return reduced;
}
