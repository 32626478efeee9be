/* maps.c - elementwise operators, and tensors that are made from numbers. */
#include <math.h>
#include <string.h>

#include "import/torch/aten.h"
#include "ops/catalog/use.h"
#include "passes/pattern.h"

enum { MOST_OPERANDS = 4 };

/* The text is an expression of catalog/use.h, in which A is the first argument. */
static sw_node *express(sw_aten *a, const char *text, sw_dtype dtype)
{
    sw_node *operands[MOST_OPERANDS] = {0};
    for (int i = 0; i < MOST_OPERANDS; i++)
        if (strchr(text, 'A' + i))
            operands[i] = sw_aten_operand(a, i, dtype);
    sw_use u = {a->b, a->c->scratch, .dtype = dtype};
    return sw_call_failed(a->c) ? NULL : sw_use_express(&u, text, operands);
}

/* After a bar comes the expression for booleans. */
static sw_node *map(sw_aten *a)
{
    const sw_strings forms = sw_split(a->c->scratch, a->row->text, '|');
    return express(a, forms.at[a->dtype == SW_BOOL ? forms.count - 1 : 0], a->dtype);
}

static bool is_all_ones(const sw_node *x)
{
    while (x->op && (x->op->is_view || sw_node_is(x, "cast")))
        x = x->input[0];
    return sw_constant_scalar(x) == 1;
}

/* A padding mask that the caller did not give is all ones, and costs nothing. */
static sw_node *multiply(sw_aten *a)
{
    if (sw_aten_is_tensor(a, 1) && is_all_ones(sw_aten_tensor(a, 1)) &&
        sw_shape_equal(&sw_aten_tensor(a, 0)->shape, &a->shape))
        return sw_aten_tensor(a, 0);
    return map(a);
}

/* PyTorch's promotion: a float beats an integer, and that a boolean; then a tensor with axes beats
 * a scalar; and then the wider type wins. */
static int precedence(const sw_node *x)
{
    const int category = sw_dtype_is_float(x->dtype) ? 2 : x->dtype != SW_BOOL;
    return (category * 2 + (x->shape.rank > 0)) * 16 + sw_dtype_bytes(x->dtype);
}

static sw_dtype compared_type(sw_aten *a)
{
    const sw_node *x = sw_aten_tensor(a, 0);
    if (!sw_aten_is_tensor(a, 1)) {
        const double number = sw_aten_number(a, 1, 0);
        const bool fits = sw_dtype_is_float(x->dtype) || sw_dtype_round(x->dtype, number) == number;
        return fits ? x->dtype : SW_F64;
    }
    const sw_node *y = sw_aten_tensor(a, 1);
    if (precedence(x) == precedence(y) && x->dtype != y->dtype)
        return SW_F64;
    return precedence(x) > precedence(y) ? x->dtype : y->dtype;
}

static sw_node *compare(sw_aten *a)
{
    return express(a, a->row->text, compared_type(a));
}

static sw_node *add(sw_aten *a)
{
    if (a->dtype == SW_BOOL)
        return express(a, "or(A, B)", SW_BOOL);
    const int scaled = a->row->variant ? 0 : 1;
    sw_node *terms[] = {sw_aten_operand(a, 0, a->dtype), sw_aten_operand(a, 1, a->dtype)};
    const double alpha = sw_aten_number(a, 2, 1);
    if (alpha != 1)
        terms[scaled] = sw_call_with(a->c, "mul", terms[scaled], alpha);
    return SW_MAP(a->b, a->row->text, terms[!scaled], terms[scaled]);
}

static sw_node *divide(sw_aten *a)
{
    const char *mode = sw_aten_text(a, 2);
    return express(a,
                   !strcmp(mode, "floor")   ? "div_floor(A, B)"
                   : !strcmp(mode, "trunc") ? "div_trunc(A, B)"
                                            : "div(A, B)",
                   a->dtype);
}

/* The variant is the place of the upper bound. At a bound, `clip` has PyTorch's gradient. */
static sw_node *clamp(sw_aten *a)
{
    const int last = a->row->variant;
    sw_node *x = sw_aten_operand(a, 0, a->dtype);
    sw_node *low = last != 1 && sw_aten_given(a, 1) ? sw_aten_operand(a, 1, a->dtype) : NULL;
    sw_node *high = last && sw_aten_given(a, last) ? sw_aten_operand(a, last, a->dtype) : NULL;
    if (sw_dtype_is_float(a->dtype))
        return SW_MAP(a->b, "clip", x, low ? low : sw_build_scalar(a->b, a->dtype, -INFINITY),
                      high ? high : sw_build_scalar(a->b, a->dtype, INFINITY));
    x = low ? SW_MAP(a->b, "max", x, low) : x;
    return high ? SW_MAP(a->b, "min", x, high) : x;
}

static sw_node *choose(sw_aten *a)
{
    return SW_MAP(a->b, "where", sw_aten_operand(a, 0, SW_BOOL), sw_aten_operand(a, 1, a->dtype),
                  sw_aten_operand(a, 2, a->dtype));
}

static sw_node *masked_fill(sw_aten *a)
{
    return SW_MAP(a->b, "where", sw_aten_operand(a, 1, SW_BOOL), sw_aten_operand(a, 2, a->dtype),
                  sw_aten_operand(a, 0, a->dtype));
}

static sw_node *gelu(sw_aten *a)
{
    return express(a, strcmp(sw_aten_text(a, 1), "tanh") ? "gelu(A)" : "gelu_tanh(A)", a->dtype);
}

/* Past the usual threshold, float32 cannot tell the function from x. */
static sw_node *softplus(sw_aten *a)
{
    const bool is_usual = sw_aten_number(a, 1, 1) == 1 && sw_aten_number(a, 2, 0) >= 20;
    return express(a,
                   is_usual ? "softplus(A)"
                            : "where(greater(mul(A, B), C), A, div(softplus(mul(A, B)), B))",
                   a->dtype);
}

/* Only training tells a detached tensor from the tensor itself. */
static sw_node *detach(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    return a->job->train && x->kind != SW_CONSTANT && sw_dtype_is_float(x->dtype)
               ? SW_MAP(a->b, "stop_gradient", x)
               : x;
}

/* The variant is the value. */
static sw_node *fill(sw_aten *a)
{
    return sw_build_fill(a->b, a->dtype, &a->shape, a->row->variant);
}

/* The variant is the place of the value, which is a number or a tensor. */
static sw_node *spread(sw_aten *a)
{
    sw_node *value = sw_aten_operand(a, a->row->variant, a->dtype);
    return value && value->data.uniform
               ? sw_build_fill(a->b, a->dtype, &a->shape, *value->data.numbers)
               : sw_build_expand(a->b, value, &a->shape);
}

/* The variant is the number of arguments before the options. */
static sw_node *range(sw_aten *a)
{
    return sw_build_iota(a->b, a->dtype, sw_shape_elements(&a->shape),
                         a->row->variant > 1 ? sw_aten_number(a, 0, 0) : 0,
                         a->row->variant > 2 ? sw_aten_number(a, 2, 1) : 1);
}

static sw_node *dropout(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const double ratio = sw_aten_number(a, 2, 1) != 0 ? sw_aten_number(a, 1, 0) : 0;
    if (ratio == 0 || ratio == 1)
        return ratio == 0 ? x : sw_call_with(a->c, "mul", x, 0);
    const int64_t seed = (int64_t)(sw_hash(a->b->name, strlen(a->b->name)) >> 33);
    a->result[1] =
        sw_call_with(a->c, "greater_equal", sw_build_uniform(a->b, &x->shape, seed), ratio);
    return sw_call_keep(a->c, a->result[1], sw_call_with(a->c, "div", x, 1 - ratio), 0);
}

#define SAME(name)                                                                                 \
    {                                                                                              \
#name, map, #name "(A)"                                                                    \
    }
#define BOTH(name) name ".Tensor " name ".Scalar"

const sw_aten_row sw_aten_map_rows[] = {
    SAME(abs),
    SAME(acos),
    SAME(acosh),
    SAME(asin),
    SAME(asinh),
    SAME(atan),
    SAME(atanh),
    SAME(ceil),
    SAME(cos),
    SAME(cosh),
    SAME(erf),
    SAME(erfc),
    SAME(exp),
    SAME(expm1),
    SAME(floor),
    SAME(log),
    SAME(log1p),
    SAME(mish),
    SAME(neg),
    SAME(reciprocal),
    SAME(relu),
    SAME(round),
    SAME(sigmoid),
    SAME(sign),
    SAME(silu),
    SAME(sin),
    SAME(sinh),
    SAME(sqrt),
    SAME(tan),
    SAME(tanh),
    {"atan2", map, "atan2(A, B)"},
    {"erfinv", map, "erf_inverse(A)"},
    {"exp2", map, "pow(2, A)"},
    {"hardswish", map, "hard_swish(A)"},
    {"hardtanh", map, "where(less_equal(A, B), B, where(greater_equal(A, C), C, A))"},
    {"leaky_relu", map, "leaky_relu(A, B)"},
    {"lgamma", map, "log_gamma(A)"},
    {"log10", map, "div(log(A), 2.302585092994046)"},
    {"log2", map, "div(log(A), 0.6931471805599453)"},
    {"log_sigmoid", map, "neg(softplus(neg(A)))"},
    {"maximum", map, "max(A, B)"},
    {"minimum", map, "min(A, B)"},
    {"pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", map, "pow(A, B)"},
    {"rsqrt", map, "reciprocal(sqrt(A))"},
    {"trunc", map, "truncate(A)"},
    {BOTH("mul"), multiply, "mul(A, B)|and(A, B)"},
    {BOTH("div"), map, "div(A, B)"},
    {BOTH("fmod"), map, "fmod(A, B)"},
    {BOTH("remainder"), map, "mod(A, B)"},
    {"floor_divide floor_divide.Scalar", map, "div_floor(A, B)"},
    {BOTH("bitwise_and") " " BOTH("__and__"), map, "bitwise_and(A, B)|and(A, B)"},
    {BOTH("bitwise_or") " " BOTH("__or__"), map, "bitwise_or(A, B)|or(A, B)"},
    {BOTH("bitwise_xor") " " BOTH("__xor__"), map, "bitwise_xor(A, B)|xor(A, B)"},
    {"bitwise_not", map, "sub(neg(A), 1)|not(A)"},
    {"logical_and", map, "and(A, B)"},
    {"logical_or", map, "or(A, B)"},
    {"logical_xor", map, "xor(A, B)"},
    {"logical_not", map, "not(A)"},
    {BOTH("eq"), compare, "equal(A, B)"},
    {BOTH("ne"), compare, "not(equal(A, B))"},
    {BOTH("lt"), compare, "less(A, B)"},
    {BOTH("le"), compare, "less_equal(A, B)"},
    {BOTH("gt"), compare, "greater(A, B)"},
    {BOTH("ge"), compare, "greater_equal(A, B)"},
    {"isinf", compare, "is_inf(A)"},
    {"isnan", compare, "is_nan(A)"},
    {BOTH("add"), add, "add"},
    {BOTH("sub"), add, "sub"},
    {BOTH("rsub"), add, "sub", 1},
    {"div.Tensor_mode div.Scalar_mode", divide},
    {"clamp clamp.Tensor", clamp, .variant = 2},
    {"clamp_max clamp_max.Tensor", clamp, .variant = 1},
    {"clamp_min clamp_min.Tensor", clamp, .variant = 0},
    {"where.self where.ScalarSelf where.ScalarOther where.Scalar", choose},
    {BOTH("masked_fill"), masked_fill},
    {"gelu", gelu},
    {"softplus", softplus},
    {"detach", detach},
    {"zeros zeros_like new_zeros zero empty.memory_format empty_like empty_strided new_empty",
     fill},
    {"ones ones_like new_ones", fill, .variant = 1},
    {"scalar_tensor", spread, .variant = 0},
    {"full full_like copy " BOTH("fill"), spread, .variant = 1},
    {"new_full", spread, .variant = 2},
    {"arange", range, .variant = 1},
    {"arange.start", range, .variant = 2},
    {"arange.start_step", range, .variant = 3},
    {"dropout native_dropout", dropout},
    {0},
};
