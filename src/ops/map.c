/* Elementwise functions. Each is a line of FUNCTIONS. */
#include <math.h>
#include <stddef.h>
#include <string.h>

#include "ops/family.h"
#include "ops/formulas.h"

#define SMOOTH(inputs, ...) .differentiable = (inputs), .reads = {__VA_ARGS__}
#define UNARY(reads) SMOOTH(SW_IN0, reads)
#define BOTH (SW_IN0 | SW_IN1)
#define FLAT .differentiable = 0
#define NORMALISED (BOTH | SW_IN3 | SW_OPERAND(4))

/* Name, inputs, FLOPs, value, the slopes along the inputs A to E given the value Y, and the rest of
 * the row. The formulas are compiled here for the reference, and as text into kernels. */
/* clang-format off */
#define FUNCTIONS(F) \
    F(identity,   1,  1, A,                    (1),                 UNARY(0), .linear = SW_IN0, .transparent = SW_IN0) \
    F(cast,       1,  1, A,                    (1),                 UNARY(0)) \
    F(stop_gradient, 1, 1, A,                  (0),                 FLAT, .kind = SW_OP_STOP_GRADIENT) \
    F(truncate,   1,  1, trunc(A),             (0),                 FLAT) \
    F(neg,        1,  1, -A,                   (-1),                UNARY(0), .linear = SW_IN0) \
    F(abs,        1,  1, A < 0 ? -A : A,       ((A > 0) - (A < 0)), UNARY(SW_IN0)) \
    F(sign,       1,  1, (A > 0) - (A < 0),    (0),                 FLAT) \
    F(exp,        1,  4, exp(A),               (Y),                 UNARY(SW_OUT)) \
    F(log,        1,  4, log(A),               (1 / A),             UNARY(SW_IN0)) \
    F(sqrt,       1,  4, sqrt(A),              (0.5 / Y),           UNARY(SW_OUT)) \
    F(reciprocal, 1,  4, 1 / A,                (-Y * Y),            UNARY(SW_OUT)) \
    F(floor,      1,  1, floor(A),             (0),                 FLAT) \
    F(ceil,       1,  1, ceil(A),              (0),                 FLAT) \
    F(round,      1,  1, nearbyint(A),         (0),                 FLAT) \
    F(sin,        1,  8, sin(A),               (cos(A)),            UNARY(SW_IN0)) \
    F(cos,        1,  8, cos(A),               (-sin(A)),           UNARY(SW_IN0)) \
    F(tanh,       1,  8, tanh(A),              (1 - Y * Y),         UNARY(SW_OUT)) \
    F(tan,        1,  8, tan(A),               (1 + Y * Y),         UNARY(SW_OUT)) \
    F(asin,       1,  8, asin(A),              (1 / sqrt(1 - A * A)), UNARY(SW_IN0)) \
    F(acos,       1,  8, acos(A),              (-1 / sqrt(1 - A * A)), UNARY(SW_IN0)) \
    F(atan,       1,  8, atan(A),              (1 / (1 + A * A)),   UNARY(SW_IN0)) \
    F(sinh,       1,  8, sinh(A),              (cosh(A)),           UNARY(SW_IN0)) \
    F(cosh,       1,  8, cosh(A),              (sinh(A)),           UNARY(SW_IN0)) \
    F(asinh,      1,  8, asinh(A),             (1 / sqrt(A * A + 1)), UNARY(SW_IN0)) \
    F(acosh,      1,  8, acosh(A),             (1 / sqrt(A * A - 1)), UNARY(SW_IN0)) \
    F(atanh,      1,  8, atanh(A),             (1 / (1 - A * A)),   UNARY(SW_IN0)) \
    F(log1p,      1,  4, log1p(A),             (1 / (1 + A)),       UNARY(SW_IN0)) \
    F(expm1,      1,  4, expm1(A),             (Y + 1),             UNARY(SW_OUT)) \
    F(erf,        1,  8, erf(A),               (erf_slope(A)),      UNARY(SW_IN0)) \
    F(sigmoid,    1,  8, logistic(A),          (Y * (1 - Y)),       UNARY(SW_OUT)) \
    F(softplus,   1,  8, soft_plus(A),         (logistic(A)),       UNARY(SW_IN0)) \
    F(relu,       1,  1, A < 0 ? 0 : A,        (Y > 0),             UNARY(SW_OUT)) \
    F(silu,       1,  9, A * logistic(A),      (logistic(A) * (1 + A * (1 - logistic(A)))), UNARY(SW_IN0)) \
    F(gelu,       1, 12, A * normal_cdf(A),    (normal_cdf(A) + A * normal_density(A)), UNARY(SW_IN0)) \
    F(gelu_tanh,  1, 14, A * gelu_gate(A),     (gelu_gate(A) * (1 + (1 - gelu_gate(A)) * gelu_cubic(A, 3))), UNARY(SW_IN0)) \
    F(mish,       1, 16, A * tanh(soft_plus(A)), (tanh(soft_plus(A)) + A * logistic(A) / pow(cosh(soft_plus(A)), 2)), UNARY(SW_IN0)) \
    F(softsign,   1,  5, A / (1 + fabs(A)),    (1 / (1 + fabs(A)) / (1 + fabs(A))), UNARY(SW_IN0)) \
    F(hard_swish, 1,  4, A <= -3 ? 0 : A >= 3 ? A : A * (A + 3) / 6, (A <= -3 ? 0 : A >= 3 ? 1 : A / 3 + 0.5), UNARY(SW_IN0)) \
    F(erfc,       1,  8, erfc(A),              (-erf_slope(A)),     UNARY(SW_IN0)) \
    F(erf_inverse, 1, 64, sw_erf_inverse(A),   (1 / erf_slope(Y)),  UNARY(SW_OUT)) \
    F(log_gamma,  1, 32, sw_log_gamma(A),      (sw_digamma(A)),     UNARY(SW_IN0)) \
    F(bessel_j0,  1, 32, j0(A),                (-j1(A)),            UNARY(SW_IN0)) \
    F(bessel_j1,  1, 32, j1(A),                (j0(A) - over_argument(Y, A)), UNARY(SW_IN0 | SW_OUT)) \
    F(bessel_i0,  1, 64, sw_bessel_i(0, A),    (sw_bessel_i(1, A)), UNARY(SW_IN0)) \
    F(bessel_i1,  1, 64, sw_bessel_i(1, A),    (sw_bessel_i(0, A) - over_argument(Y, A)), UNARY(SW_IN0 | SW_OUT)) \
    F(bessel_i0e, 1, 64, sw_bessel_ie(0, A),   (sw_bessel_ie(1, A) - sign_of(A) * Y), UNARY(SW_IN0 | SW_OUT)) \
    F(bessel_i1e, 1, 64, sw_bessel_ie(1, A),   (sw_bessel_ie(0, A) - sign_of(A) * Y - over_argument(Y, A)), UNARY(SW_IN0 | SW_OUT)) \
    F(gamma_lower, 2, 256, sw_gamma_lower(A, B), (sw_gamma_slope(A, B), sw_gamma_density(A, B)), SMOOTH(BOTH, BOTH, BOTH)) \
    F(gamma_upper, 2, 256, sw_gamma_upper(A, B), (-sw_gamma_slope(A, B), -sw_gamma_density(A, B)), SMOOTH(BOTH, BOTH, BOTH)) \
    F(gamma_quantile, 2, 2048, sw_gamma_quantile(A, B), (0, 0),     FLAT) \
    F(zeta,       2, 128, sw_zeta(A, B),       (0, -A * sw_zeta(A + 1, B)), SMOOTH(SW_IN1, 0, BOTH)) \
    F(atan2,      2,  8, atan2(A, B),          (B / (A * A + B * B), -A / (A * A + B * B)), SMOOTH(BOTH, BOTH, BOTH)) \
    F(hypot,      2,  8, hypot(A, B),          (Y == 0 ? 0 : A / Y, Y == 0 ? 0 : B / Y), SMOOTH(BOTH, SW_IN0 | SW_OUT, SW_IN1 | SW_OUT)) \
    F(elu,        2,  8, A > 0 ? A : B * expm1(A), (A > 0 ? 1 : B * exp(A), A > 0 ? 0 : expm1(A)), SMOOTH(BOTH, BOTH, SW_IN0)) \
    F(next_float, 2,  4, nextafterf((float)A, (float)B), (0, 0),    FLAT) \
    F(next_double, 2, 4, nextafter(A, B),      (0, 0),              FLAT) \
    F(gcd,        2, 32, sw_common_divisor(A, B), (0, 0),           FLAT) \
    F(div_floor,  2,  4, floor(A / B),         (0, 0),              FLAT) \
    F(add,        2,  1, A + B,                (1, 1),              SMOOTH(BOTH, 0), .linear = BOTH, .transparent = BOTH, .kind = SW_OP_ADD) \
    F(sub,        2,  1, A - B,                (1, -1),             SMOOTH(BOTH, 0), .linear = BOTH, .transparent = SW_IN0) \
    F(mul,        2,  1, A * B,                (B, A),              SMOOTH(BOTH, SW_IN1, SW_IN0), .linear = SW_IN0) \
    F(div,        2,  4, A / B,                (1 / B, -A / B / B), SMOOTH(BOTH, SW_IN1, BOTH), .linear = SW_IN0) \
    F(div_trunc,  2,  4, trunc(A / B),         (0, 0),              FLAT) \
    F(mod,        2,  4, floored_mod(A, B),    (1, -floor(A / B)),  SMOOTH(BOTH, 0, BOTH)) \
    F(fmod,       2,  4, fmod(A, B),           (1, -trunc(A / B)),  SMOOTH(BOTH, 0, BOTH)) \
    F(bitwise_and, 2, 1, bits_and(A, B),       (0, 0),              FLAT) \
    F(bitwise_or, 2,  1, bits_or(A, B),        (0, 0),              FLAT) \
    F(bitwise_xor, 2, 1, bits_xor(A, B),       (0, 0),              FLAT) \
    F(shift_left, 2,  1, bits_left(A, B),      (0, 0),              FLAT) \
    F(shift_right, 2, 1, bits_right(A, B),     (0, 0),              FLAT) \
    F(pow,        2,  8, pow(A, B),            (B * pow(A, B - 1), pow(A, B) * log(A)), SMOOTH(BOTH, BOTH, BOTH)) \
    F(max,        2,  1, A > B || isnan(A) ? A : B, (share_of_larger(A, B), share_of_larger(B, A)), SMOOTH(BOTH, BOTH, BOTH)) \
    F(min,        2,  1, A < B || isnan(A) ? A : B, (share_of_larger(B, A), share_of_larger(A, B)), SMOOTH(BOTH, BOTH, BOTH)) \
    F(leaky_relu, 2,  2, A < 0 ? A * B : A,    (A > 0 ? 1 : B, fmin(A, 0)), SMOOTH(BOTH, BOTH, SW_IN0)) \
    F(clip,       3,  2, (A < B ? B : A) > C ? C : A < B ? B : A, \
                  (A >= B && A <= C, A < B && B <= C, A > C || B > C), \
                  SMOOTH(BOTH | SW_IN2, SW_INPUTS, SW_INPUTS, SW_INPUTS)) \
    F(where,      3,  1, A != 0 ? B : C,       (0, A != 0, A == 0), \
                  SMOOTH(SW_IN1 | SW_IN2, 0, SW_IN0, SW_IN0), .linear = SW_IN1 | SW_IN2) \
    F(batch_norm, 5,  4, (A - D) * (B / sqrt(E)) + C, \
                  (B / sqrt(E), (A - D) / sqrt(E), 1, -B / sqrt(E), -0.5 * (A - D) * B / sqrt(E) / E), \
                  SMOOTH(SW_INPUTS, SW_IN1 | SW_OPERAND(4), NORMALISED, 0, NORMALISED, NORMALISED))

#define PREDICATES(F) \
    F(nonzero,       1,  1, A != 0,               (0), FLAT) \
    F(not,           1,  1, A == 0,               (0), FLAT) \
    F(is_nan,        1,  1, isnan(A) != 0,        (0), FLAT) \
    F(is_inf,        1,  1, isinf(A) != 0,        (0), FLAT) \
    F(and,           2,  1, A != 0 && B != 0,     (0), FLAT) \
    F(or,            2,  1, A != 0 || B != 0,     (0), FLAT) \
    F(xor,           2,  1, (A != 0) != (B != 0), (0), FLAT) \
    F(equal,         2,  1, A == B,               (0), FLAT) \
    F(less,          2,  1, A < B,                (0), FLAT) \
    F(less_equal,    2,  1, A <= B,               (0), FLAT) \
    F(greater,       2,  1, A > B,                (0), FLAT) \
    F(greater_equal, 2,  1, A >= B,               (0), FLAT)

#define LIST(...) __VA_ARGS__
#define NAME_INPUTS \
    const double A = x[0], B = x[1], C = x[2], D = x[3], E = x[4]; \
    (void)A, (void)B, (void)C, (void)D, (void)E

#define DEFINE(function, inputs, flops, value, slopes, ...) \
    static double value_of_##function(const double *x) { NAME_INPUTS; return value; } \
    static double slope_of_##function(const double *x, double Y, int i) \
    { NAME_INPUTS, (void)Y; return (const double[inputs]){LIST slopes}[i]; }

#define ROW(function, inputs, flops, text, derivatives, ...) \
    {#function, {[SW_FORWARD] = forward, [SW_BACKWARD] = backward}, .work = (flops), .lower = lower, \
     .arity = (inputs), .value = value_of_##function, .slope = slope_of_##function, \
     .formula = #text, .slopes = #derivatives, __VA_ARGS__},

#define NUMBER(function, ...) ROW_##function,

FUNCTIONS(DEFINE)
PREDICATES(DEFINE)
/* clang-format on */

/* Loads one point's inputs. A value that the row did not ask to save reads as NaN. */
static void load(double *x, const sw_evaluation *eval, const sw_loop *loop, int64_t step)
{
    for (int i = 0; i < eval->node->input_count; i++)
        x[i] = eval->value[i] ? eval->value[i][loop->at[i][step]] : NAN;
}

static bool is_on_integers(const sw_node *node)
{
    bool is_whole = !sw_dtype_is_float(node->dtype);
    for (int i = 0; i < node->input_count; i++)
        is_whole &= !sw_dtype_is_float(node->input[i]->dtype);
    return is_whole;
}

static sw_status forward(sw_evaluation *eval)
{
    sw_loop loop = sw_evaluation_loop(eval, 0);
    double x[SW_MAX_MAP_INPUTS] = {0};
    const bool is_whole = eval->node->input_count == 2 && is_on_integers(eval->node);
    for (int64_t step = 0; step < loop.count; step++) {
        load(x, eval, &loop, step);
        const double y = eval->node->op->value(x);
        /* An integer that is divided by zero gives 0, as in kernels. */
        eval->value[SW_OUTPUT][loop.at[SW_OUTPUT][step]] =
            is_whole && !isfinite(y) && isfinite(x[0]) && x[1] == 0 ? 0 : y;
    }
    return SW_OK;
}

static sw_status backward(sw_evaluation *eval)
{
    sw_loop loop = sw_evaluation_loop(eval, 0);
    double x[SW_MAX_MAP_INPUTS] = {0};
    for (int64_t step = 0; step < loop.count; step++) {
        int64_t at = loop.at[SW_OUTPUT][step];
        double y = eval->value[SW_OUTPUT] ? eval->value[SW_OUTPUT][at] : NAN;
        load(x, eval, &loop, step);
        for (int i = 0; i < eval->node->input_count; i++)
            if (eval->gradient[i] && eval->gradient[SW_OUTPUT][at] != 0)
                eval->gradient[i][loop.at[i][step]] +=
                    eval->gradient[SW_OUTPUT][at] * eval->node->op->slope(x, y, i);
    }
    return SW_OK;
}

const char *sw_map_gradient_formula(sw_arena *arena, const sw_op *row, int input)
{
    const char *start = row->slopes + 1, *end = start;
    for (int depth = 0; depth || (*end != ')' && (*end != ',' || input > 0)); end++) {
        depth += (*end == '(') - (*end == ')');
        if (*end == ',' && !depth && input--)
            start = end + 2;
    }
    return end - start == 1 && *start == '1'
               ? "G"
               : sw_format(arena, "G * (%.*s)", (int)(end - start), start);
}

enum { FUNCTIONS(NUMBER) FIRST_PREDICATE };

/* What a function of integers computes, where its own formula would go through floating point or
 * overflow. */
static const char *const whole_formulas[FIRST_PREDICATE] = {
    [ROW_truncate] = "A",
    [ROW_floor] = "A",
    [ROW_ceil] = "A",
    [ROW_round] = "A",
    [ROW_neg] = "whole_neg(A)",
    [ROW_abs] = "whole_abs(A)",
    [ROW_add] = "whole_add(A, B)",
    [ROW_sub] = "whole_sub(A, B)",
    [ROW_mul] = "whole_mul(A, B)",
    [ROW_div] = "whole_div(A, B)",
    [ROW_div_trunc] = "whole_div(A, B)",
    [ROW_div_floor] = "whole_div_floor(A, B)",
    [ROW_mod] = "whole_mod(A, B)",
    [ROW_fmod] = "whole_fmod(A, B)",
    [ROW_gcd] = "whole_gcd(A, B)",
    [ROW_pow] = "whole_pow(A, B)",
    [ROW_max] = "A > B ? A : B",
    [ROW_min] = "A < B ? A : B",
};

static const char *value_formula(const sw_node *node)
{
    const ptrdiff_t row = node->op - sw_map_rows;
    return row < FIRST_PREDICATE && whole_formulas[row] && is_on_integers(node)
               ? whole_formulas[row]
               : node->op->formula;
}

/* A small whole power is a product, which vectorises. Gives the value, or the base's gradient. */
static const char *formula_or_product(const sw_node *node, bool is_gradient, const char *formula)
{
    static const char *const products[][2] = {{"A * A", "G * 2 * A"},
                                              {"A * A * A", "G * 3 * A * A"},
                                              {"A * A * A * A", "G * 4 * A * A * A"}};
    for (int i = 0; i < SW_COUNT(products); i++)
        if (node->op == &sw_map_rows[ROW_pow] && sw_dtype_is_float(node->dtype) &&
            sw_constant_scalar(node->input[1]) == i + 2)
            return products[i][is_gradient];
    return formula;
}

static void lower(sw_lowering *l)
{
    const sw_node *node = l->node;
    sw_ref refs[3 + SW_MAX_MAP_INPUTS] = {sw_value_ref(l, 0, SW_OUTPUT),
                                          sw_value_ref(l, 'Y', SW_OUTPUT),
                                          sw_gradient_ref(l, 'G', SW_OUTPUT)};
    for (int i = 0; i < node->input_count; i++)
        refs[3 + i] = sw_value_ref(l, (char)('A' + i), i);
    if (l->phase == SW_FORWARD)
        sw_lower(l,
                 (sw_statement){formula_or_product(node, false, value_formula(node)),
                                .work = node->op->work},
                 refs, 3 + node->input_count);
    for (int i = 0; i < node->input_count; i++)
        if (l->wanted & SW_OPERAND(i)) {
            refs[0] = sw_gradient_ref(l, 0, i);
            const char *formula = sw_map_gradient_formula(l->arena, node->op, i);
            sw_lower(l,
                     (sw_statement){i ? formula : formula_or_product(node, true, formula),
                                    .work = node->op->work},
                     refs, 3 + node->input_count);
        }
}

const sw_op sw_map_rows[] = {FUNCTIONS(ROW) PREDICATES(ROW){0}};

static sw_node *build(sw_builder *b, sw_draft *draft)
{
    if (!sw_draft_broadcast(b, draft, 0))
        return NULL;
    for (int d = 0; d < draft->shape.rank; d++)
        sw_rule_add(&draft->rule, draft->shape.dim[d], SW_KEPT, 0,
                    sw_draft_users(draft, draft->shape.rank, d) | SW_OUT);
    return sw_build_finish(b, draft);
}

const sw_op *sw_map_row(const char *function)
{
    const sw_op *row = sw_map_rows;
    while (row->name && strcmp(row->name, function) != 0)
        row++;
    return row;
}

sw_node *sw_build_map(sw_builder *b, const char *function, sw_node *const *inputs, int count)
{
    const ptrdiff_t row = sw_map_row(function) - sw_map_rows;
    if (!sw_build_ok(b) || !sw_map_rows[row].name)
        return sw_build_fail(b, "there is no elementwise function '%s'", function);
    if (count != sw_map_rows[row].arity)
        return sw_build_fail(b, "%s takes %d inputs", function, sw_map_rows[row].arity);
    sw_draft draft = {&sw_map_rows[row], count};
    for (int i = 0; i < count; i++)
        draft.input[i] = inputs[i];
    draft.dtype = row >= FIRST_PREDICATE ? SW_BOOL : inputs[row == ROW_where && count > 1]->dtype;
    return build(b, &draft);
}

sw_node *sw_build_cast(sw_builder *b, sw_node *x, sw_dtype dtype)
{
    if (!sw_build_ok(b))
        return NULL;
    if (x->dtype == dtype)
        return x;
    if (dtype == SW_BOOL)
        return SW_MAP(b, "nonzero", x);
    bool drops_fraction = sw_dtype_is_float(x->dtype) && !sw_dtype_is_float(dtype);
    return build(
        b, &(sw_draft){&sw_map_rows[drops_fraction ? ROW_truncate : ROW_cast], 1, {x}, dtype});
}
