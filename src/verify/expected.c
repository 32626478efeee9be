#include "verify/expected.h"

#include <math.h>

#include "graph/reference.h"
#include "verify/verify.h"

/* The other runtime rounded each value on the way to the narrowest type that the model has. */
static double tolerance_of(const sw_graph *graph)
{
    int narrowest = sizeof(double);
    SW_EACH_NODE (node, graph->nodes)
        if (sw_dtype_is_float(node->dtype))
            narrowest = SW_MIN(narrowest, sw_dtype_bytes(node->dtype));
    return narrowest <= 2 ? 5e-2 : narrowest == 4 ? 1e-3 : 1e-8;
}

static sw_status compare(double *largest_error, sw_arena *arena, const sw_node *output,
                         const double *got, const sw_node *expected, double tolerance,
                         sw_error *err)
{
    const int64_t count = sw_shape_elements(&output->shape);
    double *want, scale = 0;
    if (!sw_shape_equal(&output->shape, &expected->shape))
        return sw_fail(err, SW_EUNMET, "it has the shape %s, where %s is expected",
                       sw_shape_text(arena, &output->shape),
                       sw_shape_text(arena, &expected->shape));
    SW_TRY(sw_node_values(&want, arena, expected, err));
    for (int64_t i = 0; i < count; i++)
        scale = fabs(want[i]) < SW_MASK_SIZE ? fmax(scale, fabs(want[i])) : scale;
    for (int64_t i = 0; i < count; i++) {
        const double own = sw_dtype_round(output->dtype, got[i]);
        const double error = own == want[i] || (isnan(own) && isnan(want[i]))
                                 ? 0
                                 : fabs(own - want[i]) / fmax(scale, fabs(want[i]));
        if (!(error <= (sw_dtype_is_float(output->dtype) ? tolerance : 0)))
            return sw_fail(err, SW_EUNMET, "element %lld is %.7g, where %.7g is expected",
                           (long long)i, own, want[i]);
        *largest_error = fmax(*largest_error, error);
    }
    return SW_OK;
}

sw_status sw_check_outputs(double *largest_error, sw_arena *scratch, const sw_graph *graph,
                           const sw_nodes *expected, sw_error *err)
{
    sw_reference run = sw_reference_make(scratch, graph);
    *largest_error = 0;
    SW_EACH_NODE (node, graph->nodes) {
        if (!node->op && !sw_node_has_values(node))
            return sw_fail(
                err, SW_EINPUT,
                "the values of '%s' are not in the model, so its outputs cannot be compared",
                node->name);
        if (!node->op)
            SW_TRY(sw_node_values(&run.value[node->id], scratch, node, err));
    }
    SW_TRY(sw_reference_forward(&run, scratch, graph, err));
    for (int i = 0; i < expected->count; i++) {
        const sw_node *output = graph->outputs.at[i];
        SW_TRY_AT(compare(largest_error, scratch, output, run.value[output->id], expected->at[i],
                          tolerance_of(graph), err),
                  err, "the unsplit model's output %d ('%s') is wrong", i, output->tensor);
    }
    return SW_OK;
}
