/* norm.c - softmax and the normalisations. */
#include "import/onnx/compose.h"

#include <inttypes.h>

static double epsilon(sw_call *c)
{
    return sw_call_float(c, "epsilon", 1e-5F);
}

static unsigned trailing_axes(sw_call *c, int otherwise)
{
    int rank = c->input[0]->shape.rank;
    return sw_axes_from(sw_call_axis(c, sw_call_int(c, "axis", otherwise), rank), rank);
}

/* Before opset 13 the input counted as a matrix, whose rows began at the axis. */
static unsigned softmax_axes(sw_call *c)
{
    if (c->model->opset < 13)
        return trailing_axes(c, 1);
    return 1U << sw_call_axis(c, sw_call_int(c, "axis", -1), c->input[0]->shape.rank);
}

static sw_node *softmax(sw_call *c)
{
    unsigned axes = softmax_axes(c);
    return sw_call_failed(c) ? NULL : sw_build_softmax(c->b, c->input[0], axes);
}

static sw_node *log_softmax(sw_call *c)
{
    unsigned axes = softmax_axes(c);
    return sw_call_failed(c) ? NULL : sw_build_log_softmax(c->b, c->input[0], axes);
}

typedef struct {
    sw_node *mean, *variance;
} moments;

static moments measure(sw_call *c, sw_node *x, unsigned axes)
{
    sw_node *mean = sw_build_mean(c->b, x, axes, true), *centred = SW_MAP(c->b, "sub", x, mean);
    return (moments){mean, sw_build_mean(c->b, SW_MAP(c->b, "mul", centred, centred), axes, true)};
}

static sw_node *layer_norm(sw_call *c)
{
    sw_node *x = c->input[0];
    unsigned axes = trailing_axes(c, -1);
    if (sw_call_failed(c))
        return NULL;
    if (c->wanted[1] || c->wanted[2]) {
        moments of = measure(c, sw_build_cast(c->b, x, SW_F32), axes);
        sw_node *deviation = SW_MAP(c->b, "sqrt", sw_call_with(c, "add", of.variance, epsilon(c)));
        c->output[1] = of.mean;
        c->output[2] = SW_MAP(c->b, "reciprocal", deviation);
    }
    sw_node *bias = c->input[2] ? c->input[2] : sw_build_scalar(c->b, x->dtype, 0);
    return sw_build_layer_norm(c->b, x, c->input[1], bias, axes, epsilon(c));
}

static sw_node *rms_norm(sw_call *c)
{
    unsigned axes = trailing_axes(c, -1);
    if (sw_call_failed(c))
        return NULL;
    sw_node *normalised = sw_build_rms_norm(c->b, c->input[0], c->input[1], axes, epsilon(c));
    return sw_build_cast(c->b, normalised, c->input[1]->dtype);
}

static sw_node *per_channel(sw_call *c, int input)
{
    const sw_shape *shape = &c->input[0]->shape, *given = &c->input[input]->shape;
    if (sw_shape_elements(given) != shape->dim[1])
        return sw_build_fail(c->b, "'%s' has shape %s, but there are %" PRId64 " channels",
                             c->node->input[input], sw_shape_text(c->scratch, given),
                             shape->dim[1]);
    return sw_call_along(c, c->input[input], 1, shape->rank);
}

static sw_node *instance_norm(sw_call *c)
{
    if (!sw_call_has_rank(c, 0, 3, SW_MAX_RANK))
        return NULL;
    sw_node *x = c->input[0], *gain = per_channel(c, 1), *bias = per_channel(c, 2);
    return sw_build_layer_norm(c->b, x, gain, bias, sw_axes_from(2, x->shape.rank), epsilon(c));
}

/* Opset 18 has a gain and a bias for each group, and opset 21 for each channel. */
static sw_node *group_norm(sw_call *c)
{
    const sw_shape *shape = &c->input[0]->shape;
    int64_t groups = sw_call_int(c, "num_groups", 0);
    if (!sw_call_has_rank(c, 0, 2, SW_MAX_RANK))
        return NULL;
    if (groups < 1 || shape->dim[1] % groups)
        return sw_build_fail(c->b, "%" PRId64 " channels do not make %" PRId64 " groups",
                             shape->dim[1], groups);
    int64_t members = shape->dim[1] / groups;
    int64_t gains = sw_shape_elements(&c->input[1]->shape) == groups ? 1 : members;
    sw_node *x = SW_RESHAPE(c, c->input[0], shape->dim[0], groups, members,
                            sw_shape_span(shape, 2, shape->rank));
    sw_node *gain = SW_RESHAPE(c, c->input[1], groups, gains, 1);
    sw_node *bias = SW_RESHAPE(c, c->input[2], groups, gains, 1);
    x = sw_build_layer_norm(c->b, x, gain, bias, sw_axes_from(2, 4), epsilon(c));
    return sw_build_reshape(c->b, x, shape);
}

static sw_node *running_average(sw_call *c, sw_node *earlier, sw_node *latest)
{
    double momentum = sw_call_float(c, "momentum", 0.9F);
    sw_node *kept = sw_call_with(c, "mul", earlier, momentum);
    latest = sw_build_reshape(c->b, latest, &earlier->shape);
    return SW_MAP(c->b, "add", kept, sw_call_with(c, "mul", latest, 1 - momentum));
}

/* The constant that stores a running statistic; or NULL. A module that is called twice reads, the
 * second time, the running_average that the first call gave. */
static sw_node *stored_statistic(sw_node *given)
{
    sw_node *leaf = given;
    while (leaf->input_count && leaf->op->kind == SW_OP_ADD && leaf->input[0]->input_count)
        leaf = leaf->input[0]->input[0];
    const bool is_stored = leaf->kind == SW_CONSTANT && *leaf->tensor && !leaf->data.uniform;
    return is_stored && (leaf == given || leaf->is_running) ? leaf : NULL;
}

static const sw_running *running_statistics(sw_call *c)
{
    sw_running *running = SW_NEW(c->b->graph->arena, sw_running, 1);
    running->momentum = sw_call_float(c, "momentum", 0.9F);
    for (int which = 0; which < SW_RUNNING_STATISTICS; which++) {
        sw_node *leaf = running->leaf[which] = stored_statistic(c->input[3 + which]);
        running->stored_as[which] = c->input[3 + which]->dtype;
        if (leaf)
            leaf->is_running = true;
    }
    return running;
}

static sw_node *batch_norm(sw_call *c)
{
    if (!sw_call_has_rank(c, 0, 2, SW_MAX_RANK))
        return NULL;
    if (!sw_call_int(c, "spatial", 1))
        return sw_call_unsupported(c, "spatial = 0 is not supported");
    sw_node *x = c->input[0], *gain = per_channel(c, 1), *bias = per_channel(c, 2);
    sw_node *mean = per_channel(c, 3), *variance = per_channel(c, 4);
    bool training =
        c->model->opset < 14 ? c->output_count > 1 : sw_call_int(c, "training_mode", 0) != 0;
    if (!training)
        return SW_MAP(c->b, "batch_norm", x, gain, bias, mean,
                      sw_call_with(c, "add", variance, epsilon(c)));
    unsigned axes = sw_axes_from(0, x->shape.rank) & ~(1U << 1);
    if (c->wanted[1] || c->wanted[2]) {
        moments of = measure(c, x, axes);
        c->output[1] = running_average(c, c->input[3], of.mean);
        c->output[2] = running_average(c, c->input[4], of.variance);
    }
    sw_node *y = sw_build_layer_norm(c->b, x, gain, bias, axes, epsilon(c));
    if (y && y->op)
        y->running = running_statistics(c);
    return y;
}

/* A vector of zeros stays so. */
static sw_node *unit_length(sw_call *c)
{
    sw_node *x = c->input[0];
    int64_t power = sw_call_int(c, "p", 2);
    unsigned axes = 1U << sw_call_axis(c, sw_call_int(c, "axis", -1), x->shape.rank);
    if (power != 1 && power != 2)
        return sw_build_fail(c->b, "p must be 1 or 2");
    sw_node *sum = sw_build_reduce(
        c->b, SW_SUM, power == 1 ? SW_MAP(c->b, "abs", x) : SW_MAP(c->b, "mul", x, x), axes, true);
    sum = sw_call_keep(c, SW_MAP(c->b, "nonzero", sum), sum, 1);
    return SW_MAP(c->b, "div", x, power == 1 ? sum : SW_MAP(c->b, "sqrt", sum));
}

static sw_node *standardise(sw_call *c)
{
    sw_node *x = c->input[0];
    sw_integers axes = sw_call_integers(c, "axes", SW_NO_INPUT),
                usual = {(int64_t[]){0, 2, 3}, 3, true};
    axes = axes.given ? axes : usual;
    axes.given = axes.count > 0;
    moments of = measure(c, x, sw_call_axis_set(c, axes, x->shape.rank));
    sw_node *deviation = sw_call_with(c, "add", SW_MAP(c->b, "sqrt", of.variance),
                                      sw_call_float(c, "epsilon", 1e-9F));
    return SW_MAP(c->b, "div", SW_MAP(c->b, "sub", x, of.mean), deviation);
}

const sw_onnx_row sw_onnx_norm_rows[] = {
    {"BatchNormalization", batch_norm, 5, 5, "epsilon momentum spatial training_mode",
     SW_OPERAND(3) | SW_OPERAND(4)},
    {"GroupNormalization", group_norm, 3, 3, "epsilon num_groups stash_type"},
    {"InstanceNormalization", instance_norm, 3, 3, "epsilon"},
    {"LayerNormalization", layer_norm, 2, 3, "axis epsilon stash_type"},
    {"LogSoftmax", log_softmax, 1, 1, "axis"},
    {"LpNormalization", unit_length, 1, 1, "axis p"},
    {"MeanVarianceNormalization", standardise, 1, 1, "axes epsilon"},
    {"RMSNormalization", rms_norm, 2, 2, "axis epsilon stash_type"},
    {"SimplifiedLayerNormalization", rms_norm, 2, 2, "axis epsilon stash_type"},
    {"Softmax", softmax, 1, 1, "axis"},
    {0},
};
