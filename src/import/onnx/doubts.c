#include "import/onnx/doubts.h"

#include <inttypes.h>
#include <string.h>

#include "import/onnx/traces.h"

enum { NEWEST_OPSET = 29, LARGEST_MERGED = 1024 };

#define WARN(graph, ...)                                                                           \
    SW_PUSH((graph)->arena, (graph)->warnings, sw_format((graph)->arena, __VA_ARGS__))

/* By id: whether a gradient may pass through the node, from an output to a parameter. */
static bool *find_gradient_paths(sw_arena *arena, const sw_graph *graph)
{
    bool *from = SW_NEW(arena, bool, graph->nodes.count),
         *to = SW_NEW(arena, bool, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes) {
        from[node->id] = node->kind == SW_PARAMETER;
        for (int i = 0; i < node->input_count; i++)
            from[node->id] |= from[node->input[i]->id] && node->op->differentiable & SW_OPERAND(i);
        from[node->id] &= sw_dtype_is_float(node->dtype);
    }
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const sw_node *node = graph->nodes.at[id];
        to[id] = from[id] && (to[id] || node->is_output);
        for (int i = 0; i < node->input_count; i++)
            to[node->input[i]->id] |= to[id] && node->op->differentiable & SW_OPERAND(i);
    }
    return to;
}

static bool passes_gradient(const bool *paths, const sw_onnx_op *op)
{
    for (int i = 0; i < op->output_count; i++)
        if (op->output[i] && op->output[i]->node && paths[op->output[i]->node->id])
            return true;
    return false;
}

static void doubt_gradients(sw_graph *graph, const sw_onnx_survey *survey)
{
    const bool *paths = find_gradient_paths(survey->arena, graph);
    const sw_traces *traces = survey->model->traces;
    for (int i = 0; i < traces->lost_detaches.count; i++) {
        const sw_onnx_op *op = &survey->ops[traces->lost_detaches.at[i]];
        if (passes_gradient(paths, op)) {
            WARN(graph,
                 "The source line of node '%s' has a detach() that the export has lost, so "
                 "gradients may flow through it; export with optimize=False.",
                 sw_pb_node_name(op->node));
            break;
        }
    }
    for (const sw_onnx_op *op = survey->ops; op < survey->ops + survey->op_count; op++)
        if (sw_traced_in_block(op->node) && passes_gradient(paths, op)) {
            WARN(graph,
                 "Node '%s' seems to be under torch.no_grad() or torch.autocast, which an export "
                 "does not tell apart, and gradients flow through it; if it is no_grad, detach() "
                 "the block's results and export again.",
                 sw_pb_node_name(op->node));
            break;
        }
}

/* A fresh norm's weights are all equal, and only those of one module have one value by design. */
static bool may_be_merged(const sw_onnx_value *value)
{
    const sw_node *leaf = value->node;
    if (!leaf || leaf->kind != SW_PARAMETER || !leaf->data.bytes || !value->initializer ||
        sw_shape_elements(&leaf->shape) > LARGEST_MERGED)
        return false;
    const size_t width = (size_t)sw_dtype_bytes(leaf->data.stored_as);
    return !memcmp(leaf->data.bytes, (const char *)leaf->data.bytes + width,
                   (size_t)(sw_shape_elements(&leaf->shape) - 1) * width);
}

static void doubt_ties(sw_graph *graph, const sw_onnx_survey *survey)
{
    for (const sw_onnx_op *op = survey->ops; op < survey->ops + survey->op_count; op++)
        for (int i = 0; i < op->input_count; i++) {
            const sw_onnx_value *value = op->input[i];
            if (!value || value->first_reader == op || !may_be_merged(value) ||
                !strcmp(op->module, value->first_reader->module) ||
                (value->mark && sw_traced_with_parameter(op->node)))
                continue;
            WARN(graph,
                 "'%s' is trained as a tie of '%s' and '%s', but the exporter may have merged "
                 "equal parameters; export with optimize=False.",
                 value->node->name, value->first_reader->module, op->module);
            return;
        }
}

/* What the first set of passes does not recover. */
static void doubt_first_set(sw_graph *graph, const sw_onnx_survey *survey, const sw_job *job)
{
    const sw_traces *traces = survey->model->traces;
    bool has_told[2] = {false, !job->train};
    for (int i = 0; i < traces->reads.count; i++) {
        const sw_traced_read *read = &traces->reads.at[i];
        const sw_pb_node *node = survey->ops[read->node].node;
        if (has_told[!read->name])
            continue;
        has_told[!read->name] = true;
        if (read->name)
            WARN(graph, "'%s' is counted and trained as a tie of '%s'" SW_PLAN_AGAIN ".",
                 read->name, node->input[read->input]);
        else
            WARN(graph, "Gradients flow through the detach() at node '%s'" SW_PLAN_AGAIN ".",
                 sw_pb_node_name(node));
    }
}

void sw_note_doubts(sw_graph *graph, const sw_onnx_survey *survey, const sw_job *job)
{
    if (survey->model->opset > NEWEST_OPSET)
        WARN(graph,
             "Opset %" PRId64 " is read as %d, so an operator that has changed since may be "
             "misread; export to an earlier opset.",
             survey->model->opset, NEWEST_OPSET);
    if (job->train)
        doubt_gradients(graph, survey);
    if (sw_job_pass_set(job) < 2)
        doubt_first_set(graph, survey, job);
    else if (job->train && survey->has_marks)
        doubt_ties(graph, survey);
}
