#include "plan/strategy_graph.h"

#include <string.h>

#include "plan/chunked.h"
#include "plan/layers.h"
#include "plan/pipeline.h"

/* On-demand values are emitted by recursion, so their chains are kept short. */
enum { LONGEST_CHAIN = 64 };

static bool is_cheap(const sw_node *node)
{
    bool reduces = false;
    for (int f = 0; f < node->rule.count; f++)
        reduces |= node->rule.factor[f].role == SW_REDUCED;
    return !node->unknown_type && (node->op->unit == SW_VECTOR_UNIT || !reduces);
}

/* For each node, the length of the chain that makes it on demand; or more than the longest. */
static int *measure_chains(sw_arena *arena, const sw_graph *graph, const bool *pinned)
{
    int *chain = SW_NEW(arena, int, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes) {
        bool starts_work = node->kind == SW_PARAMETER ||
                           (node->kind == SW_INPUT && sw_dtype_is_float(node->dtype));
        int *length = &chain[node->id];
        for (int i = 0; i < node->input_count; i++)
            *length = SW_MAX(*length, chain[node->input[i]->id] + 1);
        if (starts_work || node->is_output || (pinned && pinned[node->id]) ||
            (node->op && !is_cheap(node)))
            *length = LONGEST_CHAIN + 1;
    }
    return chain;
}

static int add_site(sw_arena *arena, sw_strategy_graph *sgraph, const sw_node *node,
                    bool is_operator)
{
    SW_PUSH(arena, sgraph->sites, (sw_site){node, is_operator});
    return sgraph->sites.count - 1;
}

static void add_sites(sw_arena *arena, sw_strategy_graph *sgraph, const bool *pinned)
{
    const sw_graph *graph = sgraph->graph;
    const int *chain = measure_chains(arena, graph, pinned);
    SW_EACH_NODE (node, graph->nodes)
        for (int i = 0; i < node->input_count; i++)
            sgraph->info[node->input[i]->id].readers++;
    SW_EACH_NODE (node, graph->nodes) {
        sw_node_info *info = &sgraph->info[node->id];
        bool is_split = node->kind == SW_OPERATOR && chain[node->id] > LONGEST_CHAIN;
        bool is_pinned = pinned && pinned[node->id];
        bool is_placed = node->kind == SW_PARAMETER || is_pinned || (is_split && info->readers > 1);
        info->split = is_split ? add_site(arena, sgraph, node, true) : SW_NONE;
        info->place = is_placed ? add_site(arena, sgraph, node, false) : SW_NONE;
        info->fanout = info->tie = SW_NONE;
        for (int i = 0; i < SW_MAX_INPUTS; i++)
            info->input[i] = SW_NONE;
        info->is_completed = is_split && ((node->is_output && !is_placed) ||
                                          sw_node_gradient_reads(node) & SW_OPERAND(SW_OUTPUT));
    }
}

static int add_link(sw_arena *arena, sw_strategy_graph *sgraph, sw_link link)
{
    SW_PUSH(arena, sgraph->links, link);
    return sgraph->links.count - 1;
}

static double product_flops(const sw_node *node)
{
    return node->op && node->op->unit == SW_MATRIX_UNIT && node->op->kind != SW_OP_EXPERTS
               ? sw_node_flops(node)
               : 0;
}

/* `is_reached` says which tensors have a gradient from the readers seen so far. */
static void link_inputs(sw_arena *arena, sw_strategy_graph *sgraph, const sw_node *node,
                        bool *is_reached)
{
    unsigned gradients = sw_node_gradient_inputs(node);
    for (int i = 0; i < node->input_count; i++) {
        const sw_node *input = node->input[i];
        const sw_node_info *source = &sgraph->info[input->id];
        sw_link link = {input, source->place != SW_NONE ? source->place : source->split,
                        sgraph->info[node->id].split, i};
        if (link.from == SW_NONE)
            continue;
        link.from_placed = source->place != SW_NONE;
        link.maker_flops = link.from_placed ? 0 : product_flops(input);
        link.reader_flops = product_flops(node);
        link.has_gradient = gradients & SW_OPERAND(i);
        link.accumulates =
            link.has_gradient &&
            (is_reached[input->id] || (sgraph->graph->whole && input->kind == SW_PARAMETER));
        link.adds_separately = !(sw_node_gradient_writes(node) & SW_OPERAND(i));
        for (int earlier = 0; earlier < i; earlier++)
            link.adds_separately |= node->input[earlier] == input;
        link.holds_copy = sgraph->graph->stack.value[SW_STACK_WEIGHTS] == SW_FSDP_WEIGHTS &&
                          input->kind == SW_PARAMETER && sw_has_master_copy(input->dtype) &&
                          link.has_gradient && !is_reached[input->id];
        is_reached[input->id] |= link.has_gradient;
        sgraph->info[node->id].input[i] = add_link(arena, sgraph, link);
    }
}

static void measure_work(sw_strategy_graph *sgraph)
{
    sgraph->experts = sw_graph_experts(sgraph->graph);
    SW_EACH_NODE (node, sgraph->graph->nodes) {
        if (node->kind == SW_PARAMETER)
            sgraph->parameters += (double)sw_shape_elements(&node->shape);
        else if (node->kind == SW_OPERATOR)
            sgraph->flops[node->op->unit] += sw_node_flops(node);
        sgraph->products += node->op && node->op->unit == SW_MATRIX_UNIT;
        for (int i = 0; i < node->input_count && sw_node_experts(node) != SW_NO_FACTOR; i++) {
            sw_node_info *input = &sgraph->info[node->input[i]->id];
            if (node->input[i]->kind != SW_PARAMETER || input->is_expert_weight)
                continue;
            input->is_expert_weight = true;
            sgraph->expert_parameters += (double)sw_shape_elements(&node->input[i]->shape);
        }
    }
}

/* A fan-out is gathered once for all its readers. */
static void sum_readers(sw_strategy_graph *sgraph)
{
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++)
        if (link->from_placed && sgraph->info[link->tensor->id].fanout != SW_NONE)
            sgraph->links.at[sgraph->info[link->tensor->id].fanout].reader_flops +=
                link->reader_flops;
}

const sw_strategy_graph *sw_strategy_graph_make(sw_arena *arena, const sw_graph *graph,
                                                const bool *pinned)
{
    sw_strategy_graph *sgraph = SW_NEW(arena, sw_strategy_graph, 1);
    bool *is_reached = SW_NEW(arena, bool, graph->nodes.count);
    sgraph->graph = graph;
    sgraph->info = SW_NEW(arena, sw_node_info, graph->nodes.count);
    measure_work(sgraph);
    add_sites(arena, sgraph, pinned);
    /* Links are added in the order of the backward pass, which decides whose gradient comes
     * first. */
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const sw_node *node = graph->nodes.at[id];
        sw_node_info *info = &sgraph->info[id];
        if (node->tie && sw_node_is_trained(graph, node) && sw_node_is_trained(graph, node->tie))
            info->tie = add_link(
                arena, sgraph,
                (sw_link){node, info->place, sgraph->info[node->tie->id].place, SW_TO_TIE});
        if (info->split == SW_NONE)
            continue;
        if (info->place != SW_NONE)
            info->fanout =
                add_link(arena, sgraph,
                         (sw_link){node, info->split, info->place, SW_TO_FANOUT,
                                   .is_output = node->is_output, .has_gradient = is_reached[id],
                                   .maker_flops = product_flops(node)});
        link_inputs(arena, sgraph, node, is_reached);
    }
    sum_readers(sgraph);
    sgraph->first_attention = SW_NONE;
    for (int site = sgraph->sites.count - 1; site >= 0; site--)
        if (sgraph->sites.at[site].is_operator &&
            sgraph->sites.at[site].node->op->kind == SW_OP_ATTENTION)
            sgraph->first_attention = site;
    sw_find_layers(arena, sgraph);
    sw_find_logits(sgraph);
    sgraph->multipliers = sw_pipeline_multipliers(&(sw_pipeline){0}, sw_graph_microbatches(graph),
                                                  graph->loss != NULL);
    return sgraph;
}
