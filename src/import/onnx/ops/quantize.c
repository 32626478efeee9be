/* quantize.c - linear quantisation, and the products of quantised tensors, summed in int32. */
#include "import/onnx/compose.h"

#include <math.h>

#include "import/onnx/codes.h"

enum { DATA, SCALE, ZERO_POINT };
enum {
    LEFT,
    LEFT_SCALE,
    LEFT_ZERO,
    RIGHT,
    RIGHT_SCALE,
    RIGHT_ZERO,
    RESULT_SCALE,
    RESULT_ZERO,
    BIAS
};

/* A scale or zero point, for the whole tensor, each index of an axis, or each block along it. */
static sw_node *spread(sw_call *c, int input, sw_dtype dtype)
{
    const sw_shape *shape = &c->input[DATA]->shape;
    int64_t block = sw_call_int(c, "block_size", 0);
    sw_node *x = c->input[input] ? sw_call_decoded(c, input, dtype) : NULL;
    if (!x || sw_shape_elements(&x->shape) == 1)
        return x ? sw_call_reshape(c, x, NULL, 0) : NULL;
    int axis = sw_call_axis(c, sw_call_int(c, "axis", 1), shape->rank);
    if (sw_call_failed(c))
        return NULL;
    if (block <= 0)
        return SW_INPUT_OF_SHAPE(c, input, shape->dim[axis])
                   ? sw_call_along(c, x, axis, shape->rank)
                   : NULL;
    sw_shape blocks = *shape;
    blocks.dim[axis] = (shape->dim[axis] - 1) / block + 1;
    if (!sw_call_shaped(c, input, blocks.dim, blocks.rank))
        return NULL;
    sw_node *positions = sw_call_positions(c, shape->dim[axis], 0, 1);
    return sw_build_gather(c->b, x, sw_call_with(c, "div_trunc", positions, (double)block), axis);
}

/* Rounds, shifts and saturates. `zero` has the type of `scaled`, or is absent. */
static sw_node *within_levels(sw_call *c, sw_node *scaled, sw_node *zero, double least,
                              double levels)
{
    sw_node *shifted = sw_call_add_any(c, SW_MAP(c->b, "round", scaled), zero);
    return sw_call_clip(c, shifted, least, least + levels - 1);
}

static sw_node *to_levels(sw_call *c, sw_node *scaled, sw_node *zero, sw_dtype dtype)
{
    if (sw_dtype_is_float(dtype) || dtype == SW_BOOL || sw_dtype_bytes(dtype) > 2)
        return sw_call_unsupported(c, "quantising to %s is not supported", sw_dtype_name(dtype));
    double levels = ldexp(1, 8 * sw_dtype_bytes(dtype));
    double least = dtype == SW_I8 || dtype == SW_I16 ? -levels / 2 : 0;
    return sw_build_cast(c->b, within_levels(c, scaled, zero, least, levels), dtype);
}

static sw_node *to_codes(sw_call *c, sw_node *scaled, sw_node *zero, const sw_code *code)
{
    if (code->form > SW_SIGNED)
        return sw_call_encode(c, sw_call_add_any(c, scaled, zero), code);
    double levels = 1 << code->bits, least = code->form == SW_SIGNED ? -levels / 2 : 0;
    return sw_call_encode(c, within_levels(c, scaled, zero, least, levels), code);
}

/* The nearest number of a 16-bit type, as float32. A cast would not do, since a fused kernel keeps
 * its intermediate values wide. It does no harm if the logarithm errs beside a power of two. */
static sw_node *nearest(sw_call *c, sw_node *x, sw_dtype dtype)
{
    if (dtype != SW_F16 && dtype != SW_BF16)
        return x;
    const int fraction_bits = dtype == SW_F16 ? 10 : 7, bias = dtype == SW_F16 ? 15 : 127;
    x = sw_build_cast(c->b, x, SW_F64);
    sw_node *size = sw_call_clip(c, SW_MAP(c->b, "abs", x), ldexp(1, 1 - bias), ldexp(1, bias));
    sw_node *exponent =
        SW_MAP(c->b, "floor", sw_call_with(c, "div", SW_MAP(c->b, "log", size), M_LN2));
    sw_node *unit = sw_call_onto(c, "pow", 2, sw_call_with(c, "sub", exponent, fraction_bits));
    sw_node *y = SW_MAP(c->b, "mul", SW_MAP(c->b, "round", SW_MAP(c->b, "div", x, unit)), unit);
    sw_node *overflows = sw_call_with(c, "greater_equal", SW_MAP(c->b, "abs", y), ldexp(2, bias));
    return sw_build_cast(
        c->b, SW_MAP(c->b, "where", overflows, sw_call_with(c, "mul", y, INFINITY), y), SW_F32);
}

/* In float32, as ONNX Runtime divides, unless the node names another precision. */
static sw_node *over_scale(sw_call *c)
{
    if (c->pass_set < 2 && sw_call_attribute(c, "precision", SW_ATTRIBUTE_INT))
        return sw_call_unsupported(c, "attribute 'precision' is not supported");
    const sw_dtype precision = sw_call_dtype(c, "precision", SW_F32);
    if (!sw_dtype_is_float(precision))
        return sw_build_fail(c->b, "its precision, %s, is not a float type",
                             sw_dtype_name(precision));
    const sw_dtype wide = sw_dtype_precise(precision);
    sw_node *x = nearest(c, sw_call_decoded(c, DATA, wide), precision);
    sw_node *scale = nearest(c, spread(c, SCALE, wide), precision);
    return nearest(c, SW_MAP(c->b, "div", x, scale), precision);
}

static sw_node *quantize(sw_call *c)
{
    const sw_node *typed = c->input[ZERO_POINT];
    const sw_code *code =
        typed ? c->code[ZERO_POINT] : sw_code_of(sw_call_int(c, "output_dtype", SW_U8));
    sw_node *scaled = over_scale(c);
    sw_node *zero = scaled ? spread(c, ZERO_POINT, scaled->dtype) : NULL;
    if (code)
        return to_codes(c, scaled, zero, code);
    return to_levels(c, scaled, zero,
                     typed ? typed->dtype : sw_call_dtype(c, "output_dtype", SW_U8));
}

static sw_node *dequantize(sw_call *c)
{
    sw_node *x = sw_call_decoded(c, DATA, SW_F32), *zero = spread(c, ZERO_POINT, SW_F32);
    x = zero ? SW_MAP(c->b, "sub", x, zero) : x;
    x = SW_MAP(c->b, "mul", x, spread(c, SCALE, SW_F32));
    return sw_build_cast(
        c->b, x,
        sw_call_dtype(c, "output_dtype", c->code[SCALE] ? SW_F32 : c->input[SCALE]->dtype));
}

/* The range takes in zero. A tensor of zeros gets a scale of 1. */
static sw_node *quantize_dynamically(sw_call *c)
{
    sw_node *x = c->input[DATA];
    unsigned all = sw_axes_from(0, x->shape.rank);
    sw_node *low = sw_call_with(c, "min", sw_build_reduce(c->b, SW_MINIMUM, x, all, false), 0);
    sw_node *high = sw_call_with(c, "max", sw_build_reduce(c->b, SW_MAXIMUM, x, all, false), 0);
    sw_node *step = sw_call_with(c, "div", SW_MAP(c->b, "sub", high, low), UINT8_MAX);
    sw_node *scale = c->output[SCALE] = sw_call_keep(c, SW_MAP(c->b, "nonzero", step), step, 1);
    c->output[ZERO_POINT] =
        to_levels(c, SW_MAP(c->b, "neg", SW_MAP(c->b, "div", low, scale)), NULL, SW_U8);
    sw_node *zero = sw_build_cast(c->b, c->output[ZERO_POINT], x->dtype);
    return to_levels(c, SW_MAP(c->b, "div", x, scale), zero, SW_U8);
}

/* An input as `dtype`. A vector is placed `back` axes from the end of what it broadcasts with. */
static sw_node *placed(sw_call *c, int input, sw_dtype dtype, int back)
{
    sw_node *x = sw_build_cast(c->b, c->input[input], dtype);
    if (!x || x->shape.rank != 1)
        return x;
    return x->shape.dim[0] == 1 ? sw_call_reshape(c, x, NULL, 0)
                                : sw_call_along(c, x, 0, SW_MAX(back, 1));
}

static sw_node *centred(sw_call *c, int input, int zero, int back)
{
    sw_node *x = sw_build_cast(c->b, c->input[input], SW_I32);
    sw_node *y = c->input[zero] ? SW_MAP(c->b, "sub", x, placed(c, zero, SW_I32, back)) : x;
    if (y && !sw_shape_equal(&x->shape, &y->shape))
        return sw_build_fail(c->b, "the zero point of '%s' does not fit it", c->node->input[input]);
    return y;
}

static sw_node *integer_matmul(sw_call *c)
{
    sw_node *left = centred(c, 0, 2, 2);
    return sw_build_matmul(c->b, left, centred(c, 1, 3, 1));
}

static sw_node *integer_conv(sw_call *c)
{
    sw_node *x = centred(c, 0, 2, 1);
    return sw_call_convolve(c, x, centred(c, 1, 3, c->input[1]->shape.rank));
}

static sw_node *requantize(sw_call *c, sw_node *sums, int left_back, int right_back)
{
    sw_node *left = placed(c, LEFT_SCALE, SW_F32, left_back);
    sw_node *scale = SW_MAP(c->b, "mul", left, placed(c, RIGHT_SCALE, SW_F32, right_back));
    scale = SW_MAP(c->b, "div", scale, placed(c, RESULT_SCALE, SW_F32, left_back));
    sw_node *scaled = SW_MAP(c->b, "mul", sw_build_cast(c->b, sums, SW_F32), scale);
    return to_levels(c, scaled, placed(c, RESULT_ZERO, SW_F32, left_back),
                     c->input[RESULT_ZERO]->dtype);
}

static sw_node *quantized_matmul(sw_call *c)
{
    sw_node *left = centred(c, LEFT, LEFT_ZERO, 2);
    return requantize(c, sw_build_matmul(c->b, left, centred(c, RIGHT, RIGHT_ZERO, 1)), 2, 1);
}

static sw_node *quantized_conv(sw_call *c)
{
    int rank = c->input[RIGHT]->shape.rank;
    sw_node *x = centred(c, LEFT, LEFT_ZERO, 1);
    sw_node *sums = sw_call_convolve(c, x, centred(c, RIGHT, RIGHT_ZERO, rank));
    if (c->input[BIAS])
        sums = SW_MAP(c->b, "add", sums, placed(c, BIAS, SW_I32, rank - 1));
    return requantize(c, sums, 1, rank - 1);
}

const sw_onnx_row sw_onnx_quantize_rows[] = {
    {"ConvInteger", integer_conv, 2, 4, SW_WINDOW_ATTRIBUTES "group"},
    {"DequantizeLinear", dequantize, 2, 3, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", quantize_dynamically, 1, 1},
    {"MatMulInteger", integer_matmul, 2, 4},
    {"QLinearConv", quantized_conv, 8, 9, SW_WINDOW_ATTRIBUTES "group"},
    {"QLinearMatMul", quantized_matmul, 8, 8},
    {"QuantizeLinear", quantize, 2, 3, "axis block_size output_dtype precision saturate"},
    {0},
};
