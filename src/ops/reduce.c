/* Reductions, and scatters that combine: a scatter is a reduction whose target is picked by data.
 *
 * Loop 0 is kept and loop 1 reduced. A scatter's second input holds the indices: loop 2 is the
 * target, and loop 3 the parts of one index. The result is multiplied by the attribute `scale`.
 */
#include "ops/reduce.h"

#include <math.h>

/* One element of the input, and the result that it goes into. */
typedef struct {
    int64_t input, output, statistics;
} offsets;

typedef void visitor(sw_evaluation *eval, const offsets *at);

static sw_status walk(sw_evaluation *eval, visitor *visit)
{
    sw_loop kept = sw_evaluation_loop(eval, 0), reduced = sw_evaluation_loop(eval, 1);
    sw_loop target = sw_evaluation_loop(eval, 2), parts = sw_evaluation_loop(eval, 3);
    const int64_t *held = sw_loop_steps(eval, &target);
    for (int64_t k = 0; k < kept.count; k++)
        for (int64_t r = 0; r < reduced.count; r++) {
            int64_t address = 0;
            if (eval->node->input_count > 1)
                SW_TRY(sw_evaluation_address(&address, eval,
                                             eval->value[1] + kept.at[1][k] + reduced.at[1][r],
                                             parts.at[1]));
            if (address >= 0 && held[address] >= 0)
                visit(eval, &(offsets){kept.at[0][k] + reduced.at[0][r],
                                       kept.at[SW_OUTPUT][k] + target.at[SW_OUTPUT][held[address]],
                                       kept.at[SW_STATISTICS][k] +
                                           target.at[SW_STATISTICS][held[address]]});
        }
    return SW_OK;
}

static void merge(sw_evaluation *eval, const offsets *at)
{
    double value = eval->value[0][at->input] * eval->node->attributes.scale;
    sw_combiners[eval->node->op->combiner].merge(&eval->value[SW_OUTPUT][at->output], &value);
}

static sw_status forward(sw_evaluation *eval)
{
    int64_t count = sw_evaluation_loop(eval, 0).count * sw_evaluation_loop(eval, 2).count;
    sw_fill_identity(eval->value[SW_OUTPUT], count, eval->node->op->combiner);
    return walk(eval, merge);
}

static void count_tie(sw_evaluation *eval, const offsets *at)
{
    eval->gradient[SW_STATISTICS][at->statistics] +=
        eval->value[0][at->input] == eval->value[SW_OUTPUT][at->output];
}

static void multiply_nonzero(sw_evaluation *eval, const offsets *at)
{
    double value = eval->value[0][at->input], entry[] = {value == 0 ? 1 : value, value == 0};
    sw_combiners[SW_NONZERO_PRODUCT].merge(&eval->gradient[SW_STATISTICS][2 * at->statistics],
                                           entry);
}

static sw_status summarise_gradient(sw_evaluation *eval)
{
    return walk(eval, eval->node->op->combiner == SW_PRODUCT ? multiply_nonzero : count_tie);
}

static double slope(const sw_evaluation *eval, const offsets *at)
{
    sw_combiner combiner = eval->node->op->combiner;
    if (combiner == SW_SUM)
        return eval->node->attributes.scale;
    const double value = eval->value[0][at->input], *summary = eval->gradient[SW_STATISTICS];
    if (combiner != SW_PRODUCT)
        return value == eval->value[SW_OUTPUT][at->output] ? 1 / summary[at->statistics] : 0;
    return summary[2 * at->statistics + 1] != (value == 0)
               ? 0
               : summary[2 * at->statistics] / (value == 0 ? 1 : value);
}

static void pass_back(sw_evaluation *eval, const offsets *at)
{
    eval->gradient[0][at->input] += eval->gradient[SW_OUTPUT][at->output] * slope(eval, at);
}

static sw_status backward(sw_evaluation *eval)
{
    return walk(eval, pass_back);
}

static void add_square(sw_evaluation *eval, const offsets *at)
{
    double value = eval->value[0][at->input];
    eval->value[SW_OUTPUT][at->output] += 0.5 * eval->node->attributes.scale * value * value;
}

static sw_status square_forward(sw_evaluation *eval)
{
    return walk(eval, add_square);
}

static void pass_square_back(sw_evaluation *eval, const offsets *at)
{
    eval->gradient[0][at->input] += eval->gradient[SW_OUTPUT][at->output] *
                                    eval->node->attributes.scale * eval->value[0][at->input];
}

static sw_status square_backward(sw_evaluation *eval)
{
    return walk(eval, pass_square_back);
}

/* A reference that has the output's factors, at the element that an input's goes to. */
static sw_ref at_target(const sw_lowering *l, sw_ref ref, double absent)
{
    ref.absent = absent;
    return l->node->input_count > 1 ? sw_at_row(l, ref, sw_loop_factors(l, 1U << 2)) : ref;
}

static void lower(sw_lowering *l)
{
    const sw_node *node = l->node;
    const sw_combiner combiner = node->op->combiner;
    const sw_ref summary = sw_gradient_ref(l, 'S', SW_STATISTICS),
                 zeros = at_target(l, sw_component(sw_lettered(summary, 'Z'), 1), 0);
    const bool is_square = node->op->phase[SW_FORWARD] == square_forward,
               is_scaled = node->attributes.scale != 1;
    sw_statement s = {.domain = sw_loop_factors(l, 3), .constant = {node->attributes.scale}};
    sw_ref refs[] = {at_target(l, summary, 0),
                     sw_value_ref(l, 'A', 0),
                     at_target(l, sw_value_ref(l, 'Y', SW_OUTPUT), NAN),
                     at_target(l, sw_gradient_ref(l, 'G', SW_OUTPUT), 0),
                     at_target(l, summary, 0),
                     zeros,
                     {SW_ONE_SLOT, 'R'}};
    int count = SW_COUNT(refs) - 1;
    if (node->input_count > 1)
        refs[count++] =
            sw_lower_address(l, sw_loop_factors(l, 1U << 2), sw_loop_factors(l, 1U << 3), true);
    if (l->phase == SW_FORWARD) {
        refs[0] = refs[2];
        s.formula = is_square ? "0.5 * K * A * A" : is_scaled ? "A * K" : "A";
        s.combiner = combiner;
    } else if (l->phase == SW_BACKWARD) {
        refs[0] = sw_gradient_ref(l, 0, 0);
        s.formula = is_square                ? "G * K * A"
                    : combiner == SW_SUM     ? "G * K"
                    : combiner == SW_PRODUCT ? "Z != (A == 0) ? 0 : G * S / (A == 0 ? 1 : A)"
                                             : "A == Y ? G / S : 0";
    } else if (combiner == SW_PRODUCT) {
        sw_lower(l, (sw_statement){"A == 0 ? 1 : A", s.domain, .combiner = SW_PRODUCT}, refs,
                 count);
        refs[0] = zeros;
        s.formula = "A == 0";
    } else {
        s.formula = "A == Y";
    }
    sw_lower(l, s, refs, count);
}

#define COMMON .differentiable = SW_IN0, .work = 1, .lower = lower
#define SUM {NULL, forward, NULL, backward}, SW_SUM, .linear = SW_IN0, .reads = {SW_IN1}, COMMON
#define SUMMARISED(combiner, summary, read)                                                        \
    {NULL, forward, summarise_gradient, backward}, combiner,                                       \
        .gradient_statistics = (summary), .reads = {SW_IN0 | SW_IN1 | (read)}, COMMON

/* The first two runs are in the order of sw_combiner. */
enum { REDUCE = -SW_SUM, SCATTER = REDUCE + 4, MEAN = 8, MEAN_SQUARE };

const sw_op sw_reduce_rows[] = {
    {"reduce_sum", SUM},
    {"reduce_product", SUMMARISED(SW_PRODUCT, SW_NONZERO_PRODUCT, 0)},
    {"reduce_min", SUMMARISED(SW_MINIMUM, SW_SUM, SW_OUT)},
    {"reduce_max", SUMMARISED(SW_MAXIMUM, SW_SUM, SW_OUT)},
    {"scatter_sum", SUM, .kind = SW_OP_SCATTER},
    {"scatter_product", SUMMARISED(SW_PRODUCT, SW_NONZERO_PRODUCT, 0), .kind = SW_OP_SCATTER},
    {"scatter_min", SUMMARISED(SW_MINIMUM, SW_SUM, SW_OUT), .kind = SW_OP_SCATTER},
    {"scatter_max", SUMMARISED(SW_MAXIMUM, SW_SUM, SW_OUT), .kind = SW_OP_SCATTER},
    [MEAN] = {"mean", SUM},
    [MEAN_SQUARE] = {"mean_square",
                     {NULL, square_forward, NULL, square_backward},
                     SW_SUM,
                     .reads = {SW_IN0},
                     COMMON},
    {0},
};

const sw_op *sw_scatter_row(sw_combiner combiner)
{
    return &sw_reduce_rows[SCATTER + (int)combiner];
}

static sw_node *build(sw_builder *b, int row, sw_node *x, unsigned axes, bool keep)
{
    if (!sw_build_ok(b))
        return NULL;
    sw_draft draft = {&sw_reduce_rows[row], 1, {x}, .attributes = {.scale = 1, .axes = axes}};
    for (int d = 0; d < x->shape.rank; d++) {
        bool reduced = axes >> d & 1;
        if (keep || !reduced)
            sw_shape_append(&draft.shape, reduced ? 1 : x->shape.dim[d]);
        if (reduced && row >= MEAN)
            draft.attributes.scale /= (double)x->shape.dim[d];
        sw_rule_add(&draft.rule, x->shape.dim[d], reduced ? SW_REDUCED : SW_KEPT, reduced,
                    reduced ? SW_IN0 : SW_IN0 | SW_OUT | SW_STATS);
    }
    return sw_build_finish(b, &draft);
}

sw_node *sw_build_reduce(sw_builder *b, sw_combiner combiner, sw_node *x, unsigned axes, bool keep)
{
    return build(b, REDUCE + (int)combiner, x, axes, keep);
}

sw_node *sw_build_mean(sw_builder *b, sw_node *x, unsigned axes, bool keep)
{
    return build(b, MEAN, x, axes, keep);
}

sw_node *sw_build_mean_square(sw_builder *b, sw_node *x)
{
    return build(b, MEAN_SQUARE, x, ~0U, false);
}
