/* Scatters: inputs are the updates, the indices and, for the one that assigns, the base.
 *
 * One that combines is a row of reduce.c, whose loops these are, and the base is then combined by
 * an operator of its own, so that it counts once however the updates are split.
 */
#include "ops/reduce.h"

enum { UPDATES, INDICES, BASE };

/* Of several updates to one element the last wins, so a device must see them all. */
static sw_status assign(sw_evaluation *eval, bool backward)
{
    sw_loop kept = sw_evaluation_loop(eval, 0), updates = sw_evaluation_loop(eval, 1);
    sw_loop target = sw_evaluation_loop(eval, 2), parts = sw_evaluation_loop(eval, 3);
    int64_t *winner = SW_NEW(eval->scratch, int64_t, target.size);
    for (int64_t k = 0; k < kept.count; k++) {
        for (int64_t t = 0; t < target.count; t++)
            winner[target.index[t]] = -1;
        for (int64_t u = 0, address; u < updates.count; u++) {
            SW_TRY(sw_evaluation_address(
                &address, eval, eval->value[INDICES] + kept.at[INDICES][k] + updates.at[INDICES][u],
                parts.at[INDICES]));
            winner[address] = u;
        }
        for (int64_t t = 0; t < target.count; t++) {
            int64_t u = winner[target.index[t]],
                    to = kept.at[SW_OUTPUT][k] + target.at[SW_OUTPUT][t];
            int source = u < 0 ? BASE : UPDATES;
            int64_t from =
                kept.at[source][k] + (u < 0 ? target.at[BASE][t] : updates.at[UPDATES][u]);
            if (!backward)
                eval->value[SW_OUTPUT][to] = eval->value[source][from];
            else if (eval->gradient[source])
                eval->gradient[source][from] += eval->gradient[SW_OUTPUT][to];
        }
    }
    return SW_OK;
}

static sw_status forward(sw_evaluation *eval)
{
    return assign(eval, false);
}

static sw_status backward(sw_evaluation *eval)
{
    return assign(eval, true);
}

static void lower(sw_lowering *l)
{
    sw_factors updates = sw_loop_factors(l, 1U << 1), rows = sw_loop_factors(l, 1U << 2);
    sw_ref row = sw_lower_address(l, rows, sw_loop_factors(l, 1U << 3), true),
           update = sw_index_ref('U', updates);
    sw_ref winner = sw_temporary_ref(l, 'W', sw_loop_factors(l, 1) | rows, SW_I64),
           own_winner = sw_at_row(l, winner, rows);
    sw_ref seed = sw_gradient_ref(l, 'G', SW_OUTPUT);
    sw_lower(l, (sw_statement){"U", .combiner = SW_MAXIMUM}, SW_REFS(own_winner, update, row));
    own_winner.absent = -1;
    if (l->phase == SW_FORWARD)
        SW_LET(l, "W < 0 ? B : A", sw_value_ref(l, 0, SW_OUTPUT), winner,
               sw_value_ref(l, 'B', BASE),
               sw_addressed(l, sw_value_ref(l, 'A', UPDATES), (sw_address){updates, .by = 'W'}));
    if (l->wanted & SW_OPERAND(UPDATES))
        SW_LET(l, "W == U ? G : 0", sw_gradient_ref(l, 0, UPDATES), row, update, own_winner,
               sw_at_row(l, seed, rows));
    if (l->wanted & SW_OPERAND(BASE))
        SW_LET(l, "W < 0 ? G : 0", sw_gradient_ref(l, 0, BASE), winner, seed);
}

const sw_op sw_scatter_rows[] = {
    {"scatter",
     {[SW_FORWARD] = forward, [SW_BACKWARD] = backward},
     .differentiable = SW_IN0 | SW_IN2,
     .linear = SW_IN0 | SW_IN2,
     .reads = {SW_IN1, 0, SW_IN1},
     .kind = SW_OP_SCATTER,
     .lower = lower},
    {0},
};

typedef struct {
    sw_draft draft;
    sw_role updates;
    unsigned targets; /* the operands that have the base's shape */
} scatter;

static scatter start(sw_combiner combiner, sw_node *base, sw_node *indices, sw_node *updates)
{
    return (scatter){
        {combiner ? sw_scatter_row(combiner) : sw_scatter_rows,
         combiner ? 2 : 3,
         {updates, indices, base},
         base->dtype,
         base->shape,
         .attributes.scale = 1},
        combiner ? SW_REDUCED : SW_WHOLE,
        SW_OUT | (combiner ? SW_STATS : SW_IN2),
    };
}

static void add_target(scatter *s, int axis)
{
    sw_attributes *attributes = &s->draft.attributes;
    attributes->bound[attributes->rank++] = s->draft.shape.dim[axis];
    sw_rule_add(&s->draft.rule, s->draft.shape.dim[axis], SW_INDEXED, 2, s->targets);
}

static sw_node *finish(sw_builder *b, const scatter *s)
{
    static const char *const functions[] = {[SW_SUM] = "add", "mul", "min", "max"};
    sw_node *base = s->draft.input[BASE];
    if (!sw_shape_elements(&s->draft.input[UPDATES]->shape))
        return base;
    sw_node *scattered = sw_build_finish(b, &s->draft);
    sw_combiner combiner = s->draft.op->combiner;
    if (!combiner || (base->kind == SW_CONSTANT && base->data.uniform &&
                      *base->data.numbers == *sw_combiners[combiner].identity))
        return scattered;
    return SW_MAP(b, functions[combiner], base, scattered);
}

static sw_node *mismatch(sw_builder *b, const sw_node *base, const sw_node *indices,
                         const sw_node *updates)
{
    return sw_build_fail(b, "indices %s and updates %s do not fit a tensor of shape %s",
                         sw_build_shape_text(b, &indices->shape),
                         sw_build_shape_text(b, &updates->shape),
                         sw_build_shape_text(b, &base->shape));
}

sw_node *sw_build_scatter_elements(sw_builder *b, sw_combiner combiner, sw_node *base,
                                   sw_node *indices, sw_node *updates, int axis)
{
    if (!sw_build_ok(b))
        return NULL;
    if (indices->shape.rank != base->shape.rank ||
        !sw_shape_equal(&indices->shape, &updates->shape))
        return mismatch(b, base, indices, updates);
    scatter s = start(combiner, base, indices, updates);
    for (int d = 0; d < base->shape.rank; d++) {
        int64_t size = updates->shape.dim[d], untouched = base->shape.dim[d] - size;
        if (d == axis) {
            sw_rule_add(&s.draft.rule, size, s.updates, 1, SW_IN0 | SW_IN1);
            add_target(&s, d);
        } else if (untouched < 0) {
            return mismatch(b, base, indices, updates);
        } else if (untouched) {
            sw_node *parts[] = {sw_build_scatter_elements(b, combiner,
                                                          sw_build_slice(b, base, d, 0, size, 1),
                                                          indices, updates, axis),
                                NULL};
            parts[1] = sw_build_slice(b, base, d, size, untouched, 1);
            return sw_build_concat(b, parts, 2, d);
        } else {
            sw_rule_add(&s.draft.rule, size, SW_KEPT, 0, SW_IN0 | SW_IN1 | s.targets);
        }
    }
    return finish(b, &s);
}

sw_node *sw_build_scatter_nd(sw_builder *b, sw_combiner combiner, sw_node *base, sw_node *indices,
                             sw_node *updates)
{
    if (!sw_build_ok(b))
        return NULL;
    sw_shape expected = indices->shape;
    int64_t parts = expected.rank ? expected.dim[--expected.rank] : 0;
    bool fits = parts >= 1 && parts <= SW_MIN(base->shape.rank, SW_MAX_INPUTS);
    for (int64_t d = parts; fits && d < base->shape.rank; d++)
        fits = sw_shape_append(&expected, base->shape.dim[d]);
    if (!fits || !sw_shape_equal(&expected, &updates->shape))
        return mismatch(b, base, indices, updates);
    scatter s = start(combiner, base, indices, updates);
    for (int d = 0; d < indices->shape.rank - 1; d++)
        sw_rule_add(&s.draft.rule, indices->shape.dim[d], s.updates, 1, SW_IN0 | SW_IN1);
    sw_rule_add(&s.draft.rule, parts, SW_WHOLE, 3, SW_IN1);
    for (int d = 0; d < parts; d++)
        add_target(&s, d);
    sw_rule_keep(&s.draft.rule, &base->shape, (int)parts, base->shape.rank, SW_IN0 | s.targets);
    return finish(b, &s);
}
