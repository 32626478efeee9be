#include "graph/footprint.h"

/* bitsandbytes leaves the moments of a smaller tensor in float32. */
enum { FEWEST_QUANTISED = 4096 };

const sw_optimizer_spec *sw_node_optimizer(const sw_graph *graph, const sw_node *node)
{
    const sw_optimizer_spec *own = sw_graph_optimizer(graph);
    return own->form == SW_ORTHOGONALISED && !node->is_hidden_matrix ? sw_optimizer_or_default(NULL)
                                                                     : own;
}

int sw_master_bytes(const sw_graph *graph, const sw_node *node)
{
    const bool has_none = graph->stack.value[SW_STACK_MASTER] == SW_NO_MASTER ||
                          sw_graph_optimizer(graph)->has_no_master;
    return sw_dtype_bytes(has_none ? node->dtype : sw_dtype_precise(node->dtype));
}

double sw_moment_bytes(const sw_graph *graph, const sw_node *node)
{
    const sw_optimizer_spec *optimizer = sw_node_optimizer(graph, node);
    const sw_shape *shape = &node->shape;
    const double wide = sw_master_bytes(graph, node);
    if (optimizer->form == SW_FACTORED && shape->rank > 1)
        return wide / (double)shape->dim[shape->rank - 1] +
               wide / (double)shape->dim[shape->rank - 2];
    return optimizer->kept_moments *
           (optimizer->moment_bytes > 0 && sw_shape_elements(shape) >= FEWEST_QUANTISED
                ? optimizer->moment_bytes
                : wide);
}

static int copy_bytes(const sw_graph *graph, const sw_node *node)
{
    const int master = sw_master_bytes(graph, node);
    return master > sw_dtype_bytes(node->dtype) ? master : 0;
}

double sw_state_bytes(const sw_graph *graph, const sw_node *node)
{
    return copy_bytes(graph, node) + sw_moment_bytes(graph, node);
}

/* It reads the gradient, reads and writes the master weight and each moment, and writes the weight
 * again if that is narrower. */
double sw_update_bytes(const sw_graph *graph, const sw_node *node)
{
    return (1 + (copy_bytes(graph, node) > 0)) * sw_dtype_bytes(node->dtype) +
           2 * (sw_master_bytes(graph, node) + sw_moment_bytes(graph, node));
}
