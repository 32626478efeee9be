/* microbatch.h - the graph of one micro-batch: the batch's factor, split over time.
 *
 * The batch is the first dimension of the inputs, and is followed through the rules, so this works
 * where an export has baked the batch's size in. Each micro-batch gives its part of the outputs,
 * and a term of the loss and of every parameter's gradient.
 *
 * The loss may be any linear function of sums over the samples. Where it scales one by a scalar of
 * the whole batch's inputs, as a mean over counted labels does, that scalar becomes a tally.
 */
#ifndef SW_PASSES_MICROBATCH_H
#define SW_PASSES_MICROBATCH_H

#include "graph/graph.h"
#include "layout/shard.h"

/* The samples in a training step; 1 if the model has no input with a first dimension. */
int64_t sw_graph_batch(const sw_graph *graph);

/* The graph of one of `count` micro-batches. Fails, naming the node, if samples depend on each
 * other. The result borrows the graph, and is the graph itself if `count` is 1. */
sw_status sw_graph_microbatch(const sw_graph **out, sw_arena *arena, const sw_graph *graph,
                              int count, sw_error *err);

static inline int sw_graph_microbatches(const sw_graph *graph)
{
    return graph->whole ? graph->microbatches : 1;
}

static inline const sw_node *sw_node_whole(const sw_node *node)
{
    return node->whole ? node->whole : node;
}

/* How the whole batch's node is split, as a layout with micro-batches in place of devices. */
static inline sw_layout sw_node_microbatch_layout(const sw_node *node)
{
    return (sw_layout){node->batch.axis.size > 0, .cut = {node->batch}};
}

/* A shard of one micro-batch's node, with the indices that its elements have in the whole node. */
sw_shard sw_shard_in_whole(sw_arena *arena, const sw_shard *shard, const sw_node *node,
                           int microbatch);

#endif
