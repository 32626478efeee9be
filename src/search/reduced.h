/* reduced.h - the graph that the quick searches solve in each round, by variable elimination.
 *
 * Main operators are those whose row has matrix or attention work, or looks rows up. Every other
 * site is a follower. One with at most two neighbours folds into the edge between them, which then
 * holds the cost of each pair of its ends' options, with the follower at its best. What is left is
 * the reduced graph: main operators, and the followers at which three or more paths meet.
 *
 * The reduced graph is folded in the same way, so that each pick allows for those still to come.
 * Where every site has three neighbours or more, the busiest is set aside as a hub, and its edges
 * become auxiliary: they are costed against the hub's pick, but join no neighbours to each other.
 *
 * 1. Without hubs, the picks have the least total.
 * 2. The work is linear in the graph, and cubic in a site's options.
 */
#ifndef SW_SEARCH_REDUCED_H
#define SW_SEARCH_REDUCED_H

#include "plan/strategy_graph.h"
#include "solver/problem/problem.h"

/* An edge's cost table has a row for each option of the lower-numbered site, which is first. */
typedef struct {
    int site[2];
} sw_edge;

typedef struct {
    int site, edge_count;
    const int *edge; /* to the neighbours that it still has */
    int onto;        /* the edge between them if they are two; or SW_NONE */
} sw_fold;

typedef struct {
    const sw_strategy_graph *sgraph;
    SW_VEC(sw_edge) edges;
    int *edge_of;          /* by link */
    SW_VEC(sw_fold) folds; /* one per site, in order of elimination */
    int followers;         /* the first folds; the sites of the rest are the reduced graph's */
    int reduced_edges;     /* later edges come from folding the reduced graph */
    int hubs;
} sw_reduced;

bool sw_site_is_main(const sw_site *site);
sw_reduced sw_reduced_make(sw_arena *arena, const sw_strategy_graph *sgraph);

static inline bool sw_fold_is_hub(const sw_fold *fold)
{
    return fold->edge_count > 2;
}

static inline int sw_edge_other(const sw_edge *edge, int site)
{
    return edge->site[edge->site[0] == site];
}

/* One round's cost tables. An entry counts as its cost plus its memory times the site's Lagrange
 * multiplier. */
typedef struct {
    int *options;               /* by site: how many */
    const double *multiplier;   /* by site; a link has its consumer's */
    const sw_totals **own;      /* by site, then option */
    const sw_totals **mismatch; /* by link, then the producer's option, then the consumer's */
} sw_round_tables;

/* The total cost of the picks, with the memory penalty. */
double sw_round_total(const sw_strategy_graph *sgraph, const sw_round_tables *tables,
                      const int *pick);

/* Picks an option for each site. `present` may be NULL; the result is no worse than it. */
int *sw_reduced_pick(sw_arena *arena, const sw_reduced *reduced, const sw_round_tables *tables,
                     const int *present);

#endif
