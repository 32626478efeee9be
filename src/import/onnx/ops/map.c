/* map.c - elementwise operators. */
#include "import/onnx/compose.h"

#include <float.h>
#include <math.h>

#include "import/onnx/codes.h"

static sw_node *apply(sw_call *c)
{
    int count = c->row->least_inputs;
    return sw_call_types_agree(c, 0, count) ? sw_build_map(c->b, c->row->function, c->input, count)
                                            : NULL;
}

static sw_node *accumulate(sw_call *c)
{
    sw_node *result = sw_call_types_agree(c, 0, c->input_count) ? c->input[0] : NULL;
    for (int i = 1; i < c->input_count; i++)
        result = SW_MAP(c->b, c->row->function, result, c->input[i]);
    return result;
}

static sw_node *average(sw_call *c)
{
    return sw_call_with(c, "div", accumulate(c), c->input_count);
}

static sw_node *apply_to_pair(sw_call *c, const char *function)
{
    return sw_call_types_agree(c, 0, 2) ? sw_build_map(c->b, function, c->input, 2) : NULL;
}

static sw_node *divide(sw_call *c)
{
    return apply_to_pair(c, sw_dtype_is_float(c->input[0]->dtype) ? "div" : "div_trunc");
}

static sw_node *modulo(sw_call *c)
{
    return apply_to_pair(c, sw_call_int(c, "fmod", 0) ? "fmod" : "mod");
}

static sw_node *power(sw_call *c)
{
    return sw_build_map(c->b, "pow", c->input, 2);
}

static sw_node *where(sw_call *c)
{
    if (c->input[0]->dtype != SW_BOOL)
        return sw_build_fail(c->b, "its condition is %s, not bool",
                             sw_dtype_name(c->input[0]->dtype));
    return sw_call_types_agree(c, 1, 3) ? sw_build_map(c->b, "where", c->input, 3) : NULL;
}

/* A bound that is left out is the type's largest finite value, which clips infinities. Before opset
 * 11 it is float32's. */
static sw_node *clip_bound(sw_call *c, const char *name, int input, double sign)
{
    const sw_pb_attribute *bound = sw_call_attribute(c, name, SW_ATTRIBUTE_FLOAT);
    const sw_dtype dtype = c->input[0]->dtype;
    if (bound || c->input[input] || c->pass_set < 2 || !sw_dtype_is_float(dtype))
        return bound ? sw_build_scalar(c->b, dtype, bound->f) : c->input[input];
    const double largest = dtype == SW_F16                            ? 0x1.ffcp15
                           : dtype == SW_BF16                         ? 0x1.fep127
                           : dtype == SW_F64 && c->model->opset >= 11 ? DBL_MAX
                                                                      : FLT_MAX;
    return sw_build_scalar(c->b, dtype, sign * largest);
}

static sw_node *clip(sw_call *c)
{
    sw_node *x = c->input[0], *low = clip_bound(c, "min", 1, -1),
            *high = clip_bound(c, "max", 2, 1);
    if (!sw_call_types_agree(c, 0, 3))
        return NULL;
    if (low && high)
        return SW_MAP(c->b, "clip", x, low, high);
    return low ? SW_MAP(c->b, "max", x, low) : high ? SW_MAP(c->b, "min", x, high) : x;
}

static sw_node *leaky_relu(sw_call *c)
{
    return sw_call_with(c, "leaky_relu", c->input[0], sw_call_float(c, "alpha", 0.01F));
}

static sw_node *gelu(sw_call *c)
{
    static const char *const approximations[] = {"none", "tanh", NULL};
    bool approximate = sw_call_choice(c, "approximate", approximations);
    return SW_MAP(c->b, approximate ? "gelu_tanh" : "gelu", c->input[0]);
}

/* The exponential sees no positive value, so its gradient stays finite. */
static sw_node *exponential_unit(sw_call *c, double alpha)
{
    sw_node *x = c->input[0];
    sw_node *below =
        sw_call_with(c, "mul", SW_MAP(c->b, "expm1", sw_call_with(c, "min", x, 0)), alpha);
    return SW_MAP(c->b, "where", sw_call_with(c, "less", x, 0), below, x);
}

static sw_node *elu(sw_call *c)
{
    return exponential_unit(c, sw_call_float(c, "alpha", 1));
}

static sw_node *selu(sw_call *c)
{
    sw_node *unit = exponential_unit(c, sw_call_float(c, "alpha", 1.6732632F));
    return sw_call_with(c, "mul", unit, sw_call_float(c, "gamma", 1.050701F));
}

static sw_node *celu(sw_call *c)
{
    double alpha = sw_call_float(c, "alpha", 1);
    sw_node *x = c->input[0], *below = sw_call_with(c, "div", sw_call_with(c, "min", x, 0), alpha);
    below = sw_call_with(c, "mul", SW_MAP(c->b, "expm1", below), alpha);
    return SW_MAP(c->b, "where", sw_call_with(c, "less", x, 0), below, x);
}

static sw_node *thresholded_relu(sw_call *c)
{
    sw_node *x = c->input[0];
    return sw_call_keep(c, sw_call_with(c, "greater", x, sw_call_float(c, "alpha", 1)), x, 0);
}

static sw_node *shrink(sw_call *c)
{
    sw_dtype dtype = c->input[0]->dtype;
    sw_node *x = sw_build_cast(c->b, c->input[0], sw_dtype_is_float(dtype) ? dtype : SW_F64);
    sw_node *bias = sw_call_with(c, "mul", SW_MAP(c->b, "sign", x), sw_call_float(c, "bias", 0));
    sw_node *is_large =
        sw_call_with(c, "greater", SW_MAP(c->b, "abs", x), sw_call_float(c, "lambd", 0.5));
    return sw_build_cast(c->b, sw_call_keep(c, is_large, SW_MAP(c->b, "sub", x, bias), 0), dtype);
}

static sw_node *swish(sw_call *c)
{
    return sw_call_swish(c, c->input[0], sw_call_float(c, "alpha", 1));
}

static sw_node *gated_swish(sw_call *c)
{
    return sw_call_types_agree(c, 0, 2) ? SW_MAP(c->b, "mul", swish(c), c->input[1]) : NULL;
}

static sw_node *gated_gelu(sw_call *c)
{
    return sw_call_types_agree(c, 0, 2) ? SW_MAP(c->b, "mul", gelu(c), c->input[1]) : NULL;
}

static sw_node *shift(sw_call *c)
{
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    return apply_to_pair(c,
                         sw_call_choice(c, "direction", directions) ? "shift_right" : "shift_left");
}

static sw_node *invert_bits(sw_call *c)
{
    sw_node *x = c->input[0];
    if (x->dtype == SW_U8 || x->dtype == SW_U16 || x->dtype == SW_U32)
        return sw_call_onto(c, "sub", ldexp(1, 8 * sw_dtype_bytes(x->dtype)) - 1, x);
    return sw_call_with(c, "sub", SW_MAP(c->b, "neg", x), 1);
}

static sw_node *ramp(sw_call *c, double slope, double offset)
{
    sw_dtype dtype = c->input[0]->dtype;
    sw_node *line = sw_call_with(c, "add", sw_call_with(c, "mul", c->input[0], slope), offset);
    sw_node *zero = sw_build_scalar(c->b, dtype, 0);
    return SW_MAP(c->b, "clip", line, zero, sw_build_scalar(c->b, dtype, 1));
}

static sw_node *hard_sigmoid(sw_call *c)
{
    double slope = sw_call_float(c, "alpha", 0.2F);
    return ramp(c, slope, sw_call_float(c, "beta", 0.5));
}

static sw_node *hard_swish(sw_call *c)
{
    return SW_MAP(c->b, "mul", c->input[0], ramp(c, 1.0 / 6, 0.5));
}

static sw_node *softsign(sw_call *c)
{
    sw_node *x = c->input[0];
    return SW_MAP(c->b, "div", x, sw_call_with(c, "add", SW_MAP(c->b, "abs", x), 1));
}

static sw_node *mish(sw_call *c)
{
    sw_node *x = c->input[0];
    return SW_MAP(c->b, "mul", x, SW_MAP(c->b, "tanh", SW_MAP(c->b, "softplus", x)));
}

static sw_node *is_infinite(sw_call *c)
{
    bool negative = sw_call_int(c, "detect_negative", 1);
    bool positive = sw_call_int(c, "detect_positive", 1);
    if (negative && positive)
        return SW_MAP(c->b, "is_inf", c->input[0]);
    if (!negative && !positive)
        return sw_build_fill(c->b, SW_BOOL, &c->input[0]->shape, 0);
    return sw_call_with(c, "equal", c->input[0], positive ? INFINITY : -INFINITY);
}

static sw_node *cast_to_code(sw_call *c, const sw_code *code)
{
    return sw_call_encode(c, sw_call_decoded(c, 0, c->code[0] ? SW_F32 : c->input[0]->dtype), code);
}

static sw_node *cast(sw_call *c)
{
    const sw_code *code = sw_code_of(sw_call_int(c, "to", SW_NO_DTYPE));
    return code ? cast_to_code(c, code)
                : sw_call_decoded(c, 0, sw_call_dtype(c, "to", SW_NO_DTYPE));
}

static sw_node *cast_like(sw_call *c)
{
    return c->code[1] ? cast_to_code(c, c->code[1]) : sw_call_decoded(c, 0, c->input[1]->dtype);
}

static sw_node *identity(sw_call *c)
{
    return c->input[0];
}

const sw_onnx_row sw_onnx_map_rows[] = {
    {"Abs", apply, 1, 1, .function = "abs"},
    {"Acos", apply, 1, 1, .function = "acos"},
    {"Acosh", apply, 1, 1, .function = "acosh"},
    {"Add", apply, 2, 2, .function = "add"},
    {"And", apply, 2, 2, .function = "and"},
    {"Asin", apply, 1, 1, .function = "asin"},
    {"Asinh", apply, 1, 1, .function = "asinh"},
    {"Atan", apply, 1, 1, .function = "atan"},
    {"Atanh", apply, 1, 1, .function = "atanh"},
    {"BitShift", shift, 2, 2, "direction"},
    {"BitwiseAnd", apply, 2, 2, .function = "bitwise_and"},
    {"BitwiseNot", invert_bits, 1, 1},
    {"BitwiseOr", apply, 2, 2, .function = "bitwise_or"},
    {"BitwiseXor", apply, 2, 2, .function = "bitwise_xor"},
    {"Cast", cast, 1, 1, "to saturate round_mode"},
    {"CastLike", cast_like, 2, 2, "saturate round_mode", SW_OPERAND(1)},
    {"Ceil", apply, 1, 1, .function = "ceil"},
    {"Celu", celu, 1, 1, "alpha"},
    {"Clip", clip, 1, 3, "min max"},
    {"Cos", apply, 1, 1, .function = "cos"},
    {"Cosh", apply, 1, 1, .function = "cosh"},
    {"Div", divide, 2, 2},
    {"Elu", elu, 1, 1, "alpha"},
    {"Equal", apply, 2, 2, .function = "equal"},
    {"Erf", apply, 1, 1, .function = "erf"},
    {"Exp", apply, 1, 1, .function = "exp"},
    {"Expm1", apply, 1, 1, .function = "expm1"},
    {"Floor", apply, 1, 1, .function = "floor"},
    {"GeGLU", gated_gelu, 2, 2, "approximate"},
    {"Gelu", gelu, 1, 1, "approximate"},
    {"Greater", apply, 2, 2, .function = "greater"},
    {"GreaterOrEqual", apply, 2, 2, .function = "greater_equal"},
    {"HardSigmoid", hard_sigmoid, 1, 1, "alpha beta"},
    {"HardSwish", hard_swish, 1, 1},
    {"Identity", identity, 1, 1},
    {"IsInf", is_infinite, 1, 1, "detect_negative detect_positive"},
    {"IsNaN", apply, 1, 1, .function = "is_nan"},
    {"LeakyRelu", leaky_relu, 1, 1, "alpha"},
    {"Less", apply, 2, 2, .function = "less"},
    {"LessOrEqual", apply, 2, 2, .function = "less_equal"},
    {"Log", apply, 1, 1, .function = "log"},
    {"Log1p", apply, 1, 1, .function = "log1p"},
    {"Max", accumulate, 1, SW_ANY_COUNT, .function = "max"},
    {"Mean", average, 1, SW_ANY_COUNT, .function = "add"},
    {"Min", accumulate, 1, SW_ANY_COUNT, .function = "min"},
    {"Mish", mish, 1, 1},
    {"Mod", modulo, 2, 2, "fmod"},
    {"Mul", apply, 2, 2, .function = "mul"},
    {"Neg", apply, 1, 1, .function = "neg"},
    {"Not", apply, 1, 1, .function = "not"},
    {"Or", apply, 2, 2, .function = "or"},
    {"PRelu", apply, 2, 2, .function = "leaky_relu"},
    {"Pow", power, 2, 2},
    {"Reciprocal", apply, 1, 1, .function = "reciprocal"},
    {"Relu", apply, 1, 1, .function = "relu"},
    {"Round", apply, 1, 1, .function = "round"},
    {"Selu", selu, 1, 1, "alpha gamma"},
    {"Shrink", shrink, 1, 1, "bias lambd"},
    {"Sigmoid", apply, 1, 1, .function = "sigmoid"},
    {"Sign", apply, 1, 1, .function = "sign"},
    {"Sin", apply, 1, 1, .function = "sin"},
    {"Sinh", apply, 1, 1, .function = "sinh"},
    {"Softplus", apply, 1, 1, .function = "softplus"},
    {"Softsign", softsign, 1, 1},
    {"Sqrt", apply, 1, 1, .function = "sqrt"},
    {"Sub", apply, 2, 2, .function = "sub"},
    {"Sum", accumulate, 1, SW_ANY_COUNT, .function = "add"},
    {"SwiGLU", gated_swish, 2, 2, "alpha"},
    {"Swish", swish, 1, 1, "alpha"},
    {"Tan", apply, 1, 1, .function = "tan"},
    {"Tanh", apply, 1, 1, .function = "tanh"},
    {"ThresholdedRelu", thresholded_relu, 1, 1, "alpha"},
    {"Where", where, 3, 3},
    {"Xor", apply, 2, 2, .function = "xor"},
    {0},
};
