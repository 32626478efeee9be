#include "cost/overlap.h"

#include "cost/query.h"
#include "layout/shard.h"

static double forward_seconds(const sw_cluster *cluster, const sw_network *stage,
                              const sw_strategy_graph *sgraph, sw_unit unit, sw_dtype dtype)
{
    return sw_arithmetic_seconds(cluster, unit, dtype, sgraph->flops[unit]) /
           sw_network_devices(stage);
}

/* A matmul can start on the rows that have arrived, but not on some of the columns. */
static bool cuts_columns(const sw_node *tensor, const sw_layout *from, const sw_reshard_step *step)
{
    const int last = tensor->shape.rank - 1;
    return sw_shard_shape(from, &tensor->shape, 0).dim[last] !=
           sw_shard_shape(&step->to, &tensor->shape, 0).dim[last];
}

sw_transfer sw_transfer_of(const sw_cluster *cluster, const sw_network *stage,
                           const sw_strategy_graph *sgraph, const sw_node *tensor,
                           const sw_layout *from, const sw_reshard_step *step)
{
    const bool gathers = step->kind == SW_ALL_GATHER, all_reduces = step->kind == SW_ALL_REDUCE;
    if (!sw_may_overlap(cluster, sgraph, tensor) ||
        !(gathers || all_reduces || step->kind == SW_REDUCE_SCATTER))
        return (sw_transfer){step->seconds};
    if (tensor->kind != SW_PARAMETER)
        return (sw_transfer){step->seconds, all_reduces || cuts_columns(tensor, from, step)
                                                ? 0
                                                : cluster->tensor_overlap};
    const double share = SW_MIN(1, (double)sw_shape_elements(&tensor->shape) /
                                       SW_MIN(sgraph->parameters, SW_BUCKET_ELEMENTS));
    const double bytes = (double)sw_shard_elements(gathers ? &step->to : from, &tensor->shape) *
                         (gathers ? sw_dtype_bytes(tensor->dtype)
                                  : sw_stack_gradient_bytes(&sgraph->graph->stack, tensor->dtype));
    return (sw_transfer){share * (all_reduces ? sw_all_reduce_seconds : sw_ring_seconds)(
                                     stage, &step->group, bytes / share),
                         cluster->overlap};
}

/* The kernels that a collective is expected to run beside. In a small model, those are mostly their
 * launches. */
static double expected_cover(const sw_cluster *cluster, const sw_network *stage,
                             const sw_strategy_graph *sgraph, const sw_node *tensor,
                             const sw_reshard_step *step)
{
    const double products = forward_seconds(cluster, stage, sgraph, SW_MATRIX_UNIT, tensor->dtype),
                 launches = sgraph->sites.count * cluster->network.launch_latency;
    if (tensor->kind != SW_PARAMETER)
        return (products + launches) / sgraph->products;
    return (1 + (step->kind == SW_ALL_REDUCE)) *
           (products + launches +
            forward_seconds(cluster, stage, sgraph, SW_ATTENTION_UNIT, tensor->dtype)) *
           (double)sw_shape_elements(&tensor->shape) / sgraph->parameters;
}

double sw_exposed_seconds(const sw_cluster *cluster, const sw_network *stage,
                          const sw_strategy_graph *sgraph, const sw_node *tensor,
                          const sw_layout *from, const sw_reshard_step *step)
{
    const sw_transfer t = sw_transfer_of(cluster, stage, sgraph, tensor, from, step);
    return t.overlap > 0
               ? t.seconds - t.overlap * SW_MIN(t.seconds, expected_cover(cluster, stage, sgraph,
                                                                          tensor, step))
               : t.seconds;
}

/* The size of the second bucket in flight, as a share of `elements`. */
static double second_bucket(double elements)
{
    return elements > SW_BUCKET_ELEMENTS
               ? SW_MIN(elements - SW_BUCKET_ELEMENTS, SW_BUCKET_ELEMENTS) / elements
               : 0;
}

double sw_overlap_share(const sw_cluster *cluster, const sw_strategy_graph *sgraph)
{
    return cluster->overlap > 0 ? second_bucket(sgraph->parameters) : 0;
}

/* The bytes of the second bucket, for parameters that steps of this kind move in this pass. */
static double bucket_bytes(const sw_program *program, sw_pass_kind pass, sw_reshard_step_kind kind)
{
    double bytes = 0, elements = 0;
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        if (at->opcode != SW_MOVE || at->pass != pass || at->step->kind != kind)
            continue;
        const sw_value *large = sw_use_value(program, at, kind == SW_ALL_GATHER);
        const sw_node *node = large->node;
        if (node->kind != SW_PARAMETER)
            continue;
        bytes +=
            (double)sw_shard_elements(&large->layout, &node->shape) * sw_dtype_bytes(node->dtype);
        elements += (double)sw_shape_elements(&node->shape);
    }
    return bytes * second_bucket(elements);
}

double sw_overlap_bytes(const sw_cluster *cluster, const sw_program *program)
{
    return cluster->overlap > 0 ? bucket_bytes(program, SW_FORWARD_PASS, SW_ALL_GATHER) +
                                      bucket_bytes(program, SW_BACKWARD_PASS, SW_REDUCE_SCATTER)
                                : 0;
}
