/* window.c - convolutions and pools. */
#include "import/onnx/compose.h"

#include <inttypes.h>

/* Keeps the arithmetic on windows far from overflow. */
enum { LARGEST_STEP = 1 << 24 };

typedef enum { PADS_GIVEN, PADS_NONE, PADS_SAME_UPPER, PADS_SAME_LOWER } padding;

static int spatial_rank(const sw_call *c)
{
    return c->input[0]->shape.rank - 2;
}

/* Leaves `out` alone if the attribute is absent. */
static bool read_sizes(sw_call *c, int64_t *out, const char *name, int count, int64_t least)
{
    sw_integers given = sw_call_integers(c, name, SW_NO_INPUT);
    if (!given.count || !sw_call_has_count(c, name, given.count, count))
        return false;
    for (int i = 0; i < count; i++) {
        if (given.at[i] < least || given.at[i] > LARGEST_STEP)
            sw_build_fail(c->b, "'%s' holds %" PRId64 ", which is out of range", name, given.at[i]);
        else
            out[i] = given.at[i];
    }
    return true;
}

static void read_kernel(sw_call *c, sw_window *window, const sw_node *weight)
{
    int rank = spatial_rank(c);
    bool given = read_sizes(c, window->kernel, "kernel_shape", rank, 1);
    if (!weight && !given)
        sw_build_fail(c->b, "it has no kernel_shape");
    for (int d = 0; weight && d < rank; d++) {
        int64_t size = weight->shape.dim[d + 2];
        if (weight->shape.rank != rank + 2 || size > LARGEST_STEP ||
            (given && window->kernel[d] != size))
            sw_build_fail(c->b, "its weight, %s, does not suit its kernel",
                          sw_shape_text(c->scratch, &weight->shape));
        window->kernel[d] = size;
    }
}

static bool read_window(sw_call *c, sw_window *window, padding *mode, const sw_node *weight)
{
    static const char *const modes[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    int rank = spatial_rank(c);
    int64_t pads[2 * SW_MAX_SPATIAL] = {0};
    if (rank > SW_MAX_SPATIAL)
        sw_call_unsupported(c, "windows of more than %d dimensions are not supported",
                            SW_MAX_SPATIAL);
    if (rank > SW_MAX_SPATIAL || !sw_call_has_rank(c, 0, 3, SW_MAX_RANK))
        return false;
    *window = (sw_window){.stride = {1, 1, 1}, .dilation = {1, 1, 1}};
    *mode = (padding)sw_call_choice(c, "auto_pad", modes);
    window->groups = sw_call_int(c, "group", 1);
    window->rounds_up = sw_call_int(c, "ceil_mode", 0) && *mode < PADS_SAME_UPPER;
    window->counts_padding = sw_call_int(c, "count_include_pad", 0);
    read_kernel(c, window, weight);
    read_sizes(c, window->stride, "strides", rank, 1);
    read_sizes(c, window->dilation, "dilations", rank, 1);
    read_sizes(c, window->extra, "output_padding", rank, 0);
    if (*mode == PADS_GIVEN)
        read_sizes(c, pads, "pads", 2 * rank, 0);
    for (int d = 0; d < rank; d++) {
        window->before[d] = pads[d];
        window->after[d] = pads[rank + d];
    }
    return !sw_call_failed(c);
}

static int64_t reach(const sw_window *window, int d)
{
    return (window->kernel[d] - 1) * window->dilation[d] + 1;
}

static void share_padding(sw_window *window, int d, int64_t total, padding mode)
{
    window->before[d] = mode == PADS_SAME_UPPER ? total / 2 : total - total / 2;
    window->after[d] = total - window->before[d];
}

static bool read_sliding_window(sw_call *c, sw_window *window, const sw_node *weight)
{
    padding mode;
    if (!read_window(c, window, &mode, weight))
        return false;
    for (int d = 0; d < spatial_rank(c) && mode >= PADS_SAME_UPPER; d++) {
        int64_t size = c->input[0]->shape.dim[d + 2];
        int64_t last_start = (size - 1) / window->stride[d] * window->stride[d];
        share_padding(window, d, SW_MAX(last_start + reach(window, d) - size, 0), mode);
    }
    return true;
}

static sw_node *add_bias(sw_call *c, sw_node *y)
{
    sw_node *bias = c->input[2];
    if (!y || !bias)
        return y;
    if (sw_shape_elements(&bias->shape) != y->shape.dim[1])
        return sw_build_fail(c->b, "its bias has shape %s, but there are %" PRId64 " channels",
                             sw_shape_text(c->scratch, &bias->shape), y->shape.dim[1]);
    return SW_MAP(c->b, "add", y, sw_call_along(c, bias, 1, y->shape.rank));
}

sw_node *sw_call_convolve(sw_call *c, sw_node *x, sw_node *weight)
{
    sw_window window;
    return read_sliding_window(c, &window, weight) ? sw_build_conv(c->b, x, weight, &window) : NULL;
}

static sw_node *conv(sw_call *c)
{
    return sw_call_types_agree(c, 0, 3) ? add_bias(c, sw_call_convolve(c, c->input[0], c->input[1]))
                                        : NULL;
}

/* One filter for each channel, over the input and the samples before it. */
static sw_node *causal_conv(sw_call *c)
{
    enum { PAST = 3 };
    static const char *const activations[] = {"none", "silu", "swish", NULL};
    sw_node *x = c->input[0], *weight = c->input[1];
    const int64_t *size = x->shape.dim, taps = weight->shape.dim[2];
    sw_window window = {
        .stride = {1}, .dilation = {sw_call_int(c, "dilation", 1)}, .groups = size[1]};
    if (!sw_call_has_rank(c, 0, 3, 3) || !SW_INPUT_OF_SHAPE(c, 1, size[1], 1, taps) ||
        !sw_call_types_agree(c, 0, 4))
        return NULL;
    if (taps < 1 || window.dilation[0] < 1 || SW_MAX(taps, window.dilation[0]) > LARGEST_STEP)
        return sw_build_fail(c->b, "its kernel or dilation is out of range");
    int64_t history = (taps - 1) * window.dilation[0];
    x = c->input[PAST]
            ? sw_build_concat(
                  c->b, (sw_node *[]){SW_INPUT_OF_SHAPE(c, PAST, size[0], size[1], history), x}, 2,
                  2)
            : sw_build_pad(c->b, x, 2, history, 0, 0);
    c->output[1] = sw_build_slice(c->b, x, 2, size[2], history, 1);
    sw_node *y = size[2] ? add_bias(c, sw_build_conv(c->b, x, weight, &window)) : c->input[0];
    return sw_call_choice(c, "activation", activations) ? SW_MAP(c->b, "silu", y) : y;
}

/* Where the size of the result is given or implied, the padding follows from it. */
static sw_node *conv_transposed(sw_call *c)
{
    sw_window window;
    padding mode;
    int64_t wanted[SW_MAX_SPATIAL] = {0};
    if (!sw_call_types_agree(c, 0, 3) || !read_window(c, &window, &mode, c->input[1]))
        return NULL;
    bool sized = read_sizes(c, wanted, "output_shape", spatial_rank(c), 1);
    for (int d = 0; d < spatial_rank(c) && (sized || mode >= PADS_SAME_UPPER); d++) {
        int64_t size = c->input[0]->shape.dim[d + 2], stride = window.stride[d];
        if (size > SW_MAX_ELEMENTS / stride)
            return sw_build_fail(c->b, "the result has too many elements");
        int64_t full = (size - 1) * stride + reach(&window, d) + window.extra[d];
        int64_t excess = full - (sized ? wanted[d] : size * stride);
        share_padding(&window, d, SW_MAX(excess, 0), mode);
        window.extra[d] -= SW_MIN(excess, 0);
    }
    return add_bias(c, sw_build_conv_transposed(c->b, c->input[0], c->input[1], &window));
}

/* For each result, the index along axis d that its window reads at each tap: [..., results, ...,
 * taps, ...] over twice the spatial rank. */
static sw_node *tap_positions(sw_call *c, const sw_window *window, int d, int64_t results)
{
    int rank = spatial_rank(c);
    sw_node *starts =
        sw_build_iota(c->b, SW_I64, results, (double)-window->before[d], (double)window->stride[d]);
    sw_node *taps = sw_build_iota(c->b, SW_I64, window->kernel[d], 0, (double)window->dilation[d]);
    starts = sw_call_along(c, starts, d, 2 * rank);
    return SW_MAP(c->b, "add", starts, sw_call_along(c, taps, rank + d, 2 * rank));
}

/* The first element of each window that equals its maximum, numbered through the whole input. */
static sw_node *winners(sw_call *c, const sw_window *window, sw_node *pooled)
{
    const sw_shape *shape = &c->input[0]->shape;
    int rank = spatial_rank(c);
    int64_t plane = sw_shape_span(shape, 2, shape->rank);
    sw_node *place = NULL;
    for (int d = 0; d < rank; d++) {
        /* A tap in the padding is sent to the window's nearest end that is not. */
        sw_node *at = tap_positions(c, window, d, pooled->shape.dim[2 + d]);
        double last = (double)shape->dim[2 + d] - 1, gap = (double)window->dilation[d];
        sw_node *lowest = sw_call_with(c, "mod", at, gap);
        sw_node *highest = sw_call_onto(
            c, "sub", last, sw_call_with(c, "mod", sw_call_onto(c, "sub", last, at), gap));
        at = sw_call_clip(c, SW_MAP(c->b, "clip", at, lowest, highest), 0, last);
        place = sw_call_add_any(c, at, sw_call_with(c, "mul", place, last + 1));
    }
    sw_node *x = SW_RESHAPE(c, c->input[0], shape->dim[0], shape->dim[1], plane), *largest = pooled;
    for (int d = 0; d < rank; d++)
        largest = sw_call_new_axis(c, largest, 2 + rank);
    sw_node *is_best = SW_MAP(c->b, "equal", sw_build_gather(c->b, x, place, 2), largest);
    place = sw_build_reduce(c->b, SW_MINIMUM, sw_call_keep(c, is_best, place, (double)plane - 1),
                            sw_axes_from(2 + rank, 2 + 2 * rank), false);
    sw_node *planes = sw_build_iota(c->b, SW_I64, shape->dim[0] * shape->dim[1], 0, (double)plane);
    return SW_MAP(c->b, "add", place,
                  sw_call_reshape(c, planes, (int64_t[]){shape->dim[0], shape->dim[1], 1, 1, 1},
                                  shape->rank));
}

static sw_node *max_pool(sw_call *c)
{
    sw_window window;
    sw_node *y = read_sliding_window(c, &window, NULL)
                     ? sw_build_max_pool(c->b, c->input[0], &window)
                     : NULL;
    if (y && c->wanted[1] && !sw_call_int(c, "storage_order", 0))
        c->output[1] = winners(c, &window, y);
    return y;
}

static sw_node *max_unpool(sw_call *c)
{
    sw_window window;
    padding mode;
    sw_node *x = c->input[0];
    if (!read_window(c, &window, &mode, NULL) || !sw_call_shaped(c, 1, x->shape.dim, x->shape.rank))
        return NULL;
    sw_shape shape = x->shape;
    for (int d = 0; d < spatial_rank(c); d++)
        shape.dim[2 + d] = (SW_MIN(shape.dim[2 + d], INT32_MAX) - 1) * window.stride[d] +
                           window.kernel[d] - window.before[d] - window.after[d];
    shape = sw_call_shape(c, shape.dim, shape.rank);
    sw_integers asked = sw_call_integers(c, "output_shape", 2);
    sw_shape given = asked.given ? sw_call_shape(c, asked.at, asked.count) : shape;
    if (!sw_shape_equal(&given, &shape))
        return sw_call_unsupported(
            c, "ONNX and ONNX Runtime number the elements of such an output_shape differently");
    int64_t count = sw_shape_elements(&x->shape);
    sw_node *zeros = sw_build_fill(c->b, x->dtype, &(sw_shape){1, {sw_shape_elements(&shape)}}, 0);
    sw_node *indices = SW_RESHAPE(c, c->input[1], count);
    return sw_build_reshape(
        c->b,
        sw_build_scatter_elements(c->b, SW_NO_COMBINER, zeros, indices, SW_RESHAPE(c, x, count), 0),
        &shape);
}

static sw_node *average_pool(sw_call *c)
{
    sw_window window;
    if (!read_sliding_window(c, &window, NULL))
        return NULL;
    for (int d = 0; d < spatial_rank(c); d++)
        if (window.rounds_up && window.counts_padding && window.dilation[d] > 1)
            return sw_call_unsupported(c, "ONNX and ONNX Runtime disagree on dilations with both "
                                          "ceil_mode and count_include_pad");
    return sw_build_average_pool(c->b, c->input[0], &window);
}

/* A sum is a mean over full windows, so the last ones are padded to be full. */
static sw_node *norm_pool(sw_call *c)
{
    sw_window window;
    double power = (double)sw_call_int(c, "p", 2), taps = 1;
    sw_node *x = sw_call_with(c, "pow", SW_MAP(c->b, "abs", c->input[0]), power);
    const sw_node *sized =
        read_sliding_window(c, &window, NULL) ? sw_build_max_pool(c->b, x, &window) : NULL;
    if (!sized)
        return NULL;
    for (int d = 0; d < spatial_rank(c); d++) {
        int64_t end = (sized->shape.dim[2 + d] - 1) * window.stride[d] + reach(&window, d);
        window.after[d] = SW_MAX(end - window.before[d] - x->shape.dim[2 + d], 0);
        taps *= (double)window.kernel[d];
    }
    window.rounds_up = false;
    window.counts_padding = true;
    x = sw_call_with(c, "mul", sw_build_average_pool(c->b, x, &window), taps);
    return sw_call_with(c, "pow", x, 1 / power);
}

/* The mean square of neighbouring channels is a pool, with the other axes as its channels. */
static sw_node *local_response_norm(sw_call *c)
{
    sw_node *x = sw_call_widen(c, c->input[0]);
    int64_t size = sw_call_int(c, "size", 0);
    if (size < 1 || size > LARGEST_STEP)
        return sw_build_fail(c->b, "its size, %" PRId64 ", is out of range", size);
    if (!x || !sw_call_has_rank(c, 0, 2, SW_MAX_RANK))
        return NULL;
    const int swap[] = {0, 2, 1};
    const sw_window window = {.kernel = {size},
                              .stride = {1},
                              .dilation = {1},
                              .before = {(size - 1) / 2},
                              .after = {size / 2},
                              .groups = 1,
                              .counts_padding = true};
    sw_node *y = SW_RESHAPE(c, SW_MAP(c->b, "mul", x, x), x->shape.dim[0], x->shape.dim[1],
                            sw_shape_span(&x->shape, 2, x->shape.rank));
    y = sw_build_average_pool(c->b, sw_build_transpose(c->b, y, swap), &window);
    y = sw_build_reshape(c->b, sw_build_transpose(c->b, y, swap), &x->shape);
    y = sw_call_with(c, "mul", y, sw_call_float(c, "alpha", 1e-4F));
    y = sw_call_with(c, "add", y, sw_call_float(c, "bias", 1));
    y = SW_MAP(c->b, "div", x, sw_call_with(c, "pow", y, sw_call_float(c, "beta", 0.75)));
    return sw_build_cast(c->b, y, c->input[0]->dtype);
}

#define WINDOW SW_WINDOW_ATTRIBUTES

const sw_onnx_row sw_onnx_window_rows[] = {
    {"AveragePool", average_pool, 1, 1, WINDOW "ceil_mode count_include_pad"},
    {"CausalConvWithState", causal_conv, 2, 4, "activation dilation"},
    {"Conv", conv, 2, 3, WINDOW "group"},
    {"ConvTranspose", conv_transposed, 2, 3, WINDOW "group output_padding output_shape"},
    {"LRN", local_response_norm, 1, 1, "alpha beta bias size"},
    {"LpPool", norm_pool, 1, 1, WINDOW "ceil_mode p"},
    {"MaxPool", max_pool, 1, 1, WINDOW "ceil_mode storage_order"},
    {"MaxUnpool", max_unpool, 2, 3, "kernel_shape pads strides", SW_OPERAND(2)},
    {0},
};
