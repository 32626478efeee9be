#include "cost/overlap.h"

#include "cost/query.h"
#include "graph/footprint.h"
#include "layout/shard.h"

/* How much longer a pass takes than the arithmetic of its products and attention. */
#define PASS_OVER_ARITHMETIC 1.2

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
    if (step->kind == SW_OFFLOAD || step->kind == SW_RELOAD)
        return (sw_transfer){step->seconds, cluster->overlap};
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
                         (gathers ? sw_value_bytes(tensor)
                                  : sw_stack_gradient_bytes(&sgraph->graph->stack, tensor->dtype));
    return (sw_transfer){share * (all_reduces ? sw_all_reduce_seconds : sw_ring_seconds)(
                                     stage, &step->group, bytes / share),
                         cluster->overlap};
}

sw_reshard_time sw_time_resharding(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                                   const sw_node *tensor, const sw_layout *from,
                                   const sw_resharding *resharding)
{
    sw_reshard_time time = {0};
    for (const sw_reshard_step *step = resharding->step;
         step < resharding->step + resharding->count; from = &step++->to) {
        const sw_transfer t =
            sw_transfer_of(cluster, &cluster->network, sgraph, tensor, from, step);
        if (t.overlap > 0)
            *(step->kind == SW_ALL_GATHER ? &time.gathering : &time.reducing) += t.seconds;
        else if (step->kind == SW_ALL_TO_ALL || step->kind == SW_DISPATCH ||
                 step->kind == SW_COMBINE)
            time.exchanging += t.seconds;
        else
            time.blocking += t.seconds;
    }
    return time;
}

static double shard_seconds(const sw_cluster *cluster, sw_unit unit, sw_dtype dtype, double flops)
{
    return sw_arithmetic_seconds(cluster, unit, dtype, flops) /
           sw_network_devices(&cluster->network);
}

/* Experts that are spread over the devices travel less than other weights. So each kind takes the
 * share that it has when the experts are spread as suits it: not at all, or one to a device. */
static double share_of_traffic(const sw_strategy_graph *sgraph, const sw_node *parameter)
{
    const double elements = (double)sw_shape_elements(&parameter->shape);
    if (sgraph->info[parameter->id].is_expert_weight || sgraph->expert_parameters == 0)
        return elements / sgraph->parameters;
    return elements / (sgraph->parameters - sgraph->expert_parameters +
                       sgraph->expert_parameters / (double)sgraph->experts);
}

/* In a small model, the kernels are mostly their launches. */
static double forward_seconds(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                              sw_dtype dtype)
{
    double arithmetic = 0;
    for (sw_unit unit = SW_MATRIX_UNIT; unit <= SW_ATTENTION_UNIT; unit++)
        arithmetic += shard_seconds(cluster, unit, dtype, sgraph->flops[unit]);
    return PASS_OVER_ARITHMETIC * arithmetic +
           sgraph->sites.count * cluster->network.launch_latency;
}

double sw_parameter_cover(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                          const sw_node *parameter)
{
    if (parameter == sgraph->sites.at->node) /* it is needed first, and its gradient made last */
        return 0;
    return forward_seconds(cluster, sgraph, parameter->dtype) * share_of_traffic(sgraph, parameter);
}

double sw_saved_cover(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                      const sw_node *tensor)
{
    enum { FANOUTS_IN_A_LAYER = 4 }; /* the residual and its norm, twice */
    return forward_seconds(cluster, sgraph, tensor->dtype) /
           (FANOUTS_IN_A_LAYER * SW_MAX(sgraph->layers.count, 1));
}

double sw_link_cover(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                     const sw_link *link, bool is_source)
{
    const double flops = is_source ? link->maker_flops : link->reader_flops;
    if (link->tensor->kind == SW_PARAMETER)
        return is_source ? 0 : sw_parameter_cover(cluster, sgraph, link->tensor);
    return flops > 0 ? shard_seconds(cluster, SW_MATRIX_UNIT, link->tensor->dtype, flops) +
                           cluster->network.launch_latency
                     : 0;
}

unsigned sw_link_waits(const sw_strategy_graph *sgraph, const sw_link *link)
{
    const sw_node *reader = sgraph->sites.at[link->to].node;
    unsigned waits = 0;
    if (link->tensor->kind != SW_PARAMETER || link->operand < 0 ||
        sw_stack_is_named(&sgraph->graph->stack))
        return 0;
    for (int i = 0; i < reader->input_count; i++)
        if (i != link->operand && reader->input[i]->kind == SW_PARAMETER &&
            (double)sw_shape_elements(&reader->input[i]->shape) >= SW_BUCKET_ELEMENTS)
            waits |= i < link->operand ? SW_GATHER_WAITS : SW_REDUCTION_WAITS;
    return waits;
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
        bytes += (double)sw_shard_elements(&large->layout, &node->shape) * sw_value_bytes(node);
        elements += (double)sw_shape_elements(&node->shape);
    }
    return bytes * second_bucket(elements);
}

double sw_overlap_bytes(const sw_cluster *cluster, const sw_program *program)
{
    return cluster->overlap > 0 ? bucket_bytes(program, SW_FORWARD_PASS, SW_ALL_GATHER) +
                                      bucket_bytes(program, SW_BACKWARD_PASS, SW_REDUCE_SCATTER) +
                                      bucket_bytes(program, SW_WEIGHT_PASS, SW_REDUCE_SCATTER)
                                : 0;
}
