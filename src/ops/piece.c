/* Slice, pad and concat: the output is made of pieces of the inputs.
 *
 * Loop 1 walks the output's axis, and loop 2 + i that of input i. What all offsets and sizes have
 * in common is a kept factor, so the thirds of a fused QKV can each be split by head.
 * Attributes: `start` and `step` within the joined inputs, and `offset`, the padding's value.
 */
#include "ops/family.h"

static void walk(sw_evaluation *eval, bool backward)
{
    const sw_attributes *attributes = &eval->node->attributes;
    sw_loop kept = sw_evaluation_loop(eval, 0), target = sw_evaluation_loop(eval, 1);
    int64_t first = 0;
    for (int i = 0; i < eval->node->input_count; i++) {
        sw_loop source = sw_evaluation_loop(eval, 2 + i);
        for (int64_t t = 0; t < target.count && (!backward || eval->gradient[i]); t++) {
            int64_t s = attributes->start + t * attributes->step - first;
            for (int64_t k = 0; k < kept.count && s >= 0 && s < source.count; k++) {
                int64_t to = kept.at[SW_OUTPUT][k] + target.at[SW_OUTPUT][t];
                int64_t from = kept.at[i][k] + source.at[i][s];
                if (backward)
                    eval->gradient[i][from] += eval->gradient[SW_OUTPUT][to];
                else
                    eval->value[SW_OUTPUT][to] = eval->value[i][from];
            }
        }
        first += source.count;
    }
}

static sw_status forward(sw_evaluation *eval)
{
    int64_t count = sw_evaluation_loop(eval, 0).count * sw_evaluation_loop(eval, 1).count;
    for (int64_t i = 0; i < count; i++)
        eval->value[SW_OUTPUT][i] = eval->node->attributes.offset;
    walk(eval, false);
    return SW_OK;
}

static sw_status backward(sw_evaluation *eval)
{
    walk(eval, true);
    return SW_OK;
}

enum { SLICE, PAD, CONCAT };

/* Each element comes from one input, and the others read as zero there. A gradient is gathered too,
 * by the inverse address, so that it fuses as any elementwise function does. */
static void lower(sw_lowering *l)
{
    const sw_attributes *attributes = &l->node->attributes;
    const int64_t sign = attributes->step < 0 ? -1 : 1;
    sw_factors target = sw_loop_factors(l, 1U << 1);
    sw_ref refs[1 + SW_MAX_INPUTS] = {sw_value_ref(l, 0, SW_OUTPUT)};
    int64_t start = attributes->start;
    for (int i = 0; i < l->node->input_count; i++) {
        sw_factors source = sw_loop_factors(l, 1U << (2 + i));
        sw_address from = {source, .is_total = l->node->op == &sw_piece_rows[SLICE],
                           .term = {{target, attributes->step}}, .offset = start};
        sw_address back = {target, .term = {{source, sign}}, .offset = -sign * start,
                           .divisor = sign * attributes->step};
        refs[1 + i] = sw_addressed(l, sw_value_ref(l, (char)('A' + i), i), from);
        refs[1 + i].absent = attributes->offset;
        if (l->wanted & SW_OPERAND(i))
            SW_LET(l, "G", sw_gradient_ref(l, 0, i),
                   sw_addressed(l, sw_gradient_ref(l, 'G', SW_OUTPUT), back));
        start -= sw_factors_size(l, source);
    }
    if (l->phase == SW_FORWARD)
        sw_lower(l,
                 (sw_statement){sw_format(l->arena, "%.*s", 4 * l->node->input_count - 3,
                                          "A + B + C + D + E + F + G + H")},
                 refs, 1 + l->node->input_count);
}

#define PIECES                                                                                     \
    .phase = {[SW_FORWARD] = forward, [SW_BACKWARD] = backward}, .differentiable = SW_INPUTS,      \
    .lower = lower

const sw_op sw_piece_rows[] = {
    [SLICE] = {"slice", PIECES, .linear = SW_IN0},
    [PAD] = {"pad", PIECES},
    [CONCAT] = {"concat", PIECES, .linear = SW_INPUTS},
    {0},
};

static sw_node *build(sw_builder *b, sw_draft *draft, int axis, int64_t size)
{
    sw_attributes *attributes = &draft->attributes;
    unsigned all = (SW_OPERAND(draft->input_count) - 1) | SW_OUT;
    int64_t common = attributes->step == 1 ? sw_gcd(size, imaxabs(attributes->start)) : 1;
    for (int i = 0; i < draft->input_count; i++)
        common = sw_gcd(common, draft->input[i]->shape.dim[axis]);
    common = SW_MAX(common, 1);
    attributes->start /= common;
    attributes->axes = INT64_C(1) << axis;
    draft->shape = draft->input[0]->shape;
    draft->shape.dim[axis] = size;
    sw_rule_keep(&draft->rule, &draft->shape, 0, axis, all);
    sw_rule_add(&draft->rule, size / common, SW_WHOLE, 1, SW_OUT);
    for (int i = 0; i < draft->input_count; i++)
        sw_rule_add(&draft->rule, draft->input[i]->shape.dim[axis] / common, SW_PIECES, 2 + i,
                    SW_OPERAND(i));
    sw_rule_add(&draft->rule, common, SW_KEPT, 0, all);
    sw_rule_keep(&draft->rule, &draft->shape, axis + 1, draft->shape.rank, all);
    return sw_build_finish(b, draft);
}

sw_node *sw_build_slice(sw_builder *b, sw_node *x, int axis, int64_t start, int64_t count,
                        int64_t step)
{
    if (!sw_build_ok(b))
        return NULL;
    int64_t size = x->shape.dim[axis], last;
    step = count > 1 ? step : 1;
    if (count < 0 ||
        (count && (start < 0 || start >= size || __builtin_mul_overflow(count - 1, step, &last) ||
                   last < -start || last >= size - start)))
        return sw_build_fail(b, "the slice runs past axis %d of %s", axis,
                             sw_build_shape_text(b, &x->shape));
    if (count == size && step == 1)
        return x;
    sw_draft draft = {
        &sw_piece_rows[SLICE], 1, {x}, .attributes = {.start = count ? start : 0, .step = step}};
    return build(b, &draft, axis, count);
}

sw_node *sw_build_pad(sw_builder *b, sw_node *x, int axis, int64_t before, int64_t after,
                      double value)
{
    if (!sw_build_ok(b))
        return NULL;
    if (before < 0 || after < 0 || before > SW_MAX_ELEMENTS || after > SW_MAX_ELEMENTS)
        return sw_build_fail(b, "the padding of axis %d is negative or too large", axis);
    if (!before && !after)
        return x;
    sw_shape padded = x->shape;
    padded.dim[axis] += before + after;
    if (!sw_shape_elements(&x->shape))
        return sw_build_fill(b, x->dtype, &padded, value);
    sw_draft draft = {
        &sw_piece_rows[PAD], 1, {x}, .attributes = {.offset = value, .start = -before, .step = 1}};
    return build(b, &draft, axis, padded.dim[axis]);
}

sw_node *sw_build_concat(sw_builder *b, sw_node *const *inputs, int count, int axis)
{
    if (!sw_build_ok(b))
        return NULL;
    if (count > SW_MAX_INPUTS) {
        sw_node *halves[] = {sw_build_concat(b, inputs, count / 2, axis), NULL};
        halves[1] = sw_build_concat(b, inputs + count / 2, count - count / 2, axis);
        return sw_build_concat(b, halves, 2, axis);
    }
    sw_draft draft = {&sw_piece_rows[CONCAT], .attributes.step = 1};
    int64_t size = 0;
    for (int i = 0; i < count; i++) {
        sw_shape others = inputs[i]->shape;
        others.dim[axis] = inputs[0]->shape.dim[axis];
        if (!sw_shape_equal(&others, &inputs[0]->shape))
            return sw_build_fail(b, "the shapes %s and %s differ outside axis %d",
                                 sw_build_shape_text(b, &inputs[0]->shape),
                                 sw_build_shape_text(b, &inputs[i]->shape), axis);
        size += inputs[i]->shape.dim[axis];
        if (inputs[i]->shape.dim[axis])
            draft.input[draft.input_count++] = inputs[i];
    }
    if (draft.input_count < 2)
        return draft.input_count ? draft.input[0] : inputs[0];
    return build(b, &draft, axis, size);
}
