/* sequence.c - lists of tensors, as exporters write `split` and `unbind`. A list exists only on
 * import, so its length and the positions read from it must be known then. */
#include "import/onnx/compose.h"

#include <inttypes.h>

enum { MOST_PARTS = 1 << 16 };

/* The first input stands in for the list, which no row that is not here may read. */
static sw_node *give(sw_call *c, sw_nodes parts)
{
    c->result_parts = sw_copy(c->b->graph->arena, &parts, 1, sizeof parts);
    return c->input[0];
}

static sw_node *construct(sw_call *c)
{
    sw_nodes parts = {0};
    for (int i = 0; i < c->input_count; i++)
        SW_PUSH(c->b->graph->arena, parts, c->input[i]);
    return sw_call_types_agree(c, 0, c->input_count) ? give(c, parts) : NULL;
}

/* The second input lists the parts' sizes, or gives that of all but the last. */
static sw_node *split(sw_call *c)
{
    sw_node *x = c->input[0];
    const int axis = sw_call_axis(c, sw_call_int(c, "axis", 0), x->shape.rank);
    const sw_integers sizes = sw_call_integers(c, "split", 1);
    const bool is_list = sizes.given && c->input[1]->shape.rank;
    const bool drops_axis = !sizes.given && !sw_call_int(c, "keepdims", 1);
    const int64_t whole = x->shape.dim[axis], each = sizes.count ? sizes.at[0] : 1;
    if (sw_call_failed(c) || (!is_list && each < 1))
        return sw_build_fail(c->b, "its parts have the size %" PRId64, each);
    int64_t count = is_list ? sizes.count : whole / each + (whole % each != 0), start = 0;
    if (count > MOST_PARTS)
        return sw_call_unsupported(c, "lists of over %d tensors are not supported", MOST_PARTS);
    sw_nodes parts = {0};
    for (int i = 0; i < count; i++) {
        int64_t size = is_list ? sizes.at[i] : SW_MIN(each, whole - start);
        if (size < 0 || size > whole - start)
            break;
        SW_PUSH(c->b->graph->arena, parts,
                drops_axis ? sw_call_pick(c, x, axis, start)
                           : sw_build_slice(c->b, x, axis, start, size, 1));
        start += size;
    }
    if (parts.count < count || start != whole)
        return sw_build_fail(c->b, "its parts do not add up to %" PRId64 ", the size of axis %d",
                             whole, axis);
    return give(c, parts);
}

static sw_node *element(sw_call *c)
{
    const int count = c->parts->count;
    const int64_t position = sw_to_integer(sw_call_scalar(c, "position", 1, 0));
    if (position < -count || position >= count)
        return sw_build_fail(c->b, "position %" PRId64 " is out of range for %d tensors", position,
                             count);
    return c->parts->at[position < 0 ? position + count : position];
}

static sw_node *length(sw_call *c)
{
    return sw_build_scalar(c->b, SW_I64, c->parts->count);
}

static sw_node *join(sw_call *c)
{
    const bool stacks = sw_call_int(c, "new_axis", 0);
    if (!c->parts->count || !sw_call_attribute(c, "axis", SW_ATTRIBUTE_INT))
        return sw_build_fail(c->b, "it needs an axis, and at least one tensor");
    const int rank = c->parts->at[0]->shape.rank;
    const int axis = sw_call_axis(c, sw_call_int(c, "axis", 0), rank + stacks);
    return stacks ? sw_call_stack(c, c->parts, axis)
                  : sw_build_concat(c->b, c->parts->at, c->parts->count, axis);
}

const sw_onnx_row sw_onnx_sequence_rows[] = {
    {"ConcatFromSequence", join, 1, 1, "axis new_axis", .reads_list = true},
    {"SequenceAt", element, 2, 2, "", SW_OPERAND(1), .reads_list = true},
    {"SequenceConstruct", construct, 1, SW_ANY_COUNT},
    {"SequenceLength", length, 1, 1, .reads_list = true},
    {"SplitToSequence", split, 1, 2, "axis keepdims", SW_OPERAND(1)},
    {0},
};
