/* loss.c - classification losses, over scores [batch, classes, ...] and labels [batch, ...]. */
#include "import/onnx/compose.h"

enum { SCORES, LABELS, WEIGHTS };
enum { MEAN, SUM, UNREDUCED };

/* A file without marks has its class weights taken for a parameter, but no framework trains them.
 */
static void keep_from_training(const sw_graph *graph, sw_node *weights)
{
    bool has_other_use = weights->kind != SW_PARAMETER;
    for (int id = weights->id; id < graph->nodes.count && !has_other_use; id++)
        for (int i = 0; i < graph->nodes.at[id]->input_count; i++)
            has_other_use |= graph->nodes.at[id]->input[i] == weights;
    if (!has_other_use)
        weights->kind = SW_CONSTANT;
}

static sw_node *negative_log_likelihood(sw_call *c, sw_node *log_probabilities)
{
    static const char *const reductions[] = {"mean", "sum", "none", NULL};
    int reduction = sw_call_choice(c, "reduction", reductions);
    sw_node *labels = c->input[LABELS], *counted = NULL, *weight = NULL;
    sw_dtype dtype = c->input[SCORES]->dtype;
    if (sw_call_attribute(c, "ignore_index", SW_ATTRIBUTE_INT)) {
        double ignored = (double)sw_call_int(c, "ignore_index", 0);
        counted = SW_MAP(c->b, "not", sw_call_with(c, "equal", labels, ignored));
        labels = sw_call_keep(c, counted, labels, 0);
    }
    sw_node *picked =
        sw_build_gather_elements(c->b, log_probabilities, sw_call_new_axis(c, labels, 1), 1);
    sw_node *loss = SW_MAP(c->b, "neg", sw_call_pick(c, picked, 1, 0));
    if (c->input[WEIGHTS]) {
        if (c->pass_set >= 2)
            keep_from_training(c->b->graph, c->input[WEIGHTS]);
        weight = sw_build_gather(
            c->b, SW_INPUT_OF_SHAPE(c, WEIGHTS, c->input[SCORES]->shape.dim[1]), labels, 0);
        loss = SW_MAP(c->b, "mul", loss, weight);
    }
    if (counted) {
        loss = sw_call_keep(c, counted, loss, 0);
        weight = sw_call_keep(c, counted, weight ? weight : sw_build_scalar(c->b, dtype, 1), 0);
    }
    unsigned all = sw_axes_from(0, c->input[LABELS]->shape.rank);
    if (reduction == UNREDUCED)
        return loss;
    if (reduction == MEAN && !weight)
        return sw_build_mean(c->b, loss, all, false);
    loss = sw_build_reduce(c->b, SW_SUM, loss, all, false);
    return reduction == SUM
               ? loss
               : SW_MAP(c->b, "div", loss, sw_build_reduce(c->b, SW_SUM, weight, all, false));
}

static bool labels_fit(sw_call *c)
{
    const sw_shape *scores = &c->input[SCORES]->shape;
    int64_t sizes[SW_MAX_RANK];
    if (!sw_call_has_rank(c, SCORES, 2, SW_MAX_RANK))
        return false;
    for (int d = 0; d < scores->rank - 1; d++)
        sizes[d] = scores->dim[d + (d > 0)];
    return sw_call_shaped(c, LABELS, sizes, scores->rank - 1);
}

static sw_node *likelihood_loss(sw_call *c)
{
    return labels_fit(c) ? negative_log_likelihood(c, c->input[SCORES]) : NULL;
}

static sw_node *cross_entropy_loss(sw_call *c)
{
    if (!labels_fit(c))
        return NULL;
    c->output[1] = sw_build_log_softmax(c->b, c->input[SCORES], 1U << 1);
    return negative_log_likelihood(c, c->output[1]);
}

const sw_onnx_row sw_onnx_loss_rows[] = {
    {"NegativeLogLikelihoodLoss", likelihood_loss, 2, 3, "ignore_index reduction"},
    {"SoftmaxCrossEntropyLoss", cross_entropy_loss, 2, 3, "ignore_index reduction"},
    {0},
};
