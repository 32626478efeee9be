#include "ops/family.h"

#include <stdarg.h>
#include <stdio.h>

static const sw_op *const families[] = {
    sw_map_rows,     sw_view_rows,       sw_piece_rows,     sw_contract_rows,
    sw_reduce_rows,  sw_gather_rows,     sw_scatter_rows,   sw_window_rows,
    sw_softmax_rows, sw_norm_rows,       sw_attention_rows, sw_expert_rows,
    sw_scan_rows,    sw_short_conv_rows, sw_order_rows,     sw_source_rows};

const sw_op *sw_op_at(int index)
{
    for (int i = 0; i < SW_COUNT(families); i++)
        for (const sw_op *op = families[i]; op->name; op++)
            if (index-- == 0)
                return op;
    return NULL;
}

sw_node *sw_build_fail(sw_builder *b, const char *format, ...)
{
    if (!sw_build_ok(b))
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(b->err->message, sizeof b->err->message, format, arguments);
    va_end(arguments);
    b->status = SW_EINPUT;
    return NULL;
}

const char *sw_build_shape_text(const sw_builder *b, const sw_shape *shape)
{
    return sw_shape_text(b->graph->arena, shape);
}

sw_node *sw_build_leaf(sw_builder *b, sw_node_kind kind, sw_dtype dtype, const sw_shape *shape)
{
    if (!sw_build_ok(b))
        return NULL;
    if (!sw_shape_valid(shape))
        return sw_build_fail(b, "the shape %s is negative or too large",
                             sw_build_shape_text(b, shape));
    sw_node *node = sw_graph_add(b->graph, kind, dtype, shape);
    node->name = b->name ? b->name : "";
    node->module = b->module ? b->module : "";
    return node;
}

sw_node *sw_build_constant(sw_builder *b, sw_dtype dtype, const sw_shape *shape,
                           const double *values)
{
    sw_node *node = sw_build_leaf(b, SW_CONSTANT, dtype, shape);
    if (node)
        node->data.numbers =
            sw_copy(b->graph->arena, values, (size_t)sw_shape_elements(shape), sizeof *values);
    return node;
}

sw_node *sw_build_fill(sw_builder *b, sw_dtype dtype, const sw_shape *shape, double value)
{
    sw_node *node = sw_build_leaf(b, SW_CONSTANT, dtype, shape);
    if (node)
        node->data = (sw_data){sw_copy(b->graph->arena, &value, 1, sizeof value), .uniform = true};
    return node;
}

sw_node *sw_build_scalar(sw_builder *b, sw_dtype dtype, double value)
{
    return sw_build_fill(b, dtype, &(sw_shape){0}, value);
}

sw_node *sw_build_finish(sw_builder *b, const sw_draft *draft)
{
    if (!sw_build_ok(b))
        return NULL;
    if (draft->rule.overflowed)
        return sw_build_fail(b, "%s loops over more than %d axes", draft->op->name,
                             SW_MAX_RANK - 1);
    sw_dtype dtype = draft->dtype ? draft->dtype : draft->input[0]->dtype;
    bool empty = sw_shape_valid(&draft->shape) && !sw_shape_elements(&draft->shape);
    for (int i = 0; i < draft->input_count; i++)
        empty |= !sw_shape_elements(&draft->input[i]->shape);
    if (empty)
        return sw_build_fill(b, dtype, &draft->shape, *sw_combiners[draft->op->combiner].identity);
    sw_node *node = sw_build_leaf(b, SW_OPERATOR, dtype, &draft->shape);
    if (!node)
        return NULL;
    node->op = draft->op;
    node->input_count = draft->input_count;
    for (int i = 0; i < draft->input_count; i++)
        node->input[i] = draft->input[i];
    node->rule = draft->rule;
    node->attributes = draft->attributes;
    return node;
}

bool sw_draft_broadcast(sw_builder *b, sw_draft *draft, int own)
{
    sw_shape *shape = &draft->shape;
    shape->rank = 0;
    for (int i = 0; i < draft->input_count; i++)
        while (shape->rank < draft->input[i]->shape.rank - own)
            shape->dim[shape->rank++] = 1;
    for (int i = 0; i < draft->input_count; i++) {
        const sw_shape *input = &draft->input[i]->shape;
        for (int d = 0; d < input->rank - own; d++) {
            int64_t *size = &shape->dim[d + shape->rank - (input->rank - own)];
            if (*size != 1 && input->dim[d] != 1 && *size != input->dim[d])
                return sw_build_fail(b, "the shape %s of '%s' does not broadcast with %s of '%s'",
                                     sw_build_shape_text(b, input), draft->input[i]->name,
                                     sw_build_shape_text(b, &draft->input[0]->shape),
                                     draft->input[0]->name);
            *size = *size == 1 ? input->dim[d] : *size;
        }
    }
    return true;
}

unsigned sw_draft_users(const sw_draft *draft, int rank, int axis)
{
    unsigned users = 0;
    for (int i = 0; i < draft->input_count; i++) {
        const sw_shape *shape = &draft->input[i]->shape;
        int own = axis - (rank - shape->rank);
        if (own >= 0 && shape->dim[own] != 1)
            users |= SW_OPERAND(i);
    }
    return users;
}

void sw_rule_keep(sw_rule *rule, const sw_shape *shape, int first, int end, unsigned operands)
{
    for (int d = first; d < end; d++)
        sw_rule_add(rule, shape->dim[d], SW_KEPT, 0, operands);
}

bool sw_draft_normalise(sw_builder *b, sw_draft *draft, unsigned axes)
{
    if (!sw_build_ok(b) || !sw_draft_broadcast(b, draft, 0))
        return false;
    const sw_shape *shape = &draft->shape;
    if (!sw_shape_equal(shape, &draft->input[0]->shape))
        return sw_build_fail(b, "the gain or bias does not fit the input's shape %s",
                             sw_build_shape_text(b, &draft->input[0]->shape));
    for (int d = 0; d < shape->rank; d++) {
        bool reduced = axes >> d & 1;
        sw_rule_add(&draft->rule, shape->dim[d], reduced ? SW_REDUCED : SW_KEPT, reduced,
                    sw_draft_users(draft, shape->rank, d) | SW_OUT | (reduced ? 0 : SW_STATS));
    }
    draft->attributes.axes = axes;
    return true;
}
