/* edge_costs.h - the cost of a link under each pair of choices at its ends, with one cache of
 * resharding times for all links. Tensors of one shape and width share their entries. */
#ifndef SW_SPACE_EDGE_COSTS_H
#define SW_SPACE_EDGE_COSTS_H

#include "cost/terms.h"

typedef struct sw_edge_costs sw_edge_costs;

/* The cluster is one stage. */
sw_edge_costs *sw_edge_costs_make(sw_arena *arena, const sw_strategy_graph *sgraph,
                                  const sw_cluster *cluster);

/* One end of a link under one choice: its layouts, numbered for the cache, and their sizes. */
typedef struct {
    int tensor_class, value, gradient; /* the cache's numbers for its tensor and its two layouts */
    double value_bytes, gradient_bytes;
    double add_seconds; /* of two such gradients */
    double cover;       /* as sw_link_cover gives it */
    sw_recompute recompute;
    unsigned waits; /* as sw_link_waits gives them */
    bool is_wide, is_chunked;
    sw_offload offload;
} sw_link_end;

sw_link_end sw_link_end_of(sw_edge_costs *costs, const sw_link *link, const sw_choice *choice,
                           bool is_source);

/* Equal to sw_link_totals of the two choices. */
sw_totals sw_edge_costs_between(sw_edge_costs *costs, const sw_link *link, const sw_link_end *from,
                                const sw_link_end *to);

/* How many reshardings have been timed: a measure of the work done. */
double sw_edge_costs_timed(const sw_edge_costs *costs);

#endif
