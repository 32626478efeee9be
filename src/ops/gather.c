/* Gathers from a table. Loop 0 is the output, loop 1 the table's rows, and loop 2 the parts of one
 * index. A device that lacks a row gives zero, so splitting the rows makes a partial sum. */
#include "ops/family.h"

static sw_status walk(sw_evaluation *eval, bool backward)
{
    sw_loop kept = sw_evaluation_loop(eval, 0), rows = sw_evaluation_loop(eval, 1),
            parts = sw_evaluation_loop(eval, 2);
    const int64_t *held = sw_loop_steps(eval, &rows);
    for (int64_t k = 0, address; k < kept.count; k++) {
        SW_TRY(sw_evaluation_address(&address, eval, eval->value[1] + kept.at[1][k], parts.at[1]));
        if (held[address] < 0 || (backward && address + 1 == eval->node->attributes.padding))
            continue;
        int64_t from = kept.at[0][k] + rows.at[0][held[address]], to = kept.at[SW_OUTPUT][k];
        if (backward)
            eval->gradient[0][from] += eval->gradient[SW_OUTPUT][to];
        else
            eval->value[SW_OUTPUT][to] = eval->value[0][from];
    }
    return SW_OK;
}

static sw_status forward(sw_evaluation *eval)
{
    return walk(eval, false);
}

static sw_status backward(sw_evaluation *eval)
{
    return walk(eval, true);
}

static void lower(sw_lowering *l)
{
    sw_factors rows = sw_loop_factors(l, 1U << 1);
    sw_ref row = sw_lower_address(l, rows, sw_loop_factors(l, 1U << 2), true);
    const int64_t padding = l->node->attributes.padding;
    if (padding && l->phase != SW_FORWARD) {
        const sw_ref index = sw_value_ref(l, 'A', 1);
        const double size = (double)l->node->attributes.bound[0];
        row =
            sw_lower(l,
                     (sw_statement){"A == K || A == L ? -1 : R", .work = 1,
                                    .constant = {(double)padding - 1, (double)padding - 1 - size}},
                     SW_REFS(sw_temporary_ref(l, 'R', sw_access_factors(&index.access), SW_I64),
                             index, row));
    }
    if (l->phase == SW_FORWARD)
        SW_LET(l, "A", sw_value_ref(l, 0, SW_OUTPUT), row,
               sw_at_row(l, sw_value_ref(l, 'A', 0), rows));
    else
        SW_LET(l, "G", sw_at_row(l, sw_gradient_ref(l, 0, 0), rows), row,
               sw_gradient_ref(l, 'G', SW_OUTPUT));
}

const sw_op sw_gather_rows[] = {
    {"gather",
     {[SW_FORWARD] = forward, [SW_BACKWARD] = backward},
     SW_SUM,
     .differentiable = SW_IN0,
     .linear = SW_IN0,
     .reads = {SW_IN1},
     .kind = SW_OP_LOOKUP,
     .lower = lower},
    {0},
};

static void add_rows(sw_draft *draft, int axis)
{
    int64_t size = draft->input[0]->shape.dim[axis];
    draft->attributes.bound[draft->attributes.rank++] = size;
    sw_rule_add(&draft->rule, size, SW_INDEXED, 1, SW_IN0);
}

/* Axes from `first` up to `end` of `shape` come next in the output. */
static void carry(sw_draft *draft, const sw_shape *shape, int first, int end, unsigned inputs)
{
    sw_rule_keep(&draft->rule, shape, first, end, inputs | SW_OUT);
    for (int d = first; d < end; d++)
        draft->rule.overflowed |= !sw_shape_append(&draft->shape, shape->dim[d]);
}

static sw_node *mismatch(sw_builder *b, const sw_node *table, const sw_node *indices)
{
    return sw_build_fail(b, "indices %s do not fit a table of shape %s",
                         sw_build_shape_text(b, &indices->shape),
                         sw_build_shape_text(b, &table->shape));
}

sw_node *sw_build_gather(sw_builder *b, sw_node *table, sw_node *indices, int axis)
{
    if (!sw_build_ok(b))
        return NULL;
    sw_draft draft = {sw_gather_rows, 2, {table, indices}};
    carry(&draft, &table->shape, 0, axis, SW_IN0);
    carry(&draft, &indices->shape, 0, indices->shape.rank, SW_IN1);
    add_rows(&draft, axis);
    carry(&draft, &table->shape, axis + 1, table->shape.rank, SW_IN0);
    return sw_build_finish(b, &draft);
}

sw_node *sw_build_embedding(sw_builder *b, sw_node *table, sw_node *indices, int64_t padding)
{
    sw_node *rows = sw_build_gather(b, table, indices, 0);
    if (rows && rows->op == sw_gather_rows && padding >= 0 && padding < table->shape.dim[0])
        rows->attributes.padding = padding + 1;
    return rows;
}

sw_node *sw_build_gather_elements(sw_builder *b, sw_node *table, sw_node *indices, int axis)
{
    if (!sw_build_ok(b))
        return NULL;
    const sw_shape *shape = &indices->shape;
    if (shape->rank != table->shape.rank)
        return mismatch(b, table, indices);
    for (int d = 0; d < shape->rank; d++)
        if (d != axis)
            table = sw_build_slice(b, table, d, 0, shape->dim[d], 1);
    if (!table)
        return NULL;
    sw_draft draft = {sw_gather_rows, 2, {table, indices}};
    carry(&draft, shape, 0, axis, SW_IN0 | SW_IN1);
    carry(&draft, shape, axis, axis + 1, SW_IN1);
    add_rows(&draft, axis);
    carry(&draft, shape, axis + 1, shape->rank, SW_IN0 | SW_IN1);
    return sw_build_finish(b, &draft);
}

sw_node *sw_build_gather_nd(sw_builder *b, sw_node *table, sw_node *indices, int batch_axes)
{
    if (!sw_build_ok(b))
        return NULL;
    const sw_shape *shape = &indices->shape;
    int64_t parts = batch_axes >= 0 && shape->rank > batch_axes ? shape->dim[shape->rank - 1] : 0;
    if (parts < 1 || parts > SW_MIN(table->shape.rank - batch_axes, SW_MAX_INPUTS))
        return mismatch(b, table, indices);
    for (int d = 0; d < batch_axes; d++)
        if (shape->dim[d] != table->shape.dim[d])
            return mismatch(b, table, indices);
    sw_draft draft = {sw_gather_rows, 2, {table, indices}};
    carry(&draft, shape, 0, batch_axes, SW_IN0 | SW_IN1);
    carry(&draft, shape, batch_axes, shape->rank - 1, SW_IN1);
    sw_rule_add(&draft.rule, parts, SW_WHOLE, 2, SW_IN1);
    for (int i = 0; i < parts; i++)
        add_rows(&draft, batch_axes + i);
    carry(&draft, &table->shape, batch_axes + (int)parts, table->shape.rank, SW_IN0);
    return sw_build_finish(b, &draft);
}
