/* The time and memory of each site and each link, under given choices. */
#include "cost/terms.h"

#include "cost/eager.h"
#include "cost/fsdp.h"
#include "cost/query.h"
#include "cost/ring.h"
#include "cost/update.h"
#include "cost/work.h"
#include "graph/footprint.h"
#include "layout/shard.h"
#include "spmd/program.h"

/* Some of what a weight pass reads is kept as a shard, and gathered again. */
#define SURELY_DEFERRED 0.75

sw_reshard_time sw_resharding_time(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                                   const sw_node *tensor, const sw_layout *from,
                                   const sw_layout *to, sw_sparsity given, sw_sparsity wanted)
{
    if (sw_layout_equal(from, to))
        return (sw_reshard_time){0};
    sw_resharding resharding;
    sw_resharding_find(&resharding,
                       &(sw_tensor_spec){&cluster->network, &tensor->shape, sw_value_bytes(tensor),
                                         given, wanted, tensor->storage.type != NULL},
                       from, to);
    return sw_time_resharding(cluster, sgraph, tensor, from, &resharding);
}

static sw_reshard_time dense_time(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                                  const sw_node *tensor, const sw_layout *from, const sw_layout *to)
{
    return sw_resharding_time(cluster, sgraph, tensor, from, to, (sw_sparsity){0},
                              (sw_sparsity){0});
}

double sw_shard_bytes(const sw_node *tensor, const sw_layout *layout)
{
    return (double)sw_shard_elements(layout, &tensor->shape) * sw_value_bytes(tensor);
}

double sw_working_set(const sw_site *site, const sw_choice *choice)
{
    if (!site->is_operator)
        return sw_shard_bytes(site->node, choice->layout);
    if (choice->is_chunked)
        return 0;
    double bytes = choice->layout->is_ring
                       ? (double)sw_ring_room_of(site->node, choice->layout, false).bytes
                       : 0;
    for (int i = 0; i <= site->node->input_count; i++) {
        int operand = i < site->node->input_count ? i : SW_OUTPUT;
        sw_layout layout = sw_split_value(site->node, operand, choice->layout);
        bytes += sw_shard_bytes(sw_operand_node(site->node, operand), &layout) *
                 sw_operand_share(site->node, operand, choice->layout);
    }
    return bytes;
}

static double statistics_bytes(const sw_node *node, sw_combiner combiner, const sw_layout *split)
{
    const sw_shape shape = sw_statistics_shape(node, combiner);
    const sw_layout layout = sw_split_statistics(node, combiner, split);
    return (double)sw_shard_elements(&layout, &shape) * sw_statistic_bytes(node) *
           sw_operand_share(node, SW_STATISTICS, split);
}

/* The cost of a phase that computes statistics. The memory is that of the combined statistics. */
static sw_totals summary_totals(const sw_cluster *cluster, const sw_node *node, sw_phase phase,
                                const sw_layout *split)
{
    sw_combiner combiner =
        phase == SW_SUMMARISE ? node->op->statistics : node->op->gradient_statistics;
    sw_shape shape = sw_statistics_shape(node, combiner);
    sw_layout layout = sw_split_statistics(node, combiner, split);
    sw_tensor_spec spec = {&cluster->network, &shape, sw_statistic_bytes(node)};
    return (sw_totals){
        sw_phase_seconds(cluster, node, phase, split) +
            (sw_layout_combiner(&layout) ? sw_reshard_step_all_reduce(&spec, &layout).seconds : 0),
        statistics_bytes(node, combiner, split)};
}

static double vector_seconds(const sw_cluster *cluster, double bytes)
{
    return sw_query_seconds(cluster, &(sw_kernel_query){.dtype = SW_F32, .bytes = bytes});
}

double sw_hidden_units(const sw_node *experts, const sw_layout *split)
{
    const sw_shape factors = sw_rule_shape(&experts->rule),
                   extents = sw_shard_shape(split, &factors, 0);
    double units = sw_node_points(experts, &extents) *
                   (experts->op->skew ? experts->op->skew(experts, split) : 1);
    for (int f = 0; f < experts->rule.count; f++)
        if (experts->rule.factor[f].loop == experts->op->width_loop)
            units /= (double)extents.dim[f];
    return units;
}

/* What experts take beyond the arithmetic of their products: their activation function's kernels,
 * and the start of the forward pass's second product. */
static double activation_seconds(const sw_cluster *cluster, const sw_node *node,
                                 const sw_fusion *fused, bool is_backward, const sw_layout *split)
{
    const sw_shape factors = sw_rule_shape(&node->rule),
                   extents = sw_shard_shape(split, &factors, 0);
    sw_kernel_query start = sw_query_of(node, &extents, false, split->is_wide);
    start.is_launched = true;
    return vector_seconds(cluster, fused->traffic * sw_hidden_units(node, split)) +
           fused->launches * cluster->network.launch_latency +
           (is_backward ? 0 : sw_query_seconds(cluster, &start));
}

static double pass_seconds(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                           const sw_node *node, bool is_backward, const sw_layout *split)
{
    if (sgraph->expects_fusion && node->op->unit == SW_VECTOR_UNIT)
        return sw_fused_seconds(cluster, node, &sgraph->info[node->id].fused[is_backward],
                                is_backward, split);
    if (sgraph->expects_fusion && node->op->kind == SW_OP_EXPERTS)
        return sw_phase_seconds(cluster, node, is_backward ? SW_BACKWARD : SW_FORWARD, split) +
               activation_seconds(cluster, node, &sgraph->info[node->id].fused[is_backward],
                                  is_backward, split);
    const bool waits = split->is_ring && (!is_backward || sw_node_gradient_writes(node));
    return sw_phase_seconds(cluster, node, is_backward ? SW_BACKWARD : SW_FORWARD, split) +
           (waits ? sw_ring_exposed_seconds(cluster, &cluster->network, node, split, is_backward)
                  : 0);
}

/* The share of a product's backward pass that makes its weights' gradients. */
static double weight_share(const sw_node *node)
{
    const unsigned writes = sw_node_gradient_writes(node);
    unsigned weights = 0;
    for (int i = 0; i < node->input_count && node->op->unit == SW_MATRIX_UNIT; i++)
        weights |= node->input[i]->kind == SW_PARAMETER ? writes & SW_OPERAND(i) : 0;
    return weights ? sw_node_gradient_work(node, weights) / sw_node_gradient_work(node, writes) : 0;
}

double sw_table_gradient_bytes(const sw_node *node, const sw_layout *split)
{
    if (node->op->kind != SW_OP_LOOKUP || node->input[0]->kind != SW_PARAMETER ||
        !(sw_node_gradient_writes(node) & SW_OPERAND(0)))
        return 0;
    const sw_layout table = sw_split_gradient(node, 0, split);
    return sw_shard_bytes(node->input[0], &table);
}

/* A mask is worked out from one about as large, in fewer bits. */
static void add_masks(sw_load *load, const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                      const sw_node *node, const sw_layout *split)
{
    for (int i = 0; i < node->input_count && node->op->kind == SW_OP_ATTENTION; i++)
        if (sgraph->info[node->id].input[i] == SW_NONE && node->input[i]->kind == SW_OPERATOR) {
            const sw_layout mask = sw_split_value(node, i, split);
            load->mask_bytes += sw_shard_bytes(node->input[i], &mask);
        }
    load->mask_seconds = vector_seconds(cluster, 2 * load->mask_bytes);
}

/* A weight's gradient needs that of the product's result, and its input. Products that read one
 * fan-out share that. */
static double deferred_bytes(const sw_strategy_graph *sgraph, const sw_node *node,
                             const sw_layout *split)
{
    const sw_layout result = sw_split_gradient(node, SW_OUTPUT, split);
    double bytes = sw_shard_bytes(node, &result) * sw_operand_share(node, SW_OUTPUT, split);
    if (sw_op_routes_statistics(node->op)) /* the projections, and their gradient */
        bytes += 2 * statistics_bytes(node, node->op->statistics, split);
    for (int i = 0; i < node->input_count; i++) {
        const int link = sgraph->info[node->id].input[i];
        const sw_layout input = sw_split_value(node, i, split);
        if (link != SW_NONE && node->input[i]->kind != SW_PARAMETER)
            bytes += sw_shard_bytes(node->input[i], &input) * sw_operand_share(node, i, split) /
                     (sgraph->links.at[link].from_placed ? 2 : 1);
    }
    return SURELY_DEFERRED * bytes;
}

static sw_load operator_load(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                             const sw_node *node, const sw_choice *choice)
{
    const sw_node_info *info = &sgraph->info[node->id];
    const sw_layout *split = choice->layout;
    sw_totals totals = {0};
    if (node->op->statistics)
        totals = summary_totals(cluster, node, SW_SUMMARISE, split);
    if (!(sw_node_gradient_reads(node) & SW_OPERAND(SW_STATISTICS)))
        totals.memory = 0;
    if (split->is_ring && sw_node_gradient_writes(node))
        totals.memory = statistics_bytes(node, node->op->ring.statistics, split);
    const double widening = sw_widening_seconds(cluster, node, split);
    totals.cost += pass_seconds(cluster, sgraph, node, false, split) + widening;
    if (choice->is_chunked && info->split == sgraph->head)
        totals.cost += sw_chunking_seconds(cluster, node, split);
    if (info->is_completed) {
        sw_layout made = sw_split_value(node, SW_OUTPUT, split), whole = sw_layout_completed(&made);
        const sw_reshard_time completion = dense_time(cluster, sgraph, node, &made, &whole);
        totals.cost += sw_reshard_total(&completion);
        const bool is_chunked =
            node->is_output && sgraph->graph->stack.value[SW_STACK_LOSS] == SW_CHUNKED_LOSS;
        totals.memory += choice->is_chunked
                             ? 0
                             : sw_shard_bytes(node, &whole) / (is_chunked ? SW_LOSS_CHUNKS : 1);
    }
    if (choice->recompute == SW_RECOMPUTE_NONE)
        totals.memory += sw_eager_saved_bytes(sgraph->graph, node, split);
    double reruns = info->recomputed_under >> choice->recompute & 1;
    /* The projections take the same work as the gradient of the first input, which they read. */
    if (sw_recomputes_statistics(sgraph, node, choice->recompute))
        reruns = sw_node_gradient_work(node, SW_OPERAND(0));
    const double backward = pass_seconds(cluster, sgraph, node, true, split),
                 weight = backward * weight_share(node);
    sw_load load = {{totals.cost, reruns * totals.cost + backward - weight, weight},
                    .saved = sw_reruns(sgraph, node, choice->recompute) ? 0 : totals.memory};
    if (sw_node_summarises_gradient(node))
        load.seconds[SW_BACKWARD_WORK] +=
            summary_totals(cluster, node, SW_SUMMARISE_GRADIENT, split).cost;
    if (sw_node_gradient_writes(node))
        load.seconds[SW_BACKWARD_WORK] += widening;
    if (weight > 0)
        load.deferred = deferred_bytes(sgraph, node, split);
    if (sgraph->expects_fusion) {
        load.seconds[SW_BACKWARD_WORK] +=
            vector_seconds(cluster, sw_table_gradient_bytes(node, split));
        add_masks(&load, cluster, sgraph, node, split);
    }
    return load;
}

/* How much of the update's traffic the kernels beside it hide. Of a stage's chunks, one is needed
 * at once and finished last. The others have a round of micro-batches to hide behind. */
static double hidden_in_update(const sw_strategy_graph *sgraph, double traffic, double cover)
{
    const double urgent = 1.0 / SW_MAX(sgraph->overlap.interleave, 1);
    return urgent * fmin(traffic, cover) +
           (1 - urgent) * fmin(traffic, cover * SW_MAX(sgraph->overlap.stages, 1));
}

static void add_update(sw_load *load, const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                       const sw_node *node, const sw_choice *choice)
{
    const sw_reshard_time in = dense_time(cluster, sgraph, node, choice->gradient,
                                          choice->optimizer),
                          out =
                              dense_time(cluster, sgraph, node, choice->optimizer, choice->layout);
    const double cover = sw_parameter_cover(cluster, sgraph, node);
    const double copy =
        choice->offload
            ? sw_host_copy_seconds(&cluster->network, sw_shard_bytes(node, choice->optimizer))
            : 0;
    load->traffic[SW_START_WORK] =
        out.gathering + out.reducing + (choice->offload < SW_OFFLOADS_ALL ? copy : 0);
    load->traffic[SW_UPDATE_WORK] =
        in.gathering + in.reducing + (choice->offload < SW_OFFLOADS_GRADIENT ? copy : 0);
    load->seconds[SW_UPDATE_WORK] =
        in.blocking + in.exchanging + out.blocking + out.exchanging +
        sw_update_seconds(cluster, &cluster->network, sgraph->graph, node, choice);
    load->hidden_per_step =
        cluster->overlap * (hidden_in_update(sgraph, load->traffic[SW_START_WORK], cover) +
                            hidden_in_update(sgraph, load->traffic[SW_UPDATE_WORK], 2 * cover));
    if (sgraph->expects_fusion && choice->offload < SW_OFFLOADS_GRADIENT &&
        (sgraph->graph->whole || sgraph->overlap.stages > 1))
        load->seconds[SW_START_WORK] = /* which clears the gradient */
            sw_stream_seconds(&cluster->network,
                              sw_traffic_factor(cluster) * sw_shard_bytes(node, choice->gradient));
}

static sw_load leaf_load(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                         const sw_node *node, const sw_choice *choice)
{
    const sw_graph *graph = sgraph->graph;
    sw_load load = {
        .state = choice->offload < SW_OFFLOADS_ALL ? sw_shard_bytes(node, choice->layout) : 0};
    if (!choice->optimizer)
        return load;
    add_update(&load, cluster, sgraph, node, choice);
    if (graph->stack.value[SW_STACK_WEIGHTS] == SW_FSDP_WEIGHTS)
        load.state = sw_fsdp_state_bytes(graph, node, choice);
    else if (choice->offload < SW_OFFLOADS_GRADIENT)
        load.state += (double)sw_shard_elements(choice->gradient, &node->shape) *
                          sw_stack_gradient_bytes(&graph->stack, node->dtype) +
                      (double)sw_shard_elements(choice->optimizer, &node->shape) *
                          (choice->offload ? 0 : sw_state_bytes(graph, node));
    return load;
}

sw_load sw_site_load(const sw_cluster *cluster, const sw_strategy_graph *sgraph, int site,
                     const sw_choice *choice)
{
    const sw_node *node = sgraph->sites.at[site].node;
    if (sgraph->sites.at[site].is_operator)
        return operator_load(cluster, sgraph, node, choice);
    return node->kind == SW_OPERATOR ? (sw_load){0} : leaf_load(cluster, sgraph, node, choice);
}

sw_totals sw_site_totals(const sw_cluster *cluster, const sw_strategy_graph *sgraph, int site,
                         const sw_choice *choice)
{
    const sw_load load = sw_site_load(cluster, sgraph, site, choice);
    sw_totals totals = sw_load_totals(&load, cluster, sgraph);
    if (site == sgraph->first_attention) { /* which stands for each stage's first */
        totals.cost += load.mask_seconds * sgraph->multipliers.per_microbatch *
                       SW_MAX(sgraph->overlap.stages, 1);
        totals.memory += sgraph->graph->loss ? load.mask_bytes : 0;
    }
    return totals;
}

/* The link runs both ways at once, so of a weight and its gradient only the slower counts. */
void sw_add_host_copies(sw_load *load, const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                        const sw_link *link, const sw_edge_cost *c, sw_saving saving)
{
    const sw_network *network = &cluster->network;
    const bool is_weight = link->tensor->kind == SW_PARAMETER;
    if (!is_weight && !sw_saving_offloads(saving))
        return;
    const double copy = c->offload == SW_OFFLOADS_ALL
                            ? sw_host_copy_seconds(network, is_weight
                                                                ? c->from_bytes
                                                                : fmin(c->from_bytes, c->to_bytes))
                            : 0,
                 sum = is_weight && link->has_gradient
                           ? sw_host_sum_seconds(network, c->gradient_bytes)
                           : 0,
                 cover = is_weight ? c->to_cover : sw_saved_cover(cluster, sgraph, link->tensor);
    double *traffic = load->traffic;
    const double before = fmin(traffic[SW_FORWARD_WORK], cover) +
                          fmin(traffic[SW_BACKWARD_WORK] + traffic[SW_WEIGHT_WORK], 2 * cover);
    traffic[SW_FORWARD_WORK] += copy;
    traffic[SW_BACKWARD_WORK] += fmax(saving.is_saved * copy, sum);
    load->hidden_per_microbatch +=
        cluster->overlap *
        (fmin(traffic[SW_FORWARD_WORK], cover) +
         fmin(traffic[SW_BACKWARD_WORK] + traffic[SW_WEIGHT_WORK], 2 * cover) - before);
    load->saved = load->state = 0;
}

sw_load sw_link_load(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                     const sw_link *link, const sw_choice *from, const sw_choice *to)
{
    const sw_node *tensor = link->tensor;
    sw_port source = sw_link_source(sgraph, link, from), target = sw_link_target(sgraph, link, to);
    return sw_edge_load(
        cluster, sgraph, link,
        &(sw_edge_cost){
            sw_resharding_time(cluster, sgraph, tensor, &source.value, &target.value,
                               source.sparsity, target.sparsity),
            sw_resharding_time(cluster, sgraph, tensor, &target.gradient, &source.gradient,
                               target.sparsity, source.sparsity),
            sw_shard_bytes(tensor, &source.value), sw_shard_bytes(tensor, &target.value),
            sw_link_cover(cluster, sgraph, link, true), sw_link_cover(cluster, sgraph, link, false),
            sw_add_seconds(cluster, tensor, &source.gradient), from->recompute, to->recompute,
            sw_link_waits(sgraph, link), to->layout->is_wide, from->is_chunked,
            sw_link_offload(link, from->offload, to->offload),
            sw_shard_bytes(tensor, &source.gradient)});
}

sw_totals sw_link_totals(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                         const sw_link *link, const sw_choice *from, const sw_choice *to)
{
    const sw_load load = sw_link_load(cluster, sgraph, link, from, to);
    return sw_load_totals(&load, cluster, sgraph);
}

sw_totals sw_sharding_totals(const sw_cluster *whole, const sw_sharding *sharding)
{
    const sw_strategy_graph staged = sw_strategy_graph_in_pipeline(sharding->sgraph,
                                                                   &sharding->pipeline),
                            *sgraph = &staged;
    const sw_cluster stage = sw_stage_cluster(whole, &sharding->pipeline), *cluster = &stage;
    sw_totals sum = {0};
    for (int i = 0; i < sgraph->sites.count + sgraph->links.count; i++) {
        const sw_link *link =
            i < sgraph->sites.count ? NULL : &sgraph->links.at[i - sgraph->sites.count];
        sw_totals term = link ? sw_link_totals(cluster, sgraph, link, &sharding->choice[link->from],
                                               &sharding->choice[link->to])
                              : sw_site_totals(cluster, sgraph, i, &sharding->choice[i]);
        sum.cost += term.cost;
        sum.memory += term.memory;
    }
    return sum;
}
