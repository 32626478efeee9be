#include "passes/views.h"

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

void sw_fold_views(sw_graph *graph)
{
    absorb_views(graph);
    sw_graph_compact(graph);
    sink_views(graph);
    sw_graph_compact(graph);
}
