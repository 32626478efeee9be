#include "graph/tally.h"

#include "graph/reference.h"

double sw_label_weight(const double *labels, int64_t count)
{
    int64_t counted = 0;
    for (int64_t i = 0; i < count; i++)
        counted += labels[i] != SW_IGNORED_LABEL;
    return counted ? 1 / (double)counted : 0;
}

static sw_status work_out(double *out, sw_arena *scratch, const sw_graph *graph,
                          const sw_node *node, sw_error *err)
{
    double *values;
    if (node->op) {
        SW_TRY(sw_reference_values(&values, scratch, graph, node, err));
        *out = *values;
        return SW_OK;
    }
    const sw_node *labels = graph->loss->input[1];
    SW_TRY(sw_node_values(&values, scratch, labels, err));
    *out = sw_label_weight(values, sw_shape_elements(&labels->shape));
    return SW_OK;
}

sw_status sw_tally_value(double *out, sw_arena *arena, const sw_graph *graph, const sw_node *tally,
                         sw_error *err)
{
    sw_arena *scratch = sw_arena_child(arena);
    const sw_status status = graph->whole ? work_out(out, scratch, graph->whole, tally->whole, err)
                                          : work_out(out, scratch, graph, tally, err);
    sw_arena_free(scratch);
    return status;
}
