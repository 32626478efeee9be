#include "graph/ring.h"

#include "layout/shard.h"

static int only_factor(const sw_rule *rule, int loop)
{
    int found = SW_NO_FACTOR, count = 0;
    for (int f = 0; f < rule->count; f++)
        if (rule->factor[f].loop == loop) {
            found = f;
            count++;
        }
    return count == 1 ? found : SW_NO_FACTOR;
}

int sw_ring_rows(const sw_node *node)
{
    return only_factor(&node->rule, node->op->ring.rows);
}

int sw_ring_keys(const sw_node *node)
{
    return only_factor(&node->rule, node->op->ring.keys);
}

const char *sw_refuse_ring(const sw_node *node, const sw_layout *split)
{
    const sw_rule *rule = &node->rule;
    const unsigned circulated = node->op->ring.circulated;
    if (!circulated)
        return "only attention has a ring";
    /* Most steps would have no work to hide their transfer behind. */
    if (node->attributes.sliding_window || node->attributes.chunk)
        return "attention within a window, a chunk or a document has no ring";
    const int rows = sw_ring_rows(node), keys = sw_ring_keys(node);
    if (rows == SW_NO_FACTOR || keys == SW_NO_FACTOR ||
        rule->factor[rows].size != rule->factor[keys].size ||
        (sw_rule_users(rule, keys) & circulated) != circulated)
        return "a ring needs one sequence of queries, and as many keys";
    int cuts = 0;
    SW_EACH_CUT (cut, split) {
        if (cut->dim == rows && !sw_cut_is_even(cut))
            return "a ring must divide the sequence evenly";
        cuts += cut->dim == rows;
    }
    if (rule->count + cuts > SW_MAX_RANK) /* each cut gives a block's kernel one more loop */
        return "a ring cannot cut the sequence in so many places";
    return cuts ? NULL : "a ring must split the sequence";
}

sw_layout sw_ring_blocks(const sw_node *node, const sw_layout *split)
{
    const int rows = sw_ring_rows(node), keys = sw_ring_keys(node);
    int order[SW_MAX_RANK];
    for (int f = 0; f < node->rule.count; f++)
        order[f] = f == rows ? keys : f;
    return sw_layout_renumber(split, order);
}

sw_group sw_ring_group(const sw_node *node, const sw_layout *split)
{
    const int rows = sw_ring_rows(node);
    sw_group group = {0};
    SW_EACH_CUT (cut, split)
        if (cut->dim == rows)
            sw_group_add(&group, cut->axis);
    return group;
}

int sw_ring_origin(const sw_group *ring, int device, int step)
{
    const int size = sw_group_size(ring);
    int own = 0;
    while (sw_group_member(ring, device, own) != device)
        own++;
    return sw_group_member(ring, device, (own + size - step) % size);
}

int64_t sw_ring_shard_bytes(const sw_node *node, const sw_layout *split, int operand)
{
    const sw_node *tensor = operand == SW_OUTPUT ? node : node->input[operand];
    const sw_layout cuts =
        sw_ring_circulates(node, split, operand) ? sw_ring_blocks(node, split) : *split;
    const sw_layout layout =
        sw_rule_project(&node->rule, operand, &tensor->shape, &cuts, SW_NO_COMBINER);
    return sw_shard_elements(&layout, &tensor->shape) * sw_dtype_bytes(tensor->dtype);
}

static int64_t reserve(sw_ring_room *room, int64_t bytes)
{
    enum { ALIGNMENT = 8 };
    const int64_t start = room->bytes;
    room->bytes += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return start;
}

sw_ring_room sw_ring_room_of(const sw_node *node, const sw_layout *split, bool is_backward)
{
    const sw_group ring = sw_ring_group(node, split);
    const unsigned gradients = is_backward ? sw_node_gradient_writes(node) : 0;
    const int copies = SW_MIN(sw_group_size(&ring) - 1, 2), width = sw_dtype_bytes(node->dtype);
    sw_ring_room room = {0};
    for (int i = 0; i < node->input_count; i++) {
        const int64_t bytes = sw_ring_shard_bytes(node, split, i),
                      gradient = gradients & SW_OPERAND(i) ? bytes : 0;
        room.term[i] = reserve(&room, gradient);
        for (int copy = 0; copy < copies && sw_ring_circulates(node, split, i); copy++) {
            room.block[i][copy] = reserve(&room, bytes);
            room.sum[i][copy] = reserve(&room, gradient);
        }
    }
    if (!is_backward && width < sw_dtype_bytes(SW_F32))
        room.output = reserve(&room, sw_ring_shard_bytes(node, split, SW_OUTPUT) / width *
                                         sw_dtype_bytes(SW_F32));
    return room;
}
