#include "passes/loss.h"

#include <string.h>

#include "ops/build.h"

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

/* By node id: whether the node's value depends on it. */
static const bool *ancestors_of(sw_arena *arena, const sw_graph *graph, const sw_node *node)
{
    bool *is_reached = SW_NEW(arena, bool, graph->nodes.count);
    SW_VEC(const sw_node *) pending = {0};
    SW_PUSH(arena, pending, node);
    while (pending.count) {
        const sw_node *next = pending.at[--pending.count];
        for (int i = 0; i < next->input_count && !is_reached[next->id]; i++)
            SW_PUSH(arena, pending, next->input[i]);
        is_reached[next->id] = true;
    }
    return is_reached;
}

static bool reaches_more_experts(const sw_graph *graph, const bool *own, const bool *other)
{
    SW_EACH_NODE (node, graph->nodes)
        if (node->op && node->op->kind == SW_OP_EXPERTS && own[node->id] && !other[node->id])
            return true;
    return false;
}

/* A mixture often gives its load-balancing term as an output of its own, for the training loop to
 * add. That term must neither go missing, nor be taken for the whole loss. */
static void warn_of_balance(sw_graph *graph, const sw_node *scored, bool is_guessed)
{
    sw_arena *scratch = sw_arena_child(graph->arena);
    const bool *in_loss = ancestors_of(scratch, graph, scored);
    SW_EACH_NODE (output, graph->outputs) {
        if (in_loss[output->id] || output->kind != SW_OPERATOR || !sw_dtype_is_float(output->dtype))
            continue;
        if (is_guessed &&
            reaches_more_experts(graph, ancestors_of(scratch, graph, output), in_loss)) {
            SW_PUSH(
                graph->arena, graph->warnings,
                sw_format(graph->arena,
                          "The output '%s' is taken for the loss, but it does not depend on all of "
                          "the experts, as a load-balancing term does not. Return the sum of the "
                          "losses first, or give --loss.",
                          scored->tensor));
            break;
        }
        if (sw_shape_elements(&output->shape) == 1)
            SW_PUSH(
                graph->arena, graph->warnings,
                sw_format(
                    graph->arena,
                    "The scalar output '%s' is no part of the loss. If it balances the experts' "
                    "load, the routers' gradients lack it: let the model return the sum of "
                    "its losses, and train on that.",
                    output->tensor));
    }
    sw_arena_free(scratch);
}

sw_status sw_add_loss(sw_graph *graph, const char *loss, sw_error *err)
{
    sw_builder b = {graph, err, "labels"};
    sw_node *scored;
    SW_TRY(find_scored_output(&scored, graph, loss, err));
    if (sw_graph_experts(graph))
        warn_of_balance(graph, scored, !loss);
    if (loss && !strcmp(loss, "cross-entropy")) {
        if (sw_shape_elements(&scored->shape) == 1)
            return sw_fail(err, SW_EINPUT,
                           "the first output, '%s', is one number and no logits; leave out --loss "
                           "to train on it",
                           scored->tensor);
        sw_shape rows = scored->shape;
        rows.rank = SW_MAX(rows.rank - 1, 0);
        sw_node *labels = sw_build_leaf(&b, SW_INPUT, SW_I64, &rows);
        labels->tensor = "labels";
        b.name = "loss";
        graph->loss = sw_build_padded_cross_entropy(&b, scored, labels);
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
