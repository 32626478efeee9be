#include "passes/prepare.h"

#include <string.h>

#include "passes/compound.h"

static void retype(sw_graph *graph, sw_dtype dtype)
{
    for (int id = 0, count = graph->nodes.count; id < count; id++) {
        sw_node *node = graph->nodes.at[id];
        sw_error unused;
        if (sw_node_uncast(node) != node)
            sw_node_become(node, sw_build_copy(&(sw_builder){graph, &unused}, node->input[0]));
        if (sw_dtype_is_float(node->dtype))
            node->dtype = dtype;
    }
}

static sw_status find_scored_output(sw_node **out, const sw_graph *graph, const char *loss,
                                    sw_error *err)
{
    const char **names = SW_NEW(graph->arena, const char *, graph->outputs.count + 2);
    bool is_named = loss && strcmp(loss, "cross-entropy") != 0;
    *out = is_named ? NULL : graph->outputs.at[0];
    names[graph->outputs.count] = "cross-entropy";
    for (int i = graph->outputs.count - 1; i >= 0; i--) {
        sw_node *output = graph->outputs.at[i];
        names[i] = output->tensor;
        if (is_named ? !strcmp(loss, output->tensor)
                     : !loss && sw_dtype_is_float(output->dtype) &&
                           sw_shape_elements(&output->shape) == 1)
            *out = output;
    }
    if (!*out)
        return sw_fail_unknown(err, "loss", loss, names);
    if (!sw_dtype_is_float((*out)->dtype))
        return sw_fail(err, SW_EINPUT,
                       "the output '%s' is %s, so it gives no loss; name another with --loss",
                       (*out)->tensor, sw_dtype_name((*out)->dtype));
    return SW_OK;
}

static sw_status add_loss(sw_graph *graph, const char *loss, sw_error *err)
{
    sw_builder b = {graph, err, "labels"};
    sw_node *scored;
    SW_TRY(find_scored_output(&scored, graph, loss, err));
    if (loss && !strcmp(loss, "cross-entropy")) {
        sw_shape rows = scored->shape;
        rows.rank = SW_MAX(rows.rank - 1, 0);
        sw_node *labels = sw_build_leaf(&b, SW_INPUT, SW_I64, &rows);
        labels->tensor = "labels";
        b.name = "loss";
        graph->loss = sw_build_cross_entropy(&b, scored, labels);
    } else {
        b.name = "loss";
        graph->loss =
            sw_shape_elements(&scored->shape) == 1 ? scored : sw_build_mean_square(&b, scored);
    }
    SW_TRY_AT(b.status, err, "the loss of '%s'", scored->tensor);
    if (graph->loss != scored)
        SW_PUSH(graph->arena, graph->outputs, graph->loss);
    return SW_OK;
}

static sw_status freeze(sw_graph *graph, const char *glob, sw_error *err)
{
    bool found = false;
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_PARAMETER && sw_node_matches(node, glob, graph->arena)) {
            found = node->frozen = true;
            if (node->tie)
                node->tie->frozen = true;
        }
    return found ? SW_OK : sw_fail(err, SW_EINPUT, "--freeze '%s' matches no parameter", glob);
}

static bool is_view(const sw_node *node)
{
    return node->kind == SW_OPERATOR && node->op->is_view;
}

/* A view that is an output has to exist, so its readers keep reading it. */
static void absorb_views(sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        for (int i = 0; i < node->input_count && !node->unknown_type; i++)
            while (is_view(node->input[i]) && !node->input[i]->is_output &&
                   sw_rule_absorb(&node->rule, i, &node->input[i]->rule))
                node->input[i] = node->input[i]->input[0];
}

/* A view that remains is written by its producer directly, if nothing else reads that. */
static void sink_views(sw_graph *graph)
{
    int *readers = SW_NEW(graph->arena, int, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes)
        for (int i = 0; i < node->input_count; i++)
            readers[node->input[i]->id]++;
    SW_EACH_NODE (view, graph->nodes) {
        sw_node *producer = view->input[0];
        if (!is_view(view) || producer->kind != SW_OPERATOR || producer->is_output ||
            producer->unknown_type || readers[producer->id] > 1 ||
            view->rule.operand[0].count != view->rule.operand[SW_OUTPUT].count)
            continue;
        sw_rule inverse = view->rule;
        inverse.operand[0] = view->rule.operand[SW_OUTPUT];
        inverse.operand[SW_OUTPUT] = view->rule.operand[0];
        if (!sw_rule_absorb(&producer->rule, SW_OUTPUT, &inverse))
            continue;
        sw_node_become(view, producer);
        view->is_always_recomputed = producer->is_always_recomputed;
        view->name = producer->name;
        view->module = producer->module;
    }
}

static bool is_product(const sw_node *node)
{
    return node->op && node->op->unit == SW_MATRIX_UNIT;
}

static void mark_biases(sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        for (int i = 0; i < 2 && sw_node_is(node, "add"); i++)
            node->adds_bias |=
                is_product(node->input[i]) && node->input[1 - i]->kind == SW_PARAMETER;
}

/* The one input that is computed; or NULL. */
static sw_node *sole_source(const sw_node *node)
{
    sw_node *source = NULL;
    int count = 0;
    for (int i = 0; i < node->input_count; i++)
        if (node->input[i]->kind == SW_OPERATOR) {
            source = node->input[i];
            count++;
        }
    return count == 1 ? source : NULL;
}

/* Frameworks leave the layer that gives an output in 16 bits. */
static void narrow_linear_layers(sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        if (sw_node_is(node, "matmul") || sw_node_is(node, "experts"))
            for (int i = 0; i < node->input_count; i++)
                node->attributes.in_fp8 |= node->input[i]->kind == SW_PARAMETER;
    SW_EACH_NODE (output, graph->outputs) {
        sw_node *last = output;
        while (last && !is_product(last))
            last = sole_source(last);
        if (last)
            last->attributes.in_fp8 = false;
    }
}

sw_status sw_graph_prepare(sw_graph *graph, const sw_job *job, sw_error *err)
{
    sw_recognise_compounds(graph);
    if (job->attention != SW_FUSED_ATTENTION)
        SW_TRY(sw_write_out_attention(graph, job->attention == SW_RECOMPUTED_ATTENTION, err));
    if (job->dtype)
        retype(graph, sw_job_tensor_dtype(job));
    if (job->train)
        SW_TRY(add_loss(graph, job->loss, err));
    for (int i = 0; i < job->freeze.count; i++)
        SW_TRY(freeze(graph, job->freeze.at[i], err));
    sw_graph_compact(graph);
    absorb_views(graph);
    sw_graph_compact(graph);
    sink_views(graph);
    sw_graph_compact(graph);
    mark_biases(graph);
    if (job->dtype == SW_FP8)
        narrow_linear_layers(graph);
    sw_graph_mark_gradients(graph);
    if (graph->loss && !graph->loss->needs_gradient)
        return sw_fail(
            err, SW_EINPUT,
            "there is nothing to train: the loss depends on no parameter that is not frozen");
    return SW_OK;
}
