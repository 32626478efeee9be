/* evaluate MODEL [--dim NAME=N]... [--prepare] [--outputs FILE] [--input TENSOR.pb]... [--feed DIR]
 *
 * Imports a model and prints its graph as JSON. With --outputs it also runs the reference
 * evaluator, and writes the values of all outputs, one after another, as float64. --feed reads a
 * folder of inputs, as `run` does.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/units.h"
#include "graph/reference.h"
#include "import/onnx/feed.h"
#include "passes/prepare.h"

typedef struct {
    const char *model, *outputs, *feed;
    sw_strings inputs;
    sw_job job;
    bool prepare;
} request;

static sw_status add_binding(request *asked, sw_arena *arena, const char *text, sw_error *err)
{
    sw_strings sides = sw_split(arena, text, '=');
    int64_t size;
    if (sides.count != 2)
        return sw_fail(err, SW_EINPUT, "'%s' is not NAME=N", text);
    SW_TRY(sw_parse_integer(&size, sides.at[1], 0, INT64_MAX, err));
    SW_PUSH(arena, asked->job.dims, (sw_binding){sides.at[0], size});
    return SW_OK;
}

static sw_status read_request(request *out, sw_arena *arena, char **words, sw_error *err)
{
    for (; *words; words++)
        if (!strcmp(*words, "--prepare"))
            out->prepare = true;
        else if (!strcmp(*words, "--dim") && words[1])
            SW_TRY(add_binding(out, arena, *++words, err));
        else if (!strcmp(*words, "--outputs") && words[1])
            out->outputs = *++words;
        else if (!strcmp(*words, "--feed") && words[1])
            out->feed = *++words;
        else if (!strcmp(*words, "--input") && words[1])
            SW_PUSH(arena, out->inputs, *++words);
        else
            out->model = *words;
    return out->model ? SW_OK : sw_fail(err, SW_EINPUT, "no model was given");
}

static json_t *describe_node(sw_arena *arena, const sw_node *node)
{
    static const char *const kinds[] = {"input", "parameter", "constant", "operator"};
    json_t *shape = json_array(), *inputs = json_array();
    for (int d = 0; d < node->shape.rank; d++)
        sw_json_append(arena, shape, json_integer(node->shape.dim[d]));
    for (int i = 0; i < node->input_count; i++)
        sw_json_append(arena, inputs, json_string(node->input[i]->name));
    return json_pack("{ss ss ss ss ss so so ss? ss? sb sb ss?}", "name", node->name, "tensor",
                     node->tensor, "module", node->module, "kind", kinds[node->kind], "dtype",
                     sw_dtype_name(node->dtype), "shape", shape, "inputs", inputs, "op",
                     node->op ? node->op->name : NULL, "unknown_type", node->unknown_type,
                     "has_values", sw_node_has_values(node), "transposed", node->transposed, "tie",
                     node->tie ? node->tie->name : NULL);
}

static const char *describe(sw_arena *arena, const sw_graph *graph)
{
    json_t *root = sw_json_own(arena, json_object());
    json_t *nodes = sw_json_set(arena, root, "nodes", json_array());
    json_t *outputs = sw_json_set(arena, root, "outputs", json_array());
    sw_json_set(arena, root, "parameters", json_integer(sw_graph_parameters(graph)));
    SW_EACH_NODE (node, graph->nodes)
        sw_json_append(arena, nodes, describe_node(arena, node));
    SW_EACH_NODE (node, graph->outputs)
        sw_json_append(arena, outputs, describe_node(arena, node));
    return sw_json_text(arena, root, 2);
}

static sw_status load_leaves(sw_reference *run, const sw_graph *graph, const sw_strings *inputs,
                             sw_error *err)
{
    sw_graph tensors = {.arena = graph->arena};
    SW_EACH_NODE (node, graph->nodes) {
        sw_node *source = node;
        if (node->kind == SW_INPUT && tensors.nodes.count < inputs->count)
            SW_TRY(sw_onnx_read_tensor(&source, &tensors, inputs->at[tensors.nodes.count], err));
        if (!sw_shape_equal(&source->shape, &node->shape))
            return sw_fail(err, SW_EINPUT, "the tensor for '%s' has another shape", node->name);
        if (node->kind != SW_OPERATOR)
            SW_TRY(sw_node_values(&run->value[node->id], graph->arena, source, err));
    }
    return SW_OK;
}

static sw_status write_outputs(const sw_graph *graph, const request *asked, sw_error *err)
{
    sw_reference run = sw_reference_make(graph->arena, graph);
    SW_TRY(load_leaves(&run, graph, &asked->inputs, err));
    SW_TRY(sw_reference_forward(&run, graph->arena, graph, err));
    FILE *file = fopen(asked->outputs, "wb");
    bool written = file != NULL;
    SW_EACH_NODE (output, graph->outputs) {
        size_t count = (size_t)sw_shape_elements(&output->shape);
        written = written && fwrite(run.value[output->id], sizeof(double), count, file) == count;
    }
    if ((file && fclose(file)) || !written)
        return sw_fail(err, SW_EMACHINE, "cannot write '%s'", asked->outputs);
    return SW_OK;
}

static sw_status run_tool(sw_arena *arena, void *words, sw_error *err)
{
    request asked = {0};
    const sw_onnx_model *model;
    const sw_feed *feed = NULL;
    sw_graph graph = {.arena = arena};
    SW_TRY(read_request(&asked, arena, words, err));
    SW_TRY(sw_onnx_read(&model, arena, asked.model, err));
    if (asked.feed) {
        SW_TRY(sw_feed_read(&feed, arena, asked.feed, err));
        SW_TRY(sw_feed_settle(&model, arena, feed, model, err));
        SW_TRY(sw_feed_sizes(&asked.job.dims, arena, feed, model, err));
    }
    SW_TRY(sw_onnx_import(&graph, model, &asked.job, err));
    if (asked.prepare)
        SW_TRY(sw_graph_prepare(&graph, &asked.job, err));
    if (feed)
        SW_TRY(sw_feed_attach(&graph, feed, model, err));
    if (asked.outputs)
        SW_TRY(write_outputs(&graph, &asked, err));
    puts(describe(arena, &graph));
    return SW_OK;
}

int main(int count, char **words)
{
    sw_error err;
    sw_arena *arena = sw_arena_root();
    sw_status status = sw_arena_guard(arena, run_tool, (void *)(words + (count > 0)), &err);
    if (status != SW_OK)
        (void)fprintf(stderr, "%s\n", err.message);
    sw_arena_free(arena);
    return (int)status;
}
