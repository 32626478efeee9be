/* Layer and RMS normalisation. The inputs are x, the gain and, for the first, the bias. */
#include <math.h>

#include "ops/rows.h"

enum { X, GAIN, BIAS };

static bool is_centred(const sw_point *p)
{
    return p->eval->node->op->statistics == SW_MOMENTS;
}

static double inverse_spread(const sw_point *p)
{
    double squares = sw_value_at(p, SW_STATISTICS)[is_centred(p) ? 2 : 0];
    return 1 / sqrt(squares / (double)p->columns.size + p->eval->node->attributes.epsilon);
}

static double normalised(const sw_point *p)
{
    return (*sw_value_at(p, X) - (is_centred(p) ? sw_value_at(p, SW_STATISTICS)[1] : 0)) *
           inverse_spread(p);
}

SW_POINTWISE_PHASE(summarise)
{
    double x = *sw_value_at(p, X);
    if (is_centred(p))
        sw_combiners[SW_MOMENTS].merge(sw_value_at(p, SW_STATISTICS), (double[]){1, x, 0});
    else
        *sw_value_at(p, SW_STATISTICS) += x * x;
}

SW_POINTWISE_PHASE(forward)
{
    *sw_value_at(p, SW_OUTPUT) =
        normalised(p) * *sw_value_at(p, GAIN) + (is_centred(p) ? *sw_value_at(p, BIAS) : 0);
}

SW_POINTWISE_PHASE(summarise_gradient)
{
    double seed = *sw_gradient_at(p, SW_OUTPUT) * *sw_value_at(p, GAIN),
           *sums = sw_gradient_at(p, SW_STATISTICS);
    sums[0] += seed * normalised(p);
    if (is_centred(p))
        sums[1] += seed;
}

SW_POINTWISE_PHASE(backward)
{
    double seed = *sw_gradient_at(p, SW_OUTPUT);
    if (p->eval->gradient[X]) {
        const double *sums = sw_gradient_at(p, SW_STATISTICS);
        double shared =
            (sums[0] * normalised(p) + (is_centred(p) ? sums[1] : 0)) / (double)p->columns.size;
        *sw_gradient_at(p, X) += (seed * *sw_value_at(p, GAIN) - shared) * inverse_spread(p);
    }
    if (p->eval->gradient[GAIN])
        *sw_gradient_at(p, GAIN) += seed * normalised(p);
    if (p->eval->gradient[BIAS])
        *sw_gradient_at(p, BIAS) += seed;
}

static void lower_summary(sw_lowering *l, bool centred)
{
    const sw_ref x = sw_value_ref(l, 'A', X), first = sw_value_ref(l, 'N', SW_STATISTICS);
    const sw_factors all = sw_loop_factors(l, 3);
    if (!centred) {
        sw_lower(l, (sw_statement){"A * A", all}, SW_REFS(first, x));
        return;
    }
    sw_lower(l, (sw_statement){"1", all}, SW_REFS(first));
    sw_ref sum = sw_lower(l, (sw_statement){"A", all},
                          SW_REFS(sw_temporary_ref(l, 'S', sw_loop_factors(l, 1), 0), x));
    sw_ref mean =
        SW_LET(l, "N > 0 ? S / N : 0", sw_component(sw_lettered(first, 'M'), 1), sum, first);
    sw_lower(l, (sw_statement){"(A - M) * (A - M)", all}, SW_REFS(sw_component(first, 2), x, mean));
}

#define HAT(before, after) (centred ? before "(A - M) * I" after : before "A * I" after)

static void lower(sw_lowering *l)
{
    const bool centred = l->node->op->statistics == SW_MOMENTS;
    if (l->phase == SW_SUMMARISE) {
        lower_summary(l, centred);
        return;
    }
    const double share = 1 / (double)sw_factors_size(l, sw_loop_factors(l, 2));
    const sw_ref squares = sw_value_ref(l, 'Q', SW_STATISTICS),
                 sums = sw_gradient_ref(l, 'T', SW_STATISTICS);
    sw_ref refs[] = {sw_value_ref(l, 0, SW_OUTPUT),
                     sw_value_ref(l, 'A', X),
                     sw_value_ref(l, 'B', GAIN),
                     sw_value_ref(l, 'C', BIAS),
                     sw_component(sw_lettered(squares, 'M'), 1),
                     sw_gradient_ref(l, 'G', SW_OUTPUT),
                     sums,
                     sw_component(sw_lettered(sums, 'U'), 1),
                     sw_temporary_ref(l, 'I', sw_loop_factors(l, 1), 0)};
    const int count = SW_COUNT(refs);
    if (l->wanted != SW_OPERAND(BIAS))
        sw_lower(
            l,
            (sw_statement){"1 / sqrt(Q * K + L)", .constant = {share, l->node->attributes.epsilon}},
            SW_REFS(refs[count - 1], sw_component(squares, centred ? 2 : 0)));
    if (l->phase == SW_FORWARD)
        sw_lower(l, (sw_statement){centred ? "(A - M) * I * B + C" : "A * I * B"}, refs, count);
    for (int i = 0; l->phase == SW_SUMMARISE_GRADIENT && i <= centred; i++) {
        refs[0] = sw_component(sums, i);
        sw_lower(l, (sw_statement){i ? "G * B" : HAT("G * B * ", "")}, refs, count);
    }
    const char *gradients[] = {centred ? "(G * B - (T * (A - M) * I + U) * K) * I"
                                       : "(G * B - T * A * I * K) * I",
                               HAT("G * ", ""), "G"};
    for (int i = X; i <= BIAS; i++)
        if (l->wanted & SW_OPERAND(i)) {
            refs[0] = sw_gradient_ref(l, 0, i);
            sw_lower(l, (sw_statement){gradients[i], .constant = {share}}, refs, count);
        }
}

#define COMMON                                                                                     \
    .phase = {summarise, forward, summarise_gradient, backward}, .differentiable = SW_INPUTS,      \
    .lower = lower, .reads = {SW_IN0 | SW_IN1 | SW_STATS, SW_IN0 | SW_STATS}

const sw_op sw_norm_rows[] = {
    {"layer_norm", COMMON, .kind = SW_OP_NORM, .statistics = SW_MOMENTS,
     .gradient_statistics = SW_SUM_PAIR, .work = 7},
    {"rms_norm", COMMON, .kind = SW_OP_NORM, .statistics = SW_SUM, .gradient_statistics = SW_SUM,
     .work = 4},
    {0},
};

sw_node *sw_build_layer_norm(sw_builder *b, sw_node *x, sw_node *gain, sw_node *bias, unsigned axes,
                             double epsilon)
{
    sw_draft draft = {&sw_norm_rows[0], 3, {x, gain, bias}, .attributes.epsilon = epsilon};
    return sw_draft_normalise(b, &draft, axes) ? sw_build_finish(b, &draft) : NULL;
}

sw_node *sw_build_rms_norm(sw_builder *b, sw_node *x, sw_node *gain, unsigned axes, double epsilon)
{
    sw_draft draft = {&sw_norm_rows[1], 2, {x, gain}, .attributes.epsilon = epsilon};
    return sw_draft_normalise(b, &draft, axes) ? sw_build_finish(b, &draft) : NULL;
}
