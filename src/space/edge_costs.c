#include "space/edge_costs.h"

#include <math.h>
#include <stddef.h>

#include "base/map.h"
#include "cost/work.h"
#include "graph/footprint.h"

/* A layout that some link's end has. Its `source` caches the time to reshard it to each
 * other. */
typedef struct {
    sw_sparsity sparsity;
    sw_layout layout;
} placement;

typedef struct {
    const placement *at;
    /* By block of targets: NULL until one of them is asked for, and then NaN until timed. A layout
     * meets few of the others, so whole rows would be mostly empty. */
    SW_VEC(sw_reshard_time *) times;
} source;

typedef struct {
    const sw_node *tensor; /* the first of the class */
    sw_map numbers;        /* of the placements */
    SW_VEC(source) sources;
} tensor_class;

struct sw_edge_costs {
    sw_arena *arena;
    const sw_strategy_graph *sgraph;
    const sw_cluster *cluster;
    sw_key key;
    sw_map numbers; /* of the classes */
    SW_VEC(tensor_class) classes;
    double timed;
};

sw_edge_costs *sw_edge_costs_make(sw_arena *arena, const sw_strategy_graph *sgraph,
                                  const sw_cluster *cluster)
{
    const sw_edge_costs costs = {arena, sgraph, cluster, {.arena = arena}, {.arena = arena}};
    return sw_copy(arena, &costs, 1, sizeof costs);
}

static int number_class(sw_edge_costs *costs, const sw_node *tensor)
{
    bool is_new;
    const double bytes = sw_value_bytes(tensor);
    sw_key_add_bytes(&costs->key, &bytes, sizeof bytes);
    sw_key_add(&costs->key, tensor->kind == SW_PARAMETER);
    sw_key_add_bytes(&costs->key, tensor->shape.dim,
                     (size_t)tensor->shape.rank * sizeof *tensor->shape.dim);
    const int number = sw_key_finish(&costs->key, &costs->numbers, &is_new);
    if (is_new)
        SW_PUSH(costs->arena, costs->classes, (tensor_class){tensor, {.arena = costs->arena}});
    return number;
}

static int number_placement(sw_arena *arena, tensor_class *class, const sw_layout *layout,
                            sw_sparsity sparsity)
{
    const placement own = {sparsity, *layout};
    bool is_new;
    const int number = sw_map_add(
        &class->numbers, &own, offsetof(placement, layout) + sw_layout_key_size(layout), &is_new);
    if (is_new)
        SW_PUSH(arena, class->sources, (source){sw_copy(arena, &own, 1, sizeof own)});
    return number;
}

sw_link_end sw_link_end_of(sw_edge_costs *costs, const sw_link *link, const sw_choice *choice,
                           bool is_source)
{
    const sw_port port = (is_source ? sw_link_source : sw_link_target)(costs->sgraph, link, choice);
    const int number = number_class(costs, link->tensor);
    tensor_class *class = &costs->classes.at[number];
    const int value = number_placement(costs->arena, class, &port.value, port.sparsity);
    return (sw_link_end){number,
                         value,
                         number_placement(costs->arena, class, &port.gradient, port.sparsity),
                         sw_shard_bytes(link->tensor, &port.value),
                         sw_shard_bytes(link->tensor, &port.gradient),
                         sw_add_seconds(costs->cluster, link->tensor, &port.gradient),
                         sw_link_cover(costs->cluster, costs->sgraph, link, is_source),
                         choice->recompute,
                         sw_link_waits(costs->sgraph, link),
                         choice->layout->is_wide,
                         choice->is_chunked,
                         choice->offload};
}

static inline sw_reshard_time *entry_for(sw_arena *arena, source *row, int target)
{
    enum { BLOCK = 8 };
    while (row->times.count <= target / BLOCK)
        SW_PUSH(arena, row->times, NULL);
    sw_reshard_time **block = &row->times.at[target / BLOCK];
    if (!*block) {
        *block = SW_NEW(arena, sw_reshard_time, BLOCK);
        for (int i = 0; i < BLOCK; i++)
            (*block)[i].blocking = NAN;
    }
    return &(*block)[target % BLOCK];
}

static inline sw_reshard_time resharding_time(sw_edge_costs *costs, const tensor_class *class,
                                              int from, int to)
{
    source *row = &class->sources.at[from];
    sw_reshard_time *time = entry_for(costs->arena, row, to);
    if (isnan(time->blocking)) {
        const placement *goal = class->sources.at[to].at;
        *time = sw_resharding_time(costs->cluster, costs->sgraph, class->tensor, &row->at->layout,
                                   &goal->layout, row->at->sparsity, goal->sparsity);
        costs->timed++;
    }
    return *time;
}

sw_totals sw_edge_costs_between(sw_edge_costs *costs, const sw_link *link, const sw_link_end *from,
                                const sw_link_end *to)
{
    const tensor_class *class = &costs->classes.at[from->tensor_class];
    const sw_load load = sw_edge_load(
        costs->cluster, costs->sgraph, link,
        &(sw_edge_cost){resharding_time(costs, class, from->value, to->value),
                        resharding_time(costs, class, to->gradient, from->gradient),
                        from->value_bytes, to->value_bytes, from->cover, to->cover,
                        from->add_seconds, from->recompute, to->recompute, to->waits, to->is_wide,
                        from->is_chunked, sw_link_offload(link, from->offload, to->offload),
                        from->gradient_bytes});
    return sw_load_totals(&load, costs->cluster, costs->sgraph);
}

double sw_edge_costs_timed(const sw_edge_costs *costs)
{
    return costs->timed;
}
