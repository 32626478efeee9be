/* Operators whose values depend on position alone. */
#include "base/random.h"
#include "ops/family.h"
#include "ops/special.h"

static sw_status iota_forward(sw_evaluation *eval)
{
    const sw_attributes *attributes = &eval->node->attributes;
    sw_loop loop = sw_evaluation_loop(eval, 0);
    for (int64_t i = 0; i < loop.count; i++)
        eval->value[SW_OUTPUT][loop.at[SW_OUTPUT][i]] =
            attributes->offset + attributes->scale * (double)loop.index[i];
    return SW_OK;
}

/* The attribute `start` is the seed. The first two inputs add up to the position. */
enum { ROW, COLUMN, STEP };

static sw_status uniform_forward(sw_evaluation *eval)
{
    sw_loop loop = sw_evaluation_loop(eval, 0);
    uint64_t seed = sw_scramble((uint64_t)eval->node->attributes.start);
    for (int64_t i = 0; i < loop.count; i++) {
        double position =
            eval->value[ROW][loop.at[ROW][i]] + eval->value[COLUMN][loop.at[COLUMN][i]];
        eval->value[SW_OUTPUT][loop.at[SW_OUTPUT][i]] = sw_random_unit(
            &(sw_random){seed + (uint64_t)sw_stream_position(position, *eval->value[STEP])});
    }
    return SW_OK;
}

static void lower_iota(sw_lowering *l)
{
    sw_factors all = sw_loop_factors(l, 1);
    sw_lower(l,
             (sw_statement){"K + L * sw_span_whole($, P)", .span = all,
                            .constant = {l->node->attributes.offset, l->node->attributes.scale},
                            .work = l->node->op->work},
             SW_REFS(sw_value_ref(l, 0, SW_OUTPUT), sw_index_ref('P', all)));
}

/* A constant holds half of the seed exactly. */
static void lower_uniform(sw_lowering *l)
{
    uint64_t seed = sw_scramble((uint64_t)l->node->attributes.start);
    sw_lower(l,
             (sw_statement){"sw_uniform(K, L, sw_stream_position(A + B, C))",
                            .constant = {(double)(seed >> 32), (double)(uint32_t)seed},
                            .work = l->node->op->work},
             SW_REFS(sw_value_ref(l, 0, SW_OUTPUT), sw_value_ref(l, 'A', ROW),
                     sw_value_ref(l, 'B', COLUMN), sw_value_ref(l, 'C', STEP)));
}

const sw_op sw_source_rows[] = {
    {"iota", {NULL, iota_forward}, .work = 2, .lower = lower_iota},
    {"uniform", {NULL, uniform_forward}, .work = 16, .lower = lower_uniform},
    {0},
};

sw_node *sw_build_iota(sw_builder *b, sw_dtype dtype, int64_t count, double start, double step)
{
    sw_draft draft = {&sw_source_rows[0], .dtype = dtype, .shape = {1, {count}},
                      .attributes = {.scale = step, .offset = start}};
    sw_rule_keep(&draft.rule, &draft.shape, 0, 1, SW_OUT);
    return sw_build_finish(b, &draft);
}

/* What the axes from `first` up to `end` add to a flat position. */
static sw_node *offsets(sw_builder *b, const sw_shape *shape, int first, int end)
{
    sw_node *sum = first < end ? NULL : sw_build_scalar(b, SW_I64, 0);
    for (int d = first; d < end; d++) {
        sw_shape along = {shape->rank - d};
        for (int later = 0; later < along.rank; later++)
            along.dim[later] = later ? 1 : shape->dim[d];
        double stride = (double)sw_shape_span(shape, d + 1, shape->rank);
        sw_node *own =
            sw_build_reshape(b, sw_build_iota(b, SW_I64, shape->dim[d], 0, stride), &along);
        sum = d == first ? own : SW_MAP(b, "add", sum, own);
    }
    return sum;
}

/* Positions come from a range for each axis, so that a micro-batch can have its own part. */
sw_node *sw_build_uniform(sw_builder *b, const sw_shape *shape, int64_t seed)
{
    if (!sw_shape_valid(shape))
        return sw_build_leaf(b, SW_CONSTANT, SW_F32, shape);
    const int last = SW_MAX(shape->rank - 1, 0);
    sw_draft draft = {&sw_source_rows[1], STEP + 1, .dtype = SW_F32, .shape = *shape,
                      .attributes.start = seed};
    draft.input[ROW] = offsets(b, shape, 0, last);
    draft.input[COLUMN] = offsets(b, shape, last, shape->rank);
    draft.input[STEP] = sw_build_constant(b, SW_I64, &(sw_shape){0}, &(double){0});
    if (!sw_build_ok(b))
        return NULL;
    draft.input[STEP]->data.counts_steps = true;
    for (int d = 0; d < shape->rank; d++)
        sw_rule_add(&draft.rule, shape->dim[d], SW_KEPT, 0,
                    sw_draft_users(&draft, shape->rank, d) | SW_OUT);
    return sw_build_finish(b, &draft);
}
