/* Softmax and its kin, whose statistics are each row's log-sum-exp. */
#include <math.h>

#include "graph/tally.h"
#include "ops/rows.h"

static double log_probability(const sw_point *p)
{
    const double *statistics = sw_value_at(p, SW_STATISTICS);
    return *sw_value_at(p, 0) - statistics[0] - log(statistics[1]);
}

SW_POINTWISE_PHASE(summarise)
{
    sw_combiners[SW_LOG_SUM_EXP].merge(sw_value_at(p, SW_STATISTICS),
                                       (double[]){*sw_value_at(p, 0), 1});
}

SW_POINTWISE_PHASE(softmax_forward)
{
    *sw_value_at(p, SW_OUTPUT) = exp(log_probability(p));
}

SW_POINTWISE_PHASE(softmax_summarise_gradient)
{
    *sw_gradient_at(p, SW_STATISTICS) += *sw_gradient_at(p, SW_OUTPUT) * *sw_value_at(p, SW_OUTPUT);
}

SW_POINTWISE_PHASE(softmax_backward)
{
    *sw_gradient_at(p, 0) += *sw_value_at(p, SW_OUTPUT) *
                             (*sw_gradient_at(p, SW_OUTPUT) - *sw_gradient_at(p, SW_STATISTICS));
}

SW_POINTWISE_PHASE(log_forward)
{
    *sw_value_at(p, SW_OUTPUT) = log_probability(p);
}

SW_POINTWISE_PHASE(log_summarise_gradient)
{
    *sw_gradient_at(p, SW_STATISTICS) += *sw_gradient_at(p, SW_OUTPUT);
}

SW_POINTWISE_PHASE(log_backward)
{
    *sw_gradient_at(p, 0) += *sw_gradient_at(p, SW_OUTPUT) -
                             exp(*sw_value_at(p, SW_OUTPUT)) * *sw_gradient_at(p, SW_STATISTICS);
}

/* A cross-entropy weighs each label by the attribute `scale`. One that ignores padding has the
 * weight as an input instead. */
enum { LOGITS, LABELS, WEIGHT };

static bool ignores_padding(const sw_node *node)
{
    return node->input_count > WEIGHT;
}

static bool is_padding(const sw_node *node, double label)
{
    return ignores_padding(node) && label == SW_IGNORED_LABEL;
}

static double label_weight(const sw_evaluation *eval)
{
    return ignores_padding(eval->node) ? *eval->value[WEIGHT] : eval->node->attributes.scale;
}

static bool is_label(const sw_point *p)
{
    return *sw_value_at(p, 1) == (double)p->columns.index[p->column];
}

/* Only the device that has a row's label adds the row, so the loss is a partial sum. */
static void add_entropy(const sw_point *p)
{
    if (is_label(p))
        *p->eval->value[SW_OUTPUT] -= label_weight(p->eval) * log_probability(p);
}

static sw_status entropy_forward(sw_evaluation *eval)
{
    sw_loop rows = sw_evaluation_loop(eval, 0);
    int64_t classes = eval->node->attributes.bound[0];
    for (int64_t row = 0; row < rows.count; row++) {
        double label = eval->value[1][rows.at[1][row]];
        if (!(label >= 0 && label < (double)classes) && !is_padding(eval->node, label))
            return sw_fail(eval->err, SW_EINPUT,
                           "label %.0f is out of range for %" PRId64 " classes", label, classes);
    }
    return sw_each_point(eval, add_entropy);
}

SW_POINTWISE_PHASE(entropy_backward)
{
    if (!is_padding(p->eval->node, *sw_value_at(p, LABELS)))
        *sw_gradient_at(p, 0) += *p->eval->gradient[SW_OUTPUT] * label_weight(p->eval) *
                                 (exp(log_probability(p)) - is_label(p));
}

enum { SOFTMAX, LOG_SOFTMAX, CROSS_ENTROPY };

/* A row's statistics: the largest value M, and the sum S of exp(value - M). */
typedef struct {
    sw_ref x, largest, sum;
    sw_factors rows, all;
} row_refs;

static row_refs refer(const sw_lowering *l)
{
    return (row_refs){sw_value_ref(l, 'A', 0), sw_value_ref(l, 'M', SW_STATISTICS),
                      sw_component(sw_value_ref(l, 'S', SW_STATISTICS), 1), sw_loop_factors(l, 1),
                      sw_loop_factors(l, 3)};
}

static void lower_summary(sw_lowering *l, const row_refs *r)
{
    sw_lower(l, (sw_statement){"A", r->all, .combiner = SW_MAXIMUM}, SW_REFS(r->largest, r->x));
    sw_lower(l, (sw_statement){"exp_below(A, M)", r->all}, SW_REFS(r->sum, r->x, r->largest));
}

static void lower_softmax(sw_lowering *l)
{
    bool is_log = l->node->op == &sw_softmax_rows[LOG_SOFTMAX];
    row_refs r = refer(l);
    sw_ref y = sw_value_ref(l, 'Y', SW_OUTPUT), seed = sw_gradient_ref(l, 'G', SW_OUTPUT),
           total = sw_gradient_ref(l, 'T', SW_STATISTICS);
    if (l->phase == SW_SUMMARISE) {
        lower_summary(l, &r);
    } else if (l->phase == SW_FORWARD) {
        sw_ref scale =
            SW_LET(l, is_log ? "log(S)" : "1 / S", sw_temporary_ref(l, 'N', r.rows, 0), r.sum);
        /* Apart, so that a kernel can tell that the summary has computed it already. */
        sw_ref shifted = SW_LET(l, is_log ? "A - M" : "exp_below(A, M)",
                                sw_temporary_ref(l, 'E', r.all, 0), r.x, r.largest);
        SW_LET(l, is_log ? "E - N" : "E * N", y, shifted, scale);
    } else if (l->phase == SW_SUMMARISE_GRADIENT) {
        SW_LET(l, is_log ? "G" : "G * Y", total, seed, y);
    } else {
        SW_LET(l, is_log ? "G - exp(Y) * T" : "Y * (G - T)", sw_gradient_ref(l, 0, 0), seed, y,
               total);
    }
}

/* Each row's label as the device's own class: -1 if another device has it, and -2 for padding. */
static sw_ref lower_padded_label(sw_lowering *l, sw_factors rows, sw_factors classes)
{
    const sw_ref whole =
        sw_lower(l,
                 (sw_statement){
                     sw_format(l->arena, "A == %d ? -2 : sw_checked(@, A, 0, K)", SW_IGNORED_LABEL),
                     .constant = {(double)l->node->attributes.bound[0]}, .work = 1},
                 SW_REFS(sw_temporary_ref(l, 'R', rows, SW_I64), sw_value_ref(l, 'A', LABELS)));
    return sw_lower(l,
                    (sw_statement){"R < 0 ? R : sw_span_local($, R)", .span = classes, .work = 1},
                    SW_REFS(sw_temporary_ref(l, 'R', rows, SW_I64), whole));
}

static void lower_entropy(sw_lowering *l)
{
    row_refs r = refer(l);
    if (l->phase == SW_SUMMARISE) {
        lower_summary(l, &r);
        return;
    }
    const bool is_padded = ignores_padding(l->node);
    const double scale = l->node->attributes.scale;
    const sw_factors classes = r.all & ~r.rows;
    const sw_ref weight = sw_value_ref(l, 'N', WEIGHT),
                 label = is_padded ? lower_padded_label(l, r.rows, classes)
                                   : sw_lower_address(l, classes, 0, false);
    if (l->phase == SW_FORWARD) {
        sw_lower(l,
                 (sw_statement){is_padded ? "R < 0 ? 0 : N * (log(S) - (A - M))"
                                          : "R < 0 ? 0 : K * (log(S) - (A - M))",
                                .constant = {scale}},
                 SW_REFS(sw_value_ref(l, 0, SW_OUTPUT), label, sw_at_row(l, r.x, classes),
                         r.largest, r.sum, weight));
        return;
    }
    /* The labels are compared apart, since an int64 would make the whole formula float64. */
    const sw_ref is_named = SW_LET(l, "R == C", sw_temporary_ref(l, 'H', r.all, SW_BOOL), label,
                                   sw_index_ref('C', classes));
    const sw_ref counts =
        is_padded ? SW_LET(l, "R != -2", sw_temporary_ref(l, 'W', r.all, SW_BOOL), label)
                  : (sw_ref){SW_ONE_SLOT, 'W'};
    sw_lower(l,
             (sw_statement){is_padded ? "G * N * W * (exp_below(A, M) * (1 / S) - H)"
                                      : "G * K * (exp_below(A, M) * (1 / S) - H)",
                            .constant = {scale}},
             SW_REFS(sw_gradient_ref(l, 0, 0), sw_gradient_ref(l, 'G', SW_OUTPUT), r.x, r.largest,
                     r.sum, is_named, weight, counts));
}

#define COMMON .statistics = SW_LOG_SUM_EXP, .differentiable = SW_IN0, .work = 8

const sw_op sw_softmax_rows[] = {
    [SOFTMAX] = {"softmax",
                 {summarise, softmax_forward, softmax_summarise_gradient, softmax_backward},
                 COMMON,
                 .gradient_statistics = SW_SUM,
                 .reads = {SW_OUT},
                 .kind = SW_OP_SOFTMAX,
                 .lower = lower_softmax},
    [LOG_SOFTMAX] = {"log_softmax",
                     {summarise, log_forward, log_summarise_gradient, log_backward},
                     COMMON,
                     .gradient_statistics = SW_SUM,
                     .reads = {SW_OUT},
                     .kind = SW_OP_SOFTMAX,
                     .lower = lower_softmax},
    [CROSS_ENTROPY] = {"cross_entropy",
                       {summarise, entropy_forward, NULL, entropy_backward},
                       SW_SUM,
                       COMMON,
                       .reads = {SW_IN0 | SW_IN1 | SW_IN2 | SW_STATS},
                       .kind = SW_OP_LOSS,
                       .lower = lower_entropy},
    {0},
};

sw_node *sw_build_softmax(sw_builder *b, sw_node *x, unsigned axes)
{
    sw_draft draft = {&sw_softmax_rows[SOFTMAX], 1, {x}};
    return sw_draft_normalise(b, &draft, axes) ? sw_build_finish(b, &draft) : NULL;
}

sw_node *sw_build_log_softmax(sw_builder *b, sw_node *x, unsigned axes)
{
    sw_draft draft = {&sw_softmax_rows[LOG_SOFTMAX], 1, {x}};
    return sw_draft_normalise(b, &draft, axes) ? sw_build_finish(b, &draft) : NULL;
}

sw_node *sw_build_cross_entropy(sw_builder *b, sw_node *logits, sw_node *labels)
{
    if (!sw_build_ok(b))
        return NULL;
    sw_shape rows = logits->shape;
    if (--rows.rank < 0 || !sw_shape_equal(&rows, &labels->shape))
        return sw_build_fail(b, "labels %s do not fit scores of shape %s",
                             sw_build_shape_text(b, &labels->shape),
                             sw_build_shape_text(b, &logits->shape));
    int64_t classes = logits->shape.dim[rows.rank];
    sw_draft draft = {&sw_softmax_rows[CROSS_ENTROPY],
                      2,
                      {logits, labels},
                      .attributes = {.scale = 1 / (double)sw_shape_elements(&rows),
                                     .rank = 1,
                                     .bound = {classes}}};
    for (int d = 0; d < rows.rank; d++)
        sw_rule_add(&draft.rule, rows.dim[d], SW_REDUCED, 0, SW_IN0 | SW_IN1 | SW_STATS);
    sw_rule_add(&draft.rule, classes, SW_REDUCED, 1, SW_IN0);
    return sw_build_finish(b, &draft);
}

sw_node *sw_build_padded_cross_entropy(sw_builder *b, sw_node *logits, sw_node *labels)
{
    sw_node *loss = sw_build_cross_entropy(b, logits, labels);
    if (!loss || !loss->op)
        return loss;
    /* Until labels are fed, the weight is that of a batch without padding. */
    sw_node *weight = sw_build_constant(b, sw_dtype_precise(loss->dtype), &(sw_shape){0},
                                        &loss->attributes.scale);
    weight->name = "label_weight";
    weight->data.is_tally = true;
    loss->input[loss->input_count++] = weight;
    return loss;
}
