/* The short convolution before a scan: causal, a filter for each channel, then a bias and SiLU.
 *
 * It is one kernel, so training saves only its input. The attribute `step` is the dilation.
 */
#include "ops/family.h"
#include "ops/formulas.h"

enum { X, WEIGHT, BIAS, INPUTS };
enum { LINES, TIME, TAPS };

typedef struct {
    sw_evaluation *eval;
    sw_loop time, taps;
    int64_t at[SW_OPERANDS], t; /* of the sample and the channel; and the position */
} walker;

/* Where a tap reads x; or -1, before the sequence. */
static int64_t source_of(const walker *w, int64_t tap)
{
    const int64_t t = w->t - (w->taps.count - 1 - tap) * w->eval->node->attributes.step;
    return t < 0 ? -1 : w->at[X] + w->time.at[X][t];
}

static int64_t weight_of(const walker *w, int64_t tap)
{
    return w->at[WEIGHT] + w->taps.at[WEIGHT][tap];
}

static double filtered(const walker *w)
{
    double *const *value = w->eval->value, sum = value[BIAS][w->at[BIAS]];
    for (int64_t tap = 0; tap < w->taps.count; tap++)
        if (source_of(w, tap) >= 0)
            sum += value[X][source_of(w, tap)] * value[WEIGHT][weight_of(w, tap)];
    return sum;
}

static void convolve(const walker *w)
{
    const double sum = filtered(w);
    w->eval->value[SW_OUTPUT][w->at[SW_OUTPUT] + w->time.at[SW_OUTPUT][w->t]] = sum * logistic(sum);
}

static void pass_back(const walker *w)
{
    double *const *value = w->eval->value, *const *gradient = w->eval->gradient;
    const double sum = filtered(w), gate = logistic(sum),
                 slope = gradient[SW_OUTPUT][w->at[SW_OUTPUT] + w->time.at[SW_OUTPUT][w->t]] *
                         gate * (1 + sum * (1 - gate));
    if (gradient[BIAS])
        gradient[BIAS][w->at[BIAS]] += slope;
    for (int64_t tap = 0; tap < w->taps.count; tap++) {
        const int64_t source = source_of(w, tap), weight = weight_of(w, tap);
        if (source >= 0 && gradient[X])
            gradient[X][source] += slope * value[WEIGHT][weight];
        if (source >= 0 && gradient[WEIGHT])
            gradient[WEIGHT][weight] += slope * value[X][source];
    }
}

static sw_status walk(sw_evaluation *eval, void (*visit)(const walker *))
{
    const sw_loop lines = sw_evaluation_loop(eval, LINES);
    walker w = {eval, sw_evaluation_loop(eval, TIME), sw_evaluation_loop(eval, TAPS)};
    for (int64_t line = 0; line < lines.count; line++) {
        for (int i = 0; i < SW_OPERANDS; i++)
            w.at[i] = lines.at[i][line];
        for (w.t = 0; w.t < w.time.count; w.t++)
            visit(&w);
    }
    return SW_OK;
}

static sw_status forward(sw_evaluation *eval)
{
    return walk(eval, convolve);
}

static sw_status backward(sw_evaluation *eval)
{
    return walk(eval, pass_back);
}

static void lower(sw_lowering *l)
{
    sw_lower_routine(l, l->phase == SW_FORWARD ? "sw_filter" : "sw_filter_backward",
                     (double)l->node->attributes.step);
}

const sw_op sw_short_conv_rows[] = {
    {"short_conv",
     {NULL, forward, NULL, backward},
     .differentiable = SW_INPUTS,
     .reads = {SW_INPUTS, SW_INPUTS, SW_INPUTS},
     .kind = SW_OP_SCAN,
     .unit = SW_ATTENTION_UNIT,
     .sees_positions = true,
     .work = 2,
     .gradient_work = 3.0 / 2, /* it filters again */
     .free_gradients = SW_OPERAND(BIAS),
     .lower = lower},
    {0},
};

sw_node *sw_build_short_conv(sw_builder *b, sw_node *x, sw_node *weight, sw_node *bias,
                             int64_t dilation)
{
    if (!sw_build_ok(b))
        return NULL;
    const int64_t *size = x->shape.dim;
    const bool has_bias = bias->shape.rank > 0;
    if (x->shape.rank != 3 || weight->shape.rank != 2 || weight->shape.dim[0] != size[2] ||
        (has_bias && !sw_shape_equal(&bias->shape, &(sw_shape){1, {size[2]}})))
        return sw_build_fail(b, "input %s, weight %s and bias %s do not fit together",
                             sw_build_shape_text(b, &x->shape),
                             sw_build_shape_text(b, &weight->shape),
                             sw_build_shape_text(b, &bias->shape));
    if (dilation < 1 || dilation > SW_MAX_ELEMENTS / SW_MAX(weight->shape.dim[1], 1))
        return sw_build_fail(b, "the dilation is not positive, or is too large");
    sw_draft draft = {sw_short_conv_rows,
                      INPUTS,
                      {x, weight, bias},
                      .shape = x->shape,
                      .attributes.step = dilation};
    sw_rule_add(&draft.rule, size[0], SW_KEPT, LINES, SW_IN0 | SW_OUT);
    sw_rule_add(&draft.rule, size[1], SW_WHOLE, TIME, SW_IN0 | SW_OUT);
    sw_rule_add(&draft.rule, size[2], SW_KEPT, LINES,
                SW_IN0 | SW_IN1 | (has_bias ? SW_IN2 : 0) | SW_OUT);
    sw_rule_add(&draft.rule, weight->shape.dim[1], SW_WHOLE, TAPS, SW_IN1);
    return sw_build_finish(b, &draft);
}
