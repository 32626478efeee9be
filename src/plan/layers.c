/* Finds a model's layers, and which tensors each recomputation policy saves or recomputes. */
#include "plan/layers.h"

#include <math.h>
#include <string.h>

#include "base/map.h"

const char *const sw_recompute_names[] = {"none", "selective", "full", NULL};

enum {
    EVERY_POLICY = (1 << SW_RECOMPUTE_POLICIES) - 1,
    SEVERAL = SW_NONE - 1,
    UNREAD = SW_NONE - 2
};

/* The length of a module's path up to its first number, as in model.layers.7; or 0. */
static size_t numbered_prefix(const char *module)
{
    for (const char *part = module; *part; part += *part == '.') {
        size_t length = strcspn(part, ".");
        if (length && strspn(part, "0123456789") == length)
            return (size_t)(part - module) + length;
        part += length;
    }
    return 0;
}

static void name_layers(sw_arena *arena, sw_strategy_graph *sgraph)
{
    sw_map numbers = {.arena = arena};
    int operators = 0;
    const char *module = ""; /* an operator that names none goes with the one before */
    for (sw_site *site = sgraph->sites.at; site < sgraph->sites.at + sgraph->sites.count; site++) {
        module = site->is_operator && *site->node->module ? site->node->module : module;
        size_t length = site->is_operator ? numbered_prefix(module) : 0;
        bool is_new = false;
        site->layer = length ? sw_map_add(&numbers, module, length, &is_new) : SW_NONE;
        operators += site->is_operator;
        if (is_new)
            SW_PUSH(arena, sgraph->layers, sw_format(arena, "%.*s", (int)length, module));
    }
    if (sgraph->layers.count)
        return;
    /* With no numbered modules, layers of sqrt(n) operators minimise the saved memory. */
    const int length = (int)ceil(sqrt(operators));
    operators = 0;
    for (sw_site *site = sgraph->sites.at; site < sgraph->sites.at + sgraph->sites.count; site++) {
        if (site->is_operator && operators++ % length == 0)
            SW_PUSH(arena, sgraph->layers, sw_format(arena, "block.%d", sgraph->layers.count));
        site->layer = site->is_operator ? sgraph->layers.count - 1 : SW_NONE;
    }
}

/* The policies, as bits, under which the node's result is not saved. A bias add counts as its
 * matmul, since frameworks save the sum. */
static unsigned policies_that_drop(const sw_node *node)
{
    if (node->is_output)
        return 0;
    return node->is_always_recomputed
               ? EVERY_POLICY
               : 1U << SW_RECOMPUTE_FULL | (node->op->unit == SW_VECTOR_UNIT && !node->adds_bias
                                                ? 1U << SW_RECOMPUTE_SELECTIVE
                                                : 0);
}

/* Of a tensor's consumers: the policies under which any needs it saved, and their common layer. */
typedef struct {
    unsigned saved_under;
    int layer;
} demand;

bool sw_recomputes_statistics(const sw_strategy_graph *sgraph, const sw_node *node,
                              sw_recompute policy)
{
    return policy == SW_RECOMPUTE_FULL && sw_op_routes_statistics(node->op) &&
           sw_node_gradient_inputs(node) &&
           !(sgraph->info[node->id].recomputed_under >> policy & 1);
}

static void mark_saved_tensors(sw_strategy_graph *sgraph, const sw_node *node, demand *demands)
{
    sw_node_info *info = &sgraph->info[node->id];
    const demand own = demands[node->id];
    const int layer = sgraph->sites.at[info->split].layer;
    const unsigned reads = sw_node_gradient_reads(node),
                   needed = own.saved_under | (reads & SW_OPERAND(SW_OUTPUT) ? EVERY_POLICY : 0);
    info->recomputed_under = own.layer == layer ? needed & policies_that_drop(node) : 0;
    const unsigned reruns =
        info->recomputed_under | (unsigned)sw_recomputes_statistics(sgraph, node, SW_RECOMPUTE_FULL)
                                     << SW_RECOMPUTE_FULL;
    if (info->fanout != SW_NONE) {
        sgraph->sites.at[info->place].layer = SW_MAX(own.layer, SW_NONE);
        sgraph->links.at[info->fanout].saved_under = own.saved_under;
    }
    for (int i = 0; i < node->input_count; i++) {
        demand *input = &demands[node->input[i]->id];
        if (info->input[i] == SW_NONE)
            continue;
        sw_link *link = &sgraph->links.at[info->input[i]];
        link->saved_under = reads & SW_OPERAND(i) ? EVERY_POLICY : reruns;
        input->saved_under |= link->saved_under;
        input->layer = input->layer == UNREAD || input->layer == layer ? layer : SEVERAL;
    }
}

void sw_find_layers(sw_arena *arena, sw_strategy_graph *sgraph)
{
    const sw_nodes *nodes = &sgraph->graph->nodes;
    demand *demands = SW_NEW(arena, demand, nodes->count);
    name_layers(arena, sgraph);
    for (int id = 0; id < nodes->count; id++)
        demands[id].layer = UNREAD;
    for (int id = nodes->count - 1; id >= 0; id--)
        if (sgraph->info[id].split != SW_NONE)
            mark_saved_tensors(sgraph, nodes->at[id], demands);
}

sw_saving sw_link_saving(const sw_strategy_graph *sgraph, const sw_link *link, sw_recompute from,
                         sw_recompute to)
{
    const sw_node_info *source = &sgraph->info[link->tensor->id];
    const bool is_at_hand = link->from_placed || source->recomputed_under >> from & 1;
    return (sw_saving){link->saved_under >> to & 1, link->is_output, is_at_hand,
                       is_at_hand || source->is_completed};
}
