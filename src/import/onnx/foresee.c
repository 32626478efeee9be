#include "import/onnx/foresee.h"

#include "graph/reference.h"

enum { MOST_ELEMENTS = 1 << 28 };

/* By id, the nodes still to be worked out; NULL if one cannot be. */
static bool *find_needed(sw_foresight *known, sw_arena *scratch, const sw_graph *graph, int last)
{
    bool *needed = SW_NEW(scratch, bool, last + 1);
    needed[last] = true;
    for (int id = last; id >= 0; id--) {
        const sw_node *node = graph->nodes.at[id];
        needed[id] &= !known->values.at[id];
        if (needed[id] && (node->op ? !node->op->phase[SW_FORWARD] : !sw_node_has_values(node)))
            return NULL;
        for (int i = 0; i < node->input_count && needed[id]; i++)
            needed[node->input[i]->id] = true;
    }
    return needed;
}

/* Folds one node, as if its inputs were constants. */
static sw_status work_out(sw_foresight *known, const sw_node *node, sw_error *err)
{
    const int64_t count = sw_shape_elements(&node->shape);
    if ((known->elements += (double)count) > MOST_ELEMENTS)
        return sw_fail(
            err, SW_EINPUT,
            "working out a size from the inputs takes more than the limit of %d elements",
            MOST_ELEMENTS);
    if (!node->op)
        return sw_node_values(&known->values.at[node->id], known->arena, node, err);
    sw_node alone = *node, inputs[SW_MAX_INPUTS];
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = (sw_node){.kind = SW_CONSTANT,
                              .name = node->input[i]->name,
                              .dtype = node->input[i]->dtype,
                              .shape = node->input[i]->shape,
                              .data = {known->values.at[node->input[i]->id]}};
        alone.input[i] = &inputs[i];
    }
    sw_arena *scratch = sw_arena_child(known->arena);
    double *values;
    SW_TRY(sw_constant_values(&values, scratch, &alone, MOST_ELEMENTS, err));
    known->values.at[node->id] = sw_copy(known->arena, values, (size_t)count, sizeof *values);
    sw_arena_free(scratch);
    return SW_OK;
}

sw_status sw_foresee(const double **out, sw_foresight *known, const sw_graph *graph,
                     const sw_node *node, sw_error *err)
{
    while (known->values.count <= node->id)
        SW_PUSH(known->arena, known->values, NULL);
    sw_arena *scratch = sw_arena_child(known->arena);
    const bool *needed = find_needed(known, scratch, graph, node->id);
    for (int id = 0; id <= node->id && needed; id++)
        if (needed[id])
            SW_TRY(work_out(known, graph->nodes.at[id], err));
    sw_arena_free(scratch);
    *out = known->values.at[node->id];
    return SW_OK;
}
