/* Elementwise operators by name. */
#include "ops/catalog/use.h"

static sw_node *add_all(sw_use *u)
{
    sw_node *total = u->input[0];
    for (int i = 1; i < u->input_count; i++)
        total = SW_MAP(u->b, "add", total, u->input[i]);
    return total;
}

static sw_node *activation(sw_use *u)
{
    static const char *const forms[] = {"relu(x)", "clip(x, 0, 6)", "sigmoid(x)"};
    return sw_use_express(u, forms[sw_use_choice(u, "function", "relu relu6 sigmoid")], NULL);
}

static sw_node *gelu(sw_use *u)
{
    return SW_MAP(u->b, sw_use_flag(u, "exact") ? "gelu" : "gelu_tanh", u->input[0]);
}

static sw_node *add_bias(sw_use *u)
{
    return SW_EXPRESS(u, "add(x, A)", sw_use_per_channel(u, 1));
}

static sw_node *prelu(sw_use *u)
{
    return SW_EXPRESS(u, "leaky_relu(x, A)", sw_use_per_channel(u, 1));
}

static sw_node *cast(sw_use *u)
{
    return sw_build_cast(u->b, u->input[0], sw_use_dtype(u));
}

static sw_node *next_after(sw_use *u)
{
    if (u->dtype != SW_F32 && u->dtype != SW_F64)
        return sw_build_fail(u->b, "it takes f32 or f64, not %s", sw_dtype_name(u->dtype));
    return sw_build_map(u->b, u->dtype == SW_F32 ? "next_float" : "next_double", u->input, 2);
}

static sw_node *assign(sw_use *u)
{
    sw_node *value = sw_build_expand(u->b, u->input[1], &u->input[0]->shape);
    sw_use_requires(u, !value || sw_shape_equal(&value->shape, &u->input[0]->shape), 1,
                    "to broadcast to the variable's");
    return value;
}

static sw_node *fill_like(sw_use *u)
{
    return sw_build_fill(u->b, u->dtype, &u->input[0]->shape, u->op->variant);
}

/* A copy of which only the first few axes can be split. */
static sw_node *restrict_splits(sw_use *u)
{
    sw_node *x = u->input[0];
    sw_draft draft = {sw_map_rows, 1, {x}, .shape = x->shape};
    for (int d = 0; d < x->shape.rank; d++)
        sw_rule_add(&draft.rule, x->shape.dim[d], d < u->op->variant ? SW_KEPT : SW_WHOLE, 0,
                    SW_IN0 | SW_OUT);
    return sw_build_finish(u->b, &draft);
}

#define ONE(kind) "x:" #kind "[4,6]"
#define TWO(kind) "x:" #kind "[4,6] y:" #kind "[4,6]"

/* clang-format off */
const sw_operator sw_named_maps[] = {
    {"Abs",              ONE(n), "", "abs(x)", "Abs"},
    {"ACos",             ONE(f), "", "acos(x)", "Acos"},
    {"Acosh",            ONE(f), "", "acosh(x)", "Acosh"},
    {"Activation",       ONE(f), "function=relu", "relu, relu6 or sigmoid", "Relu", activation},
    {"Add AssignAdd",    TWO(n), "", "add(x, y)", "Add"},
    {"AddN AccumulateNV2", ONE(n) "+", "", "the sum of the inputs", "Sum", add_all},
    {"ApproximateEqual", TWO(f), "tolerance=1e-5", "less(abs(sub(x, y)), tolerance)"},
    {"Asin",             ONE(f), "", "asin(x)", "Asin"},
    {"Asinh",            ONE(f), "", "asinh(x)", "Asinh"},
    {"Assign",           "variable:a[4,6] value:a[6]", "", "the value, in the variable's shape", NULL, assign},
    {"Atan",             ONE(f), "", "atan(x)", "Atan"},
    {"Atan2",            "y:f[4,6] x:f[4,6]", "", "atan2(y, x)"},
    {"Atanh",            ONE(f), "", "atanh(x)", "Atanh"},
    {"BatchParallel",    ONE(a), "", "x, split along its first axis at most", NULL, restrict_splits, 1},
    {"BesselI0",         ONE(f), "", "bessel_i0(x)"},
    {"BesselI0e",        ONE(f), "", "bessel_i0e(x)"},
    {"BesselI1",         ONE(f), "", "bessel_i1(x)"},
    {"BesselI1e",        ONE(f), "", "bessel_i1e(x)"},
    {"BesselJ0",         ONE(f), "", "bessel_j0(x)"},
    {"BesselJ1",         ONE(f), "", "bessel_j1(x)"},
    {"BiasAdd",          "x:n[4,6,8] bias:N[6]", "", "x plus a bias along axis 1", NULL, add_bias},
    {"BitwiseAnd",       TWO(z), "", "bitwise_and(x, y)", "BitwiseAnd"},
    {"BitwiseOr",        TWO(z), "", "bitwise_or(x, y)", "BitwiseOr"},
    {"BitwiseXor",       TWO(z), "", "bitwise_xor(x, y)", "BitwiseXor"},
    {"Cast",             ONE(a), "dtype:f64", "x in another type", "Cast to=type:dtype", cast},
    {"Ceil",             ONE(f), "", "ceil(x)", "Ceil"},
    {"Cos",              ONE(f), "", "cos(x)", "Cos"},
    {"Cosh",             ONE(f), "", "cosh(x)", "Cosh"},
    {"Div RealDiv",      TWO(f), "", "div(x, y)", "Div"},
    {"DivNoNan",         TWO(f), "", "where(equal(y, 0), 0, div(x, where(equal(y, 0), 1, y)))"},
    {"DropoutDoMask",    "x:f[4,6] mask:b[4,6]", "keep_prob:0.9", "where(mask, div(x, keep_prob), 0)"},
    {"Elu",              ONE(f), "alpha=1", "elu(x, alpha)", "Elu alpha=float:alpha"},
    {"Equal",            TWO(a), "", "equal(x, y)", "Equal"},
    {"Erf",              ONE(f), "", "erf(x)", "Erf"},
    {"Erfc",             ONE(f), "", "erfc(x)"},
    {"Erfinv",           ONE(f), "", "erf_inverse(x)"},
    {"Exp",              ONE(f), "", "exp(x)", "Exp"},
    {"Expm1",            ONE(f), "", "expm1(x)"},
    {"FastGeLU",         ONE(f), "", "mul(x, sigmoid(mul(x, 1.702)))"},
    {"Floor",            ONE(f), "", "floor(x)", "Floor"},
    {"FloorDiv",         TWO(n), "", "div_floor(x, y)"},
    {"FloorMod",         TWO(n), "", "mod(x, y)"},
    {"Gcd",              TWO(z), "", "gcd(x, y)"},
    {"GeLU",             ONE(f), "exact=0", "GELU, by tanh unless it is exact", "Gelu approximate=text:tanh", gelu},
    {"Greater",          TWO(n), "", "greater(x, y)", "Greater"},
    {"GreaterEqual",     TWO(n), "", "greater_equal(x, y)", "GreaterOrEqual"},
    {"HShrink",          ONE(f), "lambd=0.5", "where(less_equal(abs(x), lambd), 0, x)"},
    {"HSigmoid",         ONE(f), "", "clip(add(div(x, 6), 0.5), 0, 1)", "HardSigmoid alpha=float:0.16666667"},
    {"HSwish",           ONE(f), "", "hard_swish(x)", "HardSwish"},
    {"Hypot",            TWO(f), "", "hypot(x, y)"},
    {"Identity identity TmpIdentity GetNext _VirtualDataset _VirtualOutput", ONE(a), "", "identity(x)", "Identity"},
    {"Igamma",           "a:f[4,6] x:f[4,6]", "", "gamma_lower(a, x)"},
    {"Igammac",          "a:f[4,6] x:f[4,6]", "", "gamma_upper(a, x)"},
    {"IsFinite",         ONE(f), "", "not(or(is_inf(x), is_nan(x)))"},
    {"LeftShift",        TWO(z), "", "shift_left(x, y)"},
    {"Lerp",             "start:f[4,6] end:f[4,6] weight:f[4,6]", "", "add(start, mul(weight, sub(end, start)))"},
    {"Less",             TWO(n), "", "less(x, y)", "Less"},
    {"LessEqual",        TWO(n), "", "less_equal(x, y)", "LessOrEqual"},
    {"Lgamma",           ONE(f), "", "log_gamma(x)"},
    {"Log",              ONE(f), "", "log(x)", "Log"},
    {"Log1p",            ONE(f), "", "log1p(x)"},
    {"LogicalAnd",       TWO(b), "", "and(x, y)", "And"},
    {"LogicalNot",       ONE(b), "", "not(x)", "Not"},
    {"LogicalOr",        TWO(b), "", "or(x, y)", "Or"},
    {"MaskedFill",       "x:a[4,6] mask:b[4,6] value:a[]", "", "where(mask, value, x)"},
    {"Maximum",          TWO(n), "", "max(x, y)", "Max"},
    {"Minimum",          TWO(n), "", "min(x, y)", "Min"},
    {"Mish",             ONE(f), "", "mish(x)", "Mish"},
    {"Mod TruncateMod",  TWO(n), "", "fmod(x, y)", "Mod fmod=int:1"},
    {"Mul",              TWO(n), "", "mul(x, y)", "Mul"},
    {"MulNoNan",         TWO(f), "", "mul(where(equal(y, 0), 0, x), y)"},
    {"Neg",              ONE(n), "", "neg(x)", "Neg"},
    {"NextAfter",        TWO(f), "", "the next float from x towards y", NULL, next_after},
    {"NotEqual",         TWO(a), "", "not(equal(x, y))"},
    {"OnesLike",         ONE(a), "", "ones in the shape of x", NULL, fill_like, 1},
    {"Pow",              TWO(f), "", "pow(x, y)", "Pow"},
    {"PReLU",            "x:f[4,6,8] weight:F[6]", "", "x, times a weight along axis 1 where it is negative", NULL, prelu},
    {"Reciprocal Inv",   ONE(f), "", "reciprocal(x)", "Reciprocal"},
    {"ReLU",             ONE(n), "", "relu(x)", "Relu"},
    {"ReLU6",            ONE(n), "", "clip(x, 0, 6)"},
    {"RightShift",       TWO(z), "", "shift_right(x, y)"},
    {"Round Rint",       ONE(f), "", "round(x)", "Round"},
    {"Rsqrt",            ONE(f), "", "reciprocal(sqrt(x))"},
    {"Select",           "condition:b[4,6] x:a[4,6] y:a[4,6]", "", "where(condition, x, y)", "Where"},
    {"SeLU",             ONE(f), "", "mul(elu(x, 1.6732632423543772), 1.0507009873554805)", "Selu"},
    {"Sigmoid",          ONE(f), "", "sigmoid(x)", "Sigmoid"},
    {"SigmoidCrossEntropyWithLogits", "logits:f[4,6] labels:f[4,6]", "", "sub(softplus(logits), mul(logits, labels))"},
    {"Sign",             ONE(n), "", "sign(x)", "Sign"},
    {"SiLU",             ONE(f), "", "silu(x)"},
    {"Sin",              ONE(f), "", "sin(x)", "Sin"},
    {"Sinh",             ONE(f), "", "sinh(x)", "Sinh"},
    {"Softplus",         ONE(f), "", "softplus(x)", "Softplus"},
    {"SoftShrink",       ONE(f), "lambd=0.5", "sub(x, clip(x, neg(lambd), lambd))"},
    {"Softsign",         ONE(f), "", "softsign(x)", "Softsign"},
    {"Sqrt",             ONE(f), "", "sqrt(x)", "Sqrt"},
    {"Square",           ONE(n), "", "mul(x, x)"},
    {"SquaredDifference", TWO(f), "", "pow(sub(x, y), 2)"},
    {"StandAlone",       ONE(a), "", "x, whole on every device", NULL, restrict_splits, 0},
    {"Sub AssignSub",    TWO(n), "", "sub(x, y)", "Sub"},
    {"Tan",              ONE(f), "", "tan(x)", "Tan"},
    {"Tanh",             ONE(f), "", "tanh(x)", "Tanh"},
    {"Trunc",            ONE(f), "", "truncate(x)"},
    {"TruncateDiv",      TWO(n), "", "div_trunc(x, y)"},
    {"Xdivy",            TWO(f), "", "where(equal(x, 0), 0, div(x, where(equal(x, 0), 1, y)))"},
    {"Xlogy",            TWO(f), "", "mul(x, log(where(equal(x, 0), 1, y)))"},
    {"ZerosLike",        ONE(a), "", "zeros in the shape of x", NULL, fill_like, 0},
    {"Zeta",             "x:f[4,6] q:f[4,6]", "", "zeta(x, q)"},
    {0},
};
/* clang-format on */
