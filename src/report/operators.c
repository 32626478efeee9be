#include "report/operators.h"

#include <fnmatch.h>
#include <string.h>

#include "import/torch/aten.h"
#include "ops/catalog/catalog.h"
#include "passes/prepare.h"

static void write_operand(sw_text *out, const sw_access *access, const char *before)
{
    sw_text_add(out, "%s%s", before, access->count ? "" : ".");
    for (int i = 0; i < access->count; i++)
        sw_text_add(out, "%c", 'a' + access->factor[i]);
}

/* What splitting the factor needs or leaves; "" for nothing. */
static const char *cost_of_split(const sw_node *node, int factor)
{
    const sw_op *op = node->op;
    if (!sw_access_has(&node->rule.operand[SW_OUTPUT], factor) && op->combiner)
        return sw_combiners[op->combiner].name;
    if (!sw_access_has(&node->rule.operand[SW_STATISTICS], factor) && op->statistics &&
        !sw_op_routes_statistics(op))
        return sw_combiners[op->statistics].name;
    return "";
}

static void write_splits(sw_text *out, const sw_node *node)
{
    const size_t start = out->length;
    for (int f = 0; f < node->rule.count; f++) {
        const char *cost = cost_of_split(node, f);
        if (sw_rule_can_split(&node->rule, f))
            sw_text_add(out, *cost ? " %c(%s)" : " %c%s", 'a' + f, cost);
    }
    sw_text_add(out, "%s", out->length == start ? " nothing" : "");
}

static void write_saved(sw_text *out, const sw_node *node)
{
    const unsigned reads = sw_node_gradient_reads(node);
    const size_t start = out->length;
    for (int i = 0; i < node->input_count; i++)
        if (reads & SW_OPERAND(i))
            sw_text_add(out, " #%d", i + 1);
    sw_text_add(out, "%s%s", reads & SW_OPERAND(SW_OUTPUT) ? " result" : "",
                reads & SW_OPERAND(SW_STATISTICS) ? " statistics" : "");
    sw_text_add(out, "%s", out->length == start ? " nothing" : "");
}

static void write_step(sw_text *out, const sw_node *node, int times)
{
    sw_text_add(out, times > 1 ? "    %s (%d)\t" : "    %s\t", node->op->name, times);
    for (int i = 0; i < node->input_count; i++)
        write_operand(out, &node->rule.operand[i], i ? "," : "");
    write_operand(out, &node->rule.operand[SW_OUTPUT], "->");
    sw_text_add(out, "\tsplits");
    write_splits(out, node);
    sw_text_add(out, node->needs_gradient ? "\tkeeps" : "\tno gradient");
    if (node->needs_gradient)
        write_saved(out, node);
    sw_text_add(out, "\n");
}

/* A line for the first use of each row. */
static void write_steps(sw_text *out, const sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes) {
        int times = 0, earlier = 0;
        node->needs_gradient = node->kind == SW_PARAMETER;
        for (int i = 0; i < node->input_count && sw_dtype_is_float(node->dtype); i++)
            node->needs_gradient |=
                node->input[i]->needs_gradient && node->op->differentiable & SW_OPERAND(i);
        SW_EACH_NODE (other, graph->nodes) {
            times += other->op == node->op;
            earlier += other->op == node->op && other->id < node->id;
        }
        if (node->kind == SW_OPERATOR && !earlier)
            write_step(out, node, times);
    }
}

static sw_status write_operator(sw_text *out, const sw_operator *op, const sw_strings *names,
                                sw_error *err)
{
    sw_graph graph = {.arena = sw_arena_child(out->arena)};
    sw_builder b = {&graph, err};
    sw_use use = sw_operator_example(&b, op);
    SW_TRY(b.status);
    SW_EACH_NODE (result, use.results) {
        sw_node *output = result->kind == SW_OPERATOR ? result : sw_build_copy(&b, result);
        SW_PUSH(graph.arena, graph.outputs, output);
    }
    sw_graph_compact(&graph);
    SW_TRY(sw_graph_prepare(&graph, &(sw_job){0}, err));
    sw_text_add(out, "%s(%s)", names->at[0], sw_operator_signature(graph.arena, op));
    for (int i = 1; i < names->count; i++)
        sw_text_add(out, "%s%s", i > 1 ? ", " : "  also ", names->at[i]);
    if (op->onnx)
        sw_text_add(out, "  [ONNX %.*s]", (int)strcspn(op->onnx, " "), op->onnx);
    sw_text_add(out, "\n  = %s\n", op->meaning);
    write_steps(out, &graph);
    sw_arena_free(graph.arena);
    return SW_OK;
}

static void list_translated(sw_text *out, const char *glob)
{
    const sw_strings names = sw_aten_list(out->arena).names;
    for (int i = 0; i < names.count; i++)
        if (!fnmatch(glob, names.at[i], 0))
            sw_text_add(out, "%s\n", names.at[i]);
}

sw_status sw_write_operators(sw_text *out, const char *glob, sw_error *err)
{
    const sw_operator *op;
    for (int i = 0; (op = sw_operator_at(i)); i++) {
        sw_strings names = sw_split(out->arena, op->names, ' ');
        bool matches = !glob;
        for (int n = 0; n < names.count && !matches; n++)
            matches = !fnmatch(glob, names.at[n], 0);
        if (matches)
            SW_TRY_AT(write_operator(out, op, &names, err), err, "%s", names.at[0]);
    }
    if (glob && strstr(glob, "::"))
        list_translated(out, glob);
    if (out->length)
        return SW_OK;
    sw_builder b = {&(sw_graph){.arena = out->arena}, err};
    sw_operator_find(&b, glob);
    return b.status;
}
