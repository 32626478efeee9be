/* Reshape, transpose and broadcast: one row, whose rule does the work. */
#include "ops/family.h"

static sw_status forward(sw_evaluation *eval)
{
    sw_loop loop = sw_evaluation_loop(eval, 0);
    for (int64_t i = 0; i < loop.count; i++)
        eval->value[SW_OUTPUT][loop.at[SW_OUTPUT][i]] = eval->value[0][loop.at[0][i]];
    return SW_OK;
}

static sw_status backward(sw_evaluation *eval)
{
    sw_loop loop = sw_evaluation_loop(eval, 0);
    for (int64_t i = 0; i < loop.count; i++)
        eval->gradient[0][loop.at[0][i]] += eval->gradient[SW_OUTPUT][loop.at[SW_OUTPUT][i]];
    return SW_OK;
}

static void lower(sw_lowering *l)
{
    if (l->phase == SW_FORWARD)
        SW_LET(l, "A", sw_value_ref(l, 0, SW_OUTPUT), sw_value_ref(l, 'A', 0));
    else
        SW_LET(l, "G", sw_gradient_ref(l, 0, 0), sw_gradient_ref(l, 'G', SW_OUTPUT));
}

const sw_op sw_view_rows[] = {
    {"view",
     {[SW_FORWARD] = forward, [SW_BACKWARD] = backward},
     .differentiable = SW_IN0,
     .linear = SW_IN0,
     .lower = lower,
     .is_view = true},
    {0},
};

sw_node *sw_build_copy(sw_builder *b, sw_node *x)
{
    if (!sw_build_ok(b))
        return NULL;
    sw_draft draft = {sw_view_rows, 1, {x}, .shape = x->shape};
    sw_rule_keep(&draft.rule, &x->shape, 0, x->shape.rank, SW_IN0 | SW_OUT);
    return sw_build_finish(b, &draft);
}

/* The axes from *from and *to on, up to where the two shapes next agree. */
static void next_block(sw_shape *old_block, sw_shape *new_block, const sw_shape *old_shape,
                       const sw_shape *new_shape, int *from, int *to)
{
    *old_block = *new_block = (sw_shape){0};
    do {
        if (*from < old_shape->rank && sw_shape_elements(old_block) <= sw_shape_elements(new_block))
            sw_shape_append(old_block, old_shape->dim[(*from)++]);
        else
            sw_shape_append(new_block, new_shape->dim[(*to)++]);
    } while (sw_shape_elements(old_block) != sw_shape_elements(new_block));
}

sw_node *sw_build_reshape(sw_builder *b, sw_node *x, const sw_shape *shape)
{
    if (!sw_build_ok(b))
        return NULL;
    if (!sw_shape_valid(shape) || sw_shape_elements(shape) != sw_shape_elements(&x->shape))
        return sw_build_fail(b, "'%s' of shape %s cannot be reshaped to %s", x->name,
                             sw_build_shape_text(b, &x->shape), sw_build_shape_text(b, shape));
    if (sw_shape_equal(shape, &x->shape))
        return x;
    sw_draft draft = {sw_view_rows, 1, {x}, .shape = *shape, .attributes.step = 1};
    for (int from = 0, to = 0; from < x->shape.rank && sw_shape_elements(shape);) {
        sw_shape old_block, new_block, common;
        next_block(&old_block, &new_block, &x->shape, shape, &from, &to);
        if (sw_shape_elements(&old_block) == 1)
            continue;
        if (sw_shape_unify(&common, &old_block, &new_block)) {
            sw_rule_keep(&draft.rule, &common, 0, common.rank, SW_IN0 | SW_OUT);
        } else { /* [2,3] to [3,2]: the block is copied whole, as a slice of everything */
            draft.op = sw_piece_rows;
            sw_rule_add(&draft.rule, sw_shape_elements(&old_block), SW_WHOLE, 1, SW_OUT);
            sw_rule_add(&draft.rule, sw_shape_elements(&old_block), SW_PIECES, 2, SW_IN0);
        }
    }
    return sw_build_finish(b, &draft);
}

sw_node *sw_build_transpose(sw_builder *b, sw_node *x, const int *order)
{
    if (!sw_build_ok(b))
        return NULL;
    sw_draft draft = {sw_view_rows, 1, {x}, .shape = x->shape};
    int factor[SW_MAX_RANK];
    unsigned seen = 0;
    for (int d = 0; d < x->shape.rank; d++)
        factor[d] = sw_rule_add(&draft.rule, x->shape.dim[d], SW_KEPT, 0, SW_IN0);
    for (int d = 0; d < x->shape.rank; d++) {
        if (order[d] < 0 || order[d] >= x->shape.rank || seen >> order[d] & 1)
            return sw_build_fail(b, "the order of axes is not a permutation of 0 to %d",
                                 x->shape.rank - 1);
        seen |= 1U << order[d];
        draft.shape.dim[d] = x->shape.dim[order[d]];
        sw_rule_use(&draft.rule, factor[order[d]], SW_OUT);
    }
    return sw_build_finish(b, &draft);
}

sw_node *sw_build_expand(sw_builder *b, sw_node *x, const sw_shape *shape)
{
    if (!sw_build_ok(b))
        return NULL;
    sw_node target = {.name = "the target", .shape = *shape};
    sw_draft draft = {sw_view_rows, 2, {x, &target}};
    if (!sw_draft_broadcast(b, &draft, 0))
        return NULL;
    if (sw_shape_equal(&draft.shape, &x->shape))
        return x;
    draft.input_count = 1;
    for (int d = 0; d < draft.shape.rank; d++)
        sw_rule_add(&draft.rule, draft.shape.dim[d], SW_KEPT, 0,
                    sw_draft_users(&draft, draft.shape.rank, d) | SW_OUT);
    return sw_build_finish(b, &draft);
}
