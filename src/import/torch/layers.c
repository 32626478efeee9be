/* layers.c - products, attention, norms and windows, each of which stays whole. */
#include <float.h>
#include <math.h>

#include "import/onnx/ops/heads.h"
#include "import/torch/aten.h"
#include "passes/pattern.h"

/* Under autocast, a layer's arguments are not yet in the type that it computes in. */
static sw_node *operand(sw_aten *a, int place)
{
    return sw_aten_operand(a, place, a->dtype);
}

static sw_node *operand_or(sw_aten *a, int place, double otherwise)
{
    return sw_aten_given(a, place) ? operand(a, place) : sw_build_scalar(a->b, a->dtype, otherwise);
}

static sw_node *matmul(sw_aten *a)
{
    sw_node *x = operand(a, 0), *y = operand(a, 1);
    return sw_build_matmul(a->b, x, y);
}

static sw_node *linear(sw_aten *a)
{
    sw_node *x = operand(a, 0), *weight = operand(a, 1);
    if (weight && weight->shape.rank == 2)
        weight = sw_call_swap(a->c, weight, 0, 1);
    x = sw_build_matmul(a->b, x, weight);
    return sw_aten_given(a, 2) ? SW_MAP(a->b, "add", x, operand(a, 2)) : x;
}

static sw_node *scaled(sw_aten *a, sw_node *x, double factor)
{
    return factor == 1 ? x : sw_call_with(a->c, "mul", x, factor);
}

static sw_node *add_product(sw_aten *a)
{
    sw_node *x = operand(a, 1), *y = operand(a, 2);
    const double beta = sw_aten_number(a, 3, 1);
    x = scaled(a, sw_build_matmul(a->b, x, y), sw_aten_number(a, 4, 1));
    return beta == 0 ? x : SW_MAP(a->b, "add", x, scaled(a, operand(a, 0), beta));
}

static sw_node *einsum(sw_aten *a)
{
    const sw_nodes given = sw_aten_tensors(a, 1);
    sw_nodes inputs = {0};
    sw_error cause;
    SW_EACH_NODE (input, given)
        SW_PUSH(a->c->scratch, inputs, sw_build_cast(a->b, input, a->dtype));
    if (sw_call_failed(a->c) || !inputs.count)
        return sw_build_fail(a->b, "it has no operands");
    sw_builder trial = {a->b->graph, &cause, a->b->name, a->b->module};
    sw_node *y = sw_build_einsum(&trial, sw_aten_text(a, 0), inputs.at, inputs.count);
    return y ? y : sw_call_unsupported(a->c, "%s", cause.message);
}

/* As [batch, heads, sequence, depth]. */
static sw_node *with_four_axes(sw_aten *a, sw_node *x)
{
    if (x && (x->shape.rank > 4 || x->shape.rank < 2))
        return sw_call_unsupported(a->c, "only two to four axes are supported");
    while (x && x->shape.rank < 4)
        x = sw_call_new_axis(a->c, x, 0);
    return x;
}

/* The value of every element, if a few steps from a fill show it; or else NaN. */
static double everywhere(const sw_node *x, int steps)
{
    if (x->kind != SW_OPERATOR || !x->input_count || !steps)
        return sw_constant_scalar(x);
    const double first = everywhere(x->input[0], steps - 1);
    if (isnan(first) || x->op->is_view)
        return first;
    if (sw_node_is(x, "where"))
        return everywhere(x->input[first != 0 ? 1 : 2], steps - 1);
    return sw_node_is(x, "nonzero") ? (double)(first != 0) : NAN;
}

/* Both kinds of attention begin with the same four tensors. */
static sw_attending read_attention(sw_aten *a, int scale, int is_causal, int dropout)
{
    enum { QUERY, KEY, VALUE, MASK };
    sw_attending heads = {.behind = -1, .ahead = sw_aten_flag(a, is_causal) ? 0 : -1};
    heads.query = with_four_axes(a, operand(a, QUERY));
    heads.key = with_four_axes(a, operand(a, KEY));
    heads.value = with_four_axes(a, operand(a, VALUE));
    sw_node *mask = sw_aten_optional(a, MASK);
    if (mask)
        heads.mask = mask->dtype == SW_BOOL
                         ? sw_call_keep(a->c, mask, sw_build_scalar(a->b, a->dtype, 0), -INFINITY)
                         : operand(a, MASK);
    if (heads.mask && everywhere(heads.mask, 8) == 0) /* as for text that has no padding */
        heads.mask = NULL;
    heads.scale = sw_aten_number(a, scale, 0);
    if (heads.scale == 0 && sw_aten_given(a, scale))
        sw_call_unsupported(a->c, "a scale of 0 is not supported");
    heads.dropout = sw_aten_number(a, dropout, 0);
    if (heads.dropout != 0)
        sw_aten_warn(a, "has dropout inside attention. PyTorch applies it, but `run` and `verify` "
                        "leave it out.");
    return heads;
}

static sw_node *attention(sw_aten *a)
{
    enum { DROPOUT = 4, IS_CAUSAL, SCALE };
    const sw_attending heads = read_attention(a, SCALE, IS_CAUSAL, DROPOUT);
    return sw_build_reshape(a->b, sw_heads_attend(a->c, &heads), &a->shape);
}

/* The operator of the Python package's _attention.py. */
static sw_node *own_attention(sw_aten *a)
{
    enum { SINKS = 4, SCALE, IS_CAUSAL, WINDOW, CHUNK, SOFT_CAP, DROPOUT };
    sw_attending heads = read_attention(a, SCALE, IS_CAUSAL, DROPOUT);
    heads.sinks = sw_aten_given(a, SINKS) ? operand(a, SINKS) : NULL;
    heads.behind = SW_MAX(sw_aten_integer(a, WINDOW, 0), 0) - 1;
    heads.chunk = sw_aten_integer(a, CHUNK, 0);
    heads.cap = sw_aten_number(a, SOFT_CAP, 0);
    return sw_heads_attend(a->c, &heads);
}

/* The operators of the Python package's _scans.py. The variant says that it is the delta rule. */
static sw_node *scan(sw_aten *a)
{
    const sw_scan_inputs inputs = {sw_aten_tensor(a, 0), sw_aten_tensor(a, 1), sw_aten_tensor(a, 2),
                                   sw_aten_tensor(a, 3), sw_aten_tensor(a, 4)};
    const int64_t chunk = sw_aten_integer(a, 5, 0);
    return (a->row->variant ? sw_build_delta_rule : sw_build_state_space)(a->b, &inputs, chunk);
}

static sw_node *short_conv(sw_aten *a)
{
    sw_node *x = operand(a, 0), *weight = operand(a, 1), *bias = operand_or(a, 2, 0);
    return sw_build_short_conv(a->b, x, weight, bias, sw_aten_integer(a, 3, 1));
}

/* The variant says that the logarithm is wanted. */
static sw_node *softmax(sw_aten *a)
{
    const unsigned axes = 1U << sw_aten_axis(a, 1, sw_aten_tensor(a, 0));
    return (a->row->variant ? sw_build_log_softmax : sw_build_softmax)(a->b, operand(a, 0), axes);
}

static unsigned normalised_axes(sw_aten *a)
{
    const int rank = sw_aten_tensor(a, 0)->shape.rank;
    return sw_axes_from(SW_MAX(rank - sw_aten_integers(a, 1).count, 0), rank);
}

static sw_node *layer_norm(sw_aten *a)
{
    sw_node *x = operand(a, 0), *gain = operand_or(a, 2, 1), *bias = operand_or(a, 3, 0);
    return sw_build_layer_norm(a->b, x, gain, bias, normalised_axes(a), sw_aten_number(a, 4, 0));
}

static sw_node *rms_norm(sw_aten *a)
{
    sw_node *x = operand(a, 0), *gain = operand_or(a, 2, 1);
    const double epsilon = sw_aten_number(a, 3, a->dtype == SW_F64 ? DBL_EPSILON : FLT_EPSILON);
    return sw_build_rms_norm(a->b, x, gain, normalised_axes(a), epsilon);
}

static sw_node *per_channel(sw_aten *a, int place, double otherwise)
{
    if (a->shape.rank < 2)
        return sw_build_fail(a->b, "its input has no channels");
    return sw_call_along(a->c, operand_or(a, place, otherwise), 1, a->shape.rank);
}

static const sw_running *running_statistics(sw_aten *a, int first, double rate)
{
    sw_running *running = SW_NEW(a->b->graph->arena, sw_running, 1);
    running->momentum = 1 - rate;
    for (int which = 0; which < SW_RUNNING_STATISTICS; which++) {
        sw_node *leaf = sw_aten_tensor(a, first + which);
        if (!leaf || leaf->kind != SW_CONSTANT)
            return NULL;
        running->leaf[which] = leaf;
        running->stored_as[which] = leaf->dtype;
        leaf->is_running = true;
    }
    return running;
}

static sw_node *batch_norm(sw_aten *a)
{
    enum { INPUT, GAIN, BIAS, MEAN, VARIANCE, USES_BATCH, MOMENTUM, EPSILON };
    sw_node *x = operand(a, INPUT), *gain = per_channel(a, GAIN, 1),
            *bias = per_channel(a, BIAS, 0);
    const double epsilon = sw_aten_number(a, EPSILON, 0);
    /* The variant is the axes that a batch's statistics leave apart. */
    const unsigned axes = sw_axes_from(0, a->shape.rank) & ~(unsigned)a->row->variant;
    if (sw_aten_flag(a, USES_BATCH)) {
        sw_node *y = sw_build_layer_norm(a->b, x, gain, bias, axes, epsilon);
        if (y && y->op && sw_aten_given(a, MEAN) && !(a->row->variant & 1))
            y->running = running_statistics(a, MEAN, sw_aten_number(a, MOMENTUM, 0));
        return y;
    }
    sw_node *mean = per_channel(a, MEAN, 0), *variance = per_channel(a, VARIANCE, 1);
    return SW_MAP(a->b, "batch_norm", x, gain, bias, mean,
                  sw_call_with(a->c, "add", variance, epsilon));
}

static sw_node *per_member(sw_aten *a, int place, double otherwise, int64_t groups)
{
    sw_node *x = operand_or(a, place, otherwise);
    return sw_aten_given(a, place) ? SW_RESHAPE(a->c, x, groups, a->shape.dim[1] / groups, 1) : x;
}

static sw_node *group_norm(sw_aten *a)
{
    const sw_shape *shape = &a->shape;
    const int64_t groups = sw_aten_integer(a, 1, 1);
    if (shape->rank < 2 || groups < 1)
        return sw_build_fail(a->b, "its input has no groups of channels");
    sw_node *x = SW_RESHAPE(a->c, operand(a, 0), shape->dim[0], groups, shape->dim[1] / groups,
                            sw_shape_span(shape, 2, shape->rank));
    sw_node *gain = per_member(a, 2, 1, groups), *bias = per_member(a, 3, 0, groups);
    x = sw_build_layer_norm(a->b, x, gain, bias, sw_axes_from(2, 4), sw_aten_number(a, 4, 0));
    return sw_build_reshape(a->b, x, shape);
}

/* A setting for each spatial axis. One number stands for all, and none for `otherwise`. */
static void read_spatial(int64_t *out, sw_aten *a, int place, const int64_t *otherwise)
{
    const sw_integers given = sw_aten_integers(a, place);
    for (int d = 0; d < SW_MAX_SPATIAL; d++)
        out[d] = given.count ? given.at[SW_MIN(d, given.count - 1)] : otherwise ? otherwise[d] : 1;
}

static sw_window read_window(sw_aten *a, int kernel, int stride, int padding, int dilation)
{
    sw_window window = {.groups = 1};
    read_spatial(window.kernel, a, kernel, NULL);
    read_spatial(window.stride, a, stride, window.kernel);
    read_spatial(window.before, a, padding, window.extra);
    read_spatial(window.after, a, padding, window.extra);
    read_spatial(window.dilation, a, dilation, NULL);
    return window;
}

/* A window's input may lack the batch axis. */
static sw_node *batched(sw_aten *a, int spatial_axes)
{
    sw_node *x = operand(a, 0);
    return x && x->shape.rank == spatial_axes + 1 ? sw_call_new_axis(a->c, x, 0) : x;
}

static sw_node *unbatched(sw_aten *a, sw_node *y)
{
    return y && y->shape.rank > a->shape.rank ? sw_call_pick(a->c, y, 0, 0) : y;
}

/* The variant is the place of the groups. Only the general form has the two arguments before. */
static sw_node *convolution(sw_aten *a)
{
    enum { INPUT, WEIGHT, BIAS, STRIDE, PADDING, DILATION, TRANSPOSED, EXTRA };
    const int spatial_axes = sw_aten_tensor(a, WEIGHT)->shape.rank - 2;
    const bool is_transposed = a->row->variant > EXTRA && sw_aten_flag(a, TRANSPOSED);
    sw_node *x = batched(a, spatial_axes), *weight = operand(a, WEIGHT);
    sw_window window = read_window(a, SW_NO_INPUT, STRIDE, PADDING, DILATION);
    window.groups = sw_aten_integer(a, a->row->variant, 1);
    if (is_transposed)
        read_spatial(window.extra, a, EXTRA, window.extra);
    sw_node *y =
        (is_transposed ? sw_build_conv_transposed : sw_build_conv)(a->b, x, weight, &window);
    if (y && sw_aten_given(a, BIAS))
        y = SW_MAP(a->b, "add", y, sw_call_along(a->c, operand(a, BIAS), 1, y->shape.rank));
    return unbatched(a, y);
}

/* In a pool's row, the variant is the number of spatial axes. */
static sw_node *max_pool(sw_aten *a)
{
    sw_window window = read_window(a, 1, 2, 3, 4);
    window.rounds_up = sw_aten_flag(a, 5);
    return unbatched(a, sw_build_max_pool(a->b, batched(a, a->row->variant), &window));
}

static sw_node *average_pool(sw_aten *a)
{
    sw_window window = read_window(a, 1, 2, 3, SW_NO_INPUT);
    window.rounds_up = sw_aten_flag(a, 4);
    window.counts_padding = sw_aten_flag(a, 5);
    if (sw_aten_given(a, 6))
        return sw_call_unsupported(a->c, "divisor_override is not supported");
    return unbatched(a, sw_build_average_pool(a->b, batched(a, a->row->variant), &window));
}

const sw_aten_row sw_aten_layer_rows[] = {
    {"matmul mm bmm mv dot", matmul},
    {"linear", linear},
    {"addmm baddbmm", add_product},
    {"einsum", einsum},
    {"scaled_dot_product_attention", attention},
    {"shardwright::attention", own_attention},
    {"shardwright::state_space", scan},
    {"shardwright::delta_rule", scan, .variant = 1},
    {"shardwright::short_conv", short_conv},
    {"softmax.int _softmax", softmax},
    {"log_softmax.int _log_softmax", softmax, .variant = 1},
    {"layer_norm native_layer_norm", layer_norm},
    {"rms_norm", rms_norm},
    {"batch_norm native_batch_norm _native_batch_norm_legit", batch_norm, .variant = 1 << 1},
    {"instance_norm", batch_norm, .variant = 1 << 0 | 1 << 1},
    {"group_norm", group_norm},
    {"conv1d conv2d conv3d", convolution, .variant = 6},
    {"convolution", convolution, .variant = 8},
    {"max_pool1d", max_pool, .variant = 1},
    {"max_pool2d max_pool2d_with_indices", max_pool, .variant = 2},
    {"max_pool3d max_pool3d_with_indices", max_pool, .variant = 3},
    {"avg_pool1d", average_pool, .variant = 1},
    {"avg_pool2d", average_pool, .variant = 2},
    {"avg_pool3d", average_pool, .variant = 3},
    {0},
};
