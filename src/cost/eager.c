#include "cost/eager.h"

#include "layout/shard.h"

/* The gradient of a norm that is written out has so many float32 tensors at once. */
enum { NORM_GRADIENT_TEMPORARIES = 4 };

static double operand_elements(const sw_node *node, int operand, const sw_layout *split)
{
    const sw_layout layout = sw_split_value(node, operand, split);
    return (double)sw_shard_elements(&layout, &sw_operand_node(node, operand)->shape) *
           sw_operand_share(node, operand, split);
}

/* With a window, attention takes a mask: each layer saves it as numbers, and its keys and values
 * repeated for each query head. */
static double masked_attention_elements(const sw_node *node, const sw_layout *split)
{
    const sw_layout layout = sw_split_value(node, SW_OUTPUT, split);
    const sw_shape result = sw_shard_shape(&layout, &node->shape, 0);
    const double queries = operand_elements(node, 0, split),
                 repeats = queries / operand_elements(node, 1, split),
                 rows = (double)result.dim[SW_MAX(result.rank - 2, 0)];
    return (double)result.dim[0] * rows * rows +
           (repeats - 1) * (operand_elements(node, 1, split) + operand_elements(node, 2, split));
}

double sw_eager_saved_bytes(const sw_graph *graph, const sw_node *node, const sw_layout *split)
{
    if (graph->stack.value[SW_STACK_ELEMENTWISE] != SW_EAGER_ELEMENTWISE || !node->needs_gradient)
        return 0;
    const int bytes = sw_dtype_bytes(node->dtype);
    if (node->op->kind == SW_OP_ATTENTION &&
        (node->attributes.sliding_window || node->attributes.chunk))
        return masked_attention_elements(node, split) * bytes;
    const int each = node->written_out.saved * bytes +
                     node->written_out.widened * sw_dtype_bytes(sw_dtype_precise(node->dtype));
    return each ? each * operand_elements(node, SW_OUTPUT, split) : 0;
}

/* A selective checkpoint keeps every product, even one that no gradient reads. */
static double unread_product_bytes(const sw_sharding *sharding, const sw_link *link)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const sw_choice *to = &sharding->choice[link->to];
    const sw_site *from = &sgraph->sites.at[link->from];
    if (!from->is_operator || sharding->choice[link->from].recompute != SW_RECOMPUTE_SELECTIVE ||
        from->layer != sgraph->sites.at[link->to].layer ||
        link->saved_under >> SW_RECOMPUTE_SELECTIVE & 1 ||
        !(from->node->op->unit == SW_MATRIX_UNIT || from->node->adds_bias) ||
        sgraph->sites.at[link->to].node->adds_bias)
        return 0;
    const sw_port read = sw_link_target(sgraph, link, to);
    return (double)sw_shard_elements(&read.value, &link->tensor->shape) *
           sw_dtype_bytes(link->tensor->dtype);
}

void sw_note_eager(sw_ledger *ledger)
{
    const sw_program *program = ledger->fused->program;
    const sw_sharding *sharding = program->sharding;
    const sw_strategy_graph *sgraph = sharding->sgraph;
    /* Tasks, each plus 1: by site, and the first of each layer's backward pass. */
    int *forward = SW_NEW(ledger->arena, int, sgraph->sites.count),
        *backward = SW_NEW(ledger->arena, int, sgraph->sites.count),
        *rerun = SW_NEW(ledger->arena, int, sgraph->layers.count);
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        const int task = sw_ledger_task(ledger, at) + 1;
        if (at->opcode != SW_COMPUTE || !task || at->node != sgraph->sites.at[at->site].node)
            continue;
        const int layer = sgraph->sites.at[at->site].layer;
        if (at->pass == SW_FORWARD_PASS)
            forward[at->site] = task;
        else if (at->phase == SW_BACKWARD)
            backward[at->site] = task;
        if (at->pass != SW_FORWARD_PASS && layer != SW_NONE && !rerun[layer])
            rerun[layer] = task;
    }
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_site *at = &sgraph->sites.at[site];
        const sw_choice *choice = &sharding->choice[site];
        if (!backward[site])
            continue;
        sw_ledger_hold(ledger, (choice->recompute ? rerun[at->layer] : forward[site]) - 1,
                       backward[site] - 1, SW_EVERY_POSITION, SW_ACTIVATIONS,
                       sw_eager_saved_bytes(ledger->graph, at->node, choice->layout));
        if (at->node->written_out.widened)
            sw_ledger_hold(ledger, backward[site] - 1, backward[site] - 1, SW_EVERY_POSITION,
                           SW_TEMPORARIES,
                           NORM_GRADIENT_TEMPORARIES * (double)sizeof(float) *
                               operand_elements(at->node, SW_OUTPUT, choice->layout));
    }
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++)
        sw_ledger_hold(ledger, forward[link->from] - 1, backward[link->from] - 1, SW_EVERY_POSITION,
                       SW_ACTIVATIONS, unread_product_bytes(sharding, link));
}
