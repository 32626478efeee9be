/* A mixture of experts as one operator: each token goes through the gated MLPs that it chose, and
 * their results are summed under its gates.
 *
 * A device serves the choices that fall on its experts, however many those are, so splitting the
 * experts makes a partial sum and drops no token. The hidden activations are recomputed for the
 * backward pass.
 */
#include <math.h>

#include "ops/family.h"

enum { X, CHOSEN, GATE, UP, DOWN };
enum { TOKENS, CHOICES, EXPERTS, HALVES, HIDDEN, WIDTH, LOOPS };

typedef struct {
    sw_evaluation *eval;
    sw_loop loop[LOOPS];
    int64_t at[SW_OPERANDS]; /* of the token, its choice, the expert and one hidden unit */
} walker;

static int64_t across(const walker *w, int operand, int half, int64_t column)
{
    return w->at[operand] + w->loop[HALVES].at[operand][half] + w->loop[WIDTH].at[operand][column];
}

static double project(const walker *w, int half)
{
    double *const *value = w->eval->value, sum = 0;
    for (int64_t c = 0; c < w->loop[WIDTH].count; c++)
        sum += value[X][across(w, X, half, c)] * value[UP][across(w, UP, half, c)];
    return sum;
}

static void add_unit(const walker *w)
{
    double *const *value = w->eval->value, a = project(w, 0);
    double hidden = value[GATE][w->at[GATE]] * a / (1 + exp(-a)) * project(w, 1);
    for (int64_t c = 0; c < w->loop[WIDTH].count; c++)
        value[SW_OUTPUT][across(w, SW_OUTPUT, 0, c)] += hidden * value[DOWN][across(w, DOWN, 0, c)];
}

static void pass_unit_back(const walker *w)
{
    double *const *value = w->eval->value, *const *gradient = w->eval->gradient;
    const double a = project(w, 0), b = project(w, 1), open = 1 / (1 + exp(-a)),
                 gate = value[GATE][w->at[GATE]];
    double seed = 0;
    for (int64_t c = 0; c < w->loop[WIDTH].count; c++) {
        double own = gradient[SW_OUTPUT][across(w, SW_OUTPUT, 0, c)];
        seed += own * value[DOWN][across(w, DOWN, 0, c)];
        if (gradient[DOWN])
            gradient[DOWN][across(w, DOWN, 0, c)] += own * gate * a * open * b;
    }
    if (gradient[GATE])
        gradient[GATE][w->at[GATE]] += seed * a * open * b;
    const double slope[] = {seed * gate * b * open * (1 + a * (1 - open)), seed * gate * a * open};
    for (int half = 0; half < 2; half++)
        for (int64_t c = 0; c < w->loop[WIDTH].count; c++) {
            int64_t in = across(w, X, half, c), weight = across(w, UP, half, c);
            if (gradient[X])
                gradient[X][in] += slope[half] * value[UP][weight];
            if (gradient[UP])
                gradient[UP][weight] += slope[half] * value[X][in];
        }
}

static sw_status walk(sw_evaluation *eval, void (*visit)(const walker *))
{
    walker w = {eval};
    const sw_loop *loop = w.loop;
    for (int i = 0; i < LOOPS; i++)
        w.loop[i] = sw_evaluation_loop(eval, i);
    const int64_t *held = sw_loop_steps(eval, &loop[EXPERTS]);
    for (int64_t slot = 0, expert; slot < loop[TOKENS].count * loop[CHOICES].count; slot++) {
        const int64_t t = slot / loop[CHOICES].count, c = slot % loop[CHOICES].count;
        SW_TRY(sw_evaluation_address(&expert, eval,
                                     eval->value[CHOSEN] + loop[TOKENS].at[CHOSEN][t] +
                                         loop[CHOICES].at[CHOSEN][c],
                                     &(int64_t){0}));
        for (int64_t h = 0; h < loop[HIDDEN].count && held[expert] >= 0; h++) {
            for (int i = 0; i < SW_OPERANDS; i++)
                w.at[i] = loop[TOKENS].at[i][t] + loop[CHOICES].at[i][c] +
                          loop[EXPERTS].at[i][held[expert]] + loop[HIDDEN].at[i][h];
            visit(&w);
        }
    }
    return SW_OK;
}

static sw_status forward(sw_evaluation *eval)
{
    return walk(eval, add_unit);
}

static sw_status backward(sw_evaluation *eval)
{
    return walk(eval, pass_unit_back);
}

/* The work under balanced routing. Each choice multiplies by three matrices: the two halves of UP,
 * and DOWN. */
static double expected_points(const sw_node *node, const sw_shape *extents)
{
    double points = 1.5;
    for (int f = 0; f < node->rule.count; f++) {
        const sw_factor *factor = &node->rule.factor[f];
        points *= (double)extents->dim[f] / (factor->loop == EXPERTS ? (double)factor->size : 1);
    }
    return points;
}

static sw_ref half_of(const sw_lowering *l, sw_ref both, int half)
{
    return sw_addressed(
        l, sw_lettered(both, (char)('A' + half)),
        (sw_address){sw_loop_factors(l, 1U << HALVES), .is_total = true, .offset = half});
}

/* Adds a product that does the work of `matrices` of an expert's three matrices. */
static void multiply(sw_lowering *l, int matrices, sw_ref result, sw_ref a, sw_ref b, sw_ref row)
{
    sw_lower(l, (sw_statement){"A * B", .form = SW_CONTRACTION, .work = matrices / 3.0},
             SW_REFS(result, sw_lettered(a, 'A'), sw_lettered(b, 'B'), row));
}

static void lower(sw_lowering *l)
{
    const sw_dtype dtype = l->node->dtype;
    const sw_factors experts = sw_loop_factors(l, 1U << EXPERTS),
                     halves = sw_loop_factors(l, 1U << HALVES),
                     units = sw_loop_factors(l, 1U << TOKENS | 1U << CHOICES | 1U << HIDDEN);
    const sw_ref row = sw_lower_address(l, experts, 0, true), x = sw_value_ref(l, 0, X),
                 gate = sw_value_ref(l, 'G', GATE), seed = sw_gradient_ref(l, 0, SW_OUTPUT),
                 up = sw_at_row(l, sw_value_ref(l, 0, UP), experts),
                 down = sw_at_row(l, sw_value_ref(l, 0, DOWN), experts),
                 both = sw_temporary_ref(l, 0, units | halves, dtype), a = half_of(l, both, 0),
                 b = half_of(l, both, 1);
    multiply(l, 2, both, x, up, row);
    if (l->phase == SW_FORWARD || l->wanted & SW_OPERAND(DOWN)) {
        sw_ref hidden =
            SW_LET(l, "G * A * logistic(A) * B", sw_temporary_ref(l, 0, units, dtype), gate, a, b);
        if (l->phase == SW_FORWARD)
            multiply(l, 1, sw_value_ref(l, 0, SW_OUTPUT), hidden, down, row);
        else
            multiply(l, 1, sw_at_row(l, sw_gradient_ref(l, 0, DOWN), experts), hidden, seed, row);
    }
    if (!(l->wanted & ~SW_OPERAND(DOWN)))
        return;
    const sw_ref back = sw_temporary_ref(l, 'S', units, dtype);
    multiply(l, 1, back, seed, down, row);
    if (l->wanted & SW_OPERAND(GATE))
        SW_LET(l, "S * A * logistic(A) * B", sw_gradient_ref(l, 0, GATE), back, a, b);
    if (!(l->wanted & (SW_OPERAND(X) | SW_OPERAND(UP))))
        return;
    sw_ref slope = SW_LET(l, "S * G * logistic(A) * (P ? A : B * (1 + A * (1 - logistic(A))))",
                          sw_temporary_ref(l, 0, units | halves, dtype), back, gate, a, b,
                          sw_index_ref('P', halves));
    if (l->wanted & SW_OPERAND(X))
        multiply(l, 2, sw_gradient_ref(l, 0, X), slope, up, row);
    if (l->wanted & SW_OPERAND(UP))
        multiply(l, 2, sw_at_row(l, sw_gradient_ref(l, 0, UP), experts), slope, x, row);
}

/* The backward pass meets eight matrices to the forward's three, shared among four gradients. */
const sw_op sw_expert_rows[] = {
    {"experts",
     {[SW_FORWARD] = forward, [SW_BACKWARD] = backward},
     SW_SUM,
     .differentiable = SW_INPUTS & ~SW_IN1,
     .reads = {SW_INPUTS, 0, SW_INPUTS, SW_INPUTS, SW_INPUTS},
     .unit = SW_MATRIX_UNIT,
     .kind = SW_OP_EXPERTS,
     .work = 2,
     .gradient_work = 8.0 / 3 / 4,
     .points = expected_points,
     .routed = SW_OPERAND(X) | SW_OUT,
     .router = CHOSEN,
     .lower = lower},
    {0},
};

sw_node *sw_build_experts(sw_builder *b, sw_node *x, sw_node *chosen, sw_node *gates, sw_node *up,
                          sw_node *down)
{
    if (!sw_build_ok(b))
        return NULL;
    const int64_t count = down->shape.dim[0], width = down->shape.dim[1],
                  hidden = down->shape.dim[2], tokens = chosen->shape.dim[0];
    if (down->shape.rank != 3 || count < 2 || chosen->shape.rank != 2 ||
        !sw_shape_equal(&up->shape, &(sw_shape){3, {count, 2 * hidden, width}}) ||
        !sw_shape_equal(&x->shape, &(sw_shape){2, {tokens, width}}) ||
        !sw_shape_equal(&gates->shape, &chosen->shape))
        return sw_build_fail(
            b, "tokens %s, choices %s and experts %s and %s do not fit together",
            sw_build_shape_text(b, &x->shape), sw_build_shape_text(b, &chosen->shape),
            sw_build_shape_text(b, &up->shape), sw_build_shape_text(b, &down->shape));
    sw_draft draft = {sw_expert_rows,
                      5,
                      {x, chosen, gates, up, down},
                      .shape = x->shape,
                      .attributes = {.rank = 1, .bound = {count}}};
    sw_rule *rule = &draft.rule;
    const unsigned routing = SW_OPERAND(CHOSEN) | SW_OPERAND(GATE),
                   weights = SW_OPERAND(UP) | SW_OPERAND(DOWN);
    sw_rule_add(rule, tokens, SW_KEPT, TOKENS, SW_OPERAND(X) | routing | SW_OUT);
    sw_rule_add(rule, chosen->shape.dim[1], SW_WHOLE, CHOICES, routing);
    sw_rule_add(rule, count, SW_INDEXED, EXPERTS, weights);
    sw_rule_add(rule, 2, SW_WHOLE, HALVES, SW_OPERAND(UP));
    int units = sw_rule_add(rule, hidden, SW_REDUCED, HIDDEN, SW_OPERAND(UP));
    sw_rule_add(rule, width, SW_WHOLE, WIDTH, SW_OPERAND(X) | weights | SW_OUT);
    sw_rule_use(rule, units, SW_OPERAND(DOWN));
    return sw_build_finish(b, &draft);
}
