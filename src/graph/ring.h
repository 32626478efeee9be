/* ring.h - ring attention: a split of the queries under which the keys and values stay split too.
 *
 * 1. The split cuts the rows as any other does, and has `is_ring`. The devices along those cuts are
 *    the ring. The circulated operands have the same cuts on their keys, and each shard is a block.
 * 2. A pass has a step for each block, starting with the device's own. While it works on one, a
 *    device sends it to the next device, and receives another from the one before.
 * 3. The forward pass keeps each row's softmax statistics, which carry over from step to step, and
 *    which the backward pass reads.
 * 4. In the backward pass, a block's gradient follows one step behind the block, and each device
 *    adds its term. It comes home after the last step.
 */
#ifndef SW_GRAPH_RING_H
#define SW_GRAPH_RING_H

#include "graph/graph.h"

/* The factor of the rows, or of the keys; SW_NO_FACTOR unless there is exactly one. */
int sw_ring_rows(const sw_node *node);
int sw_ring_keys(const sw_node *node);

/* Why the split cannot be a ring; or NULL. */
const char *sw_refuse_ring(const sw_node *node, const sw_layout *split);

static inline bool sw_ring_circulates(const sw_node *node, const sw_layout *split, int operand)
{
    return split->is_ring && node->op->ring.circulated & SW_OPERAND(operand);
}

/* The split as the circulated operands have it: with the cuts of the rows on the keys. */
sw_layout sw_ring_blocks(const sw_node *node, const sw_layout *split);

sw_group sw_ring_group(const sw_node *node, const sw_layout *split);

/* The device whose block `device` works on at a step. Step 1 gives the device that it receives
 * from, and step -1 the one that it sends to. */
int sw_ring_origin(const sw_group *ring, int device, int step);

/* The bytes of the largest shard of an input or the output. */
int64_t sw_ring_shard_bytes(const sw_node *node, const sw_layout *split, int operand);

/* The memory that a pass works in, beside its operands, as offsets by input. */
typedef struct {
    int64_t block[SW_MAX_INPUTS][2]; /* the one in use, and the one arriving */
    int64_t sum[SW_MAX_INPUTS][2]; /* of a block's gradient: the one being made, and the one sent */
    int64_t term[SW_MAX_INPUTS];   /* of a gradient, before it is added */
    int64_t output;                /* in float32, if it is narrower */
    int64_t bytes;
} sw_ring_room;

sw_ring_room sw_ring_room_of(const sw_node *node, const sw_layout *split, bool is_backward);

#endif
