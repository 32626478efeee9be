#include "passes/linears.h"

#include "base/map.h"

/* The dimension of a weight matrix that a factor lies in. */
static int dim_of(const sw_node *node, int weight, int factor)
{
    return sw_access_digit(&node->rule, weight, factor).stride < node->input[weight]->shape.dim[1];
}

int sw_linear_columns(const sw_node *node, int weight)
{
    const sw_access *access = &node->rule.operand[weight];
    int64_t given[2] = {1, 1};
    for (int i = 0; i < access->count; i++) {
        const unsigned users = sw_rule_users(&node->rule, access->factor[i]);
        if (users & SW_OPERAND(SW_OUTPUT) && users & SW_OPERAND(1 - weight))
            return -1;
        if (users & SW_OPERAND(SW_OUTPUT))
            given[dim_of(node, weight, access->factor[i])] *=
                node->rule.factor[access->factor[i]].size;
    }
    for (int dim = 0; dim < 2; dim++)
        if (given[dim] == node->input[weight]->shape.dim[dim] && given[1 - dim] == 1)
            return dim;
    return -1;
}

int sw_linear_weight(const sw_node *node)
{
    if (!node->op || (node->op->kind != SW_OP_MATMUL && node->op->kind != SW_OP_LOOKUP))
        return -1;
    const int weight = node->input[1]->kind == SW_PARAMETER;
    return node->input[weight]->kind == SW_PARAMETER && node->input[weight]->shape.rank == 2 &&
                   node->input[1 - weight]->kind != SW_PARAMETER &&
                   sw_linear_columns(node, weight) >= 0
               ? weight
               : -1;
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

sw_node *sw_head_of(sw_node *output)
{
    while (output && !(output->op && output->op->unit == SW_MATRIX_UNIT))
        output = sole_source(output);
    return output;
}

/* Experts' biases are a matrix beside their stacks, which a product with the gates reads. */
static void unmark_biases(sw_arena *scratch, sw_graph *graph)
{
    sw_map modules = {.arena = scratch};
    SW_EACH_NODE (node, graph->nodes)
        for (int i = 0; i < node->input_count && node->op->kind == SW_OP_EXPERTS; i++)
            if (node->input[i]->kind == SW_PARAMETER && *node->input[i]->module)
                sw_map_add_name(&modules, node->input[i]->module, NULL);
    SW_EACH_NODE (node, graph->nodes)
        if (node->is_hidden_matrix && sw_map_find_name(&modules, node->module) >= 0)
            node->is_hidden_matrix = false;
}

void sw_mark_hidden_matrices(sw_graph *graph)
{
    sw_arena *scratch = sw_arena_child(graph->arena);
    /* By node id: a head, or on the way from a router to its experts; a weight of one of those. */
    bool *is_apart = SW_NEW(scratch, bool, graph->nodes.count);
    for (int i = 0; i < graph->outputs.count - graph->cache_outputs; i++)
        if (sw_head_of(graph->outputs.at[i]))
            is_apart[sw_head_of(graph->outputs.at[i])->id] = true;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        sw_node *node = graph->nodes.at[id];
        const int weight = node->op && node->op->kind == SW_OP_MATMUL ? sw_linear_weight(node) : -1;
        if (node->op && node->op->kind == SW_OP_EXPERTS)
            is_apart[node->input[node->op->router]->id] = true;
        for (int i = 0; i < node->input_count; i++) {
            sw_node *input = node->input[i];
            if (input->kind != SW_PARAMETER)
                is_apart[input->id] |= is_apart[id] && node->op && node->op->unit == SW_VECTOR_UNIT;
            else if (i == weight && !is_apart[id] && !input->tie)
                input->is_hidden_matrix = true;
            else
                is_apart[input->id] = true;
        }
        node->is_hidden_matrix &= !is_apart[id];
    }
    unmark_biases(scratch, graph);
    sw_arena_free(scratch);
}
