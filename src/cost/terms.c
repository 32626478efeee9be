/* The time and memory of each site and each link, under given choices. */
#include "cost/terms.h"

#include "cost/eager.h"
#include "cost/fsdp.h"
#include "cost/overlap.h"
#include "cost/ring.h"
#include "cost/work.h"
#include "layout/shard.h"
#include "spmd/program.h"

double sw_sparse_resharding_seconds(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                                    const sw_node *tensor, const sw_layout *from,
                                    const sw_layout *to, sw_sparsity given, sw_sparsity wanted)
{
    if (sw_layout_equal(from, to))
        return 0;
    sw_resharding resharding;
    sw_resharding_find(&resharding,
                       &(sw_tensor_spec){&cluster->network, &tensor->shape,
                                         sw_dtype_bytes(tensor->dtype), given, wanted},
                       from, to);
    if (!sw_may_overlap(cluster, sgraph, tensor))
        return resharding.seconds;
    double seconds = 0;
    for (const sw_reshard_step *step = resharding.step; step < resharding.step + resharding.count;
         from = &step++->to)
        seconds += sw_exposed_seconds(cluster, &cluster->network, sgraph, tensor, from, step);
    return seconds;
}

double sw_resharding_seconds(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                             const sw_node *tensor, const sw_layout *from, const sw_layout *to)
{
    return sw_sparse_resharding_seconds(cluster, sgraph, tensor, from, to, (sw_sparsity){0},
                                        (sw_sparsity){0});
}

double sw_shard_bytes(const sw_node *tensor, const sw_layout *layout)
{
    return (double)sw_shard_elements(layout, &tensor->shape) * sw_dtype_bytes(tensor->dtype);
}

double sw_working_set(const sw_site *site, const sw_choice *choice)
{
    if (!site->is_operator)
        return sw_shard_bytes(site->node, choice->layout);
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

static double pass_seconds(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                           const sw_node *node, bool is_backward, const sw_layout *split)
{
    if (sgraph->expects_fusion && node->op->unit == SW_VECTOR_UNIT)
        return sw_fused_seconds(cluster, node, &sgraph->info[node->id].fused[is_backward],
                                is_backward, split);
    const bool waits = split->is_ring && (!is_backward || sw_node_gradient_writes(node));
    return sw_phase_seconds(cluster, node, is_backward ? SW_BACKWARD : SW_FORWARD, split) +
           (waits ? sw_ring_exposed_seconds(cluster, &cluster->network, node, split, is_backward)
                  : 0);
}

static sw_totals operator_totals(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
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
    totals.cost += pass_seconds(cluster, sgraph, node, false, split);
    if (info->is_completed) {
        sw_layout made = sw_split_value(node, SW_OUTPUT, split), whole = sw_layout_completed(&made);
        totals.cost += sw_resharding_seconds(cluster, sgraph, node, &made, &whole);
        const bool is_chunked =
            node->is_output && sgraph->graph->stack.value[SW_STACK_LOSS] == SW_CHUNKED_LOSS;
        totals.memory += sw_shard_bytes(node, &whole) / (is_chunked ? SW_LOSS_CHUNKS : 1);
    }
    if (choice->recompute == SW_RECOMPUTE_NONE)
        totals.memory += sw_eager_saved_bytes(sgraph->graph, node, split);
    if (info->recomputed_under >> choice->recompute & 1)
        totals = (sw_totals){2 * totals.cost, 0};
    if (sw_recomputes_statistics(sgraph, node, choice->recompute))
        /* The projections take the same work as the gradient of the first input, which they read.
         */
        totals = (sw_totals){totals.cost * (1 + sw_node_gradient_work(node, SW_OPERAND(0))), 0};
    if (sw_node_summarises_gradient(node))
        totals.cost += summary_totals(cluster, node, SW_SUMMARISE_GRADIENT, split).cost;
    totals.cost += pass_seconds(cluster, sgraph, node, true, split);
    return (sw_totals){totals.cost * sgraph->multipliers.per_microbatch,
                       totals.memory * sgraph->multipliers.saved};
}

static sw_totals leaf_totals(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                             const sw_node *node, const sw_choice *choice)
{
    sw_totals totals = {0, sw_shard_bytes(node, choice->layout)};
    if (!choice->optimizer)
        return totals;
    totals.cost =
        sw_resharding_seconds(cluster, sgraph, node, choice->gradient, choice->optimizer) +
        sw_update_seconds(cluster, sgraph->graph, node, choice->optimizer) +
        sw_resharding_seconds(cluster, sgraph, node, choice->optimizer, choice->layout);
    const sw_graph *graph = sgraph->graph;
    if (graph->stack.value[SW_STACK_WEIGHTS] == SW_FSDP_WEIGHTS)
        totals.memory = sw_fsdp_state_bytes(graph, node, choice);
    else
        totals.memory +=
            (double)sw_shard_elements(choice->gradient, &node->shape) *
                sw_stack_gradient_bytes(&graph->stack, node->dtype) +
            (double)sw_shard_elements(choice->optimizer, &node->shape) *
                sw_stack_state_bytes(&graph->stack, sw_graph_optimizer(graph), node->dtype);
    return totals;
}

sw_totals sw_site_totals(const sw_cluster *cluster, const sw_strategy_graph *sgraph, int site,
                         const sw_choice *choice)
{
    const sw_node *node = sgraph->sites.at[site].node;
    if (sgraph->sites.at[site].is_operator)
        return operator_totals(cluster, sgraph, node, choice);
    sw_totals own =
        node->kind == SW_OPERATOR ? (sw_totals){0} : leaf_totals(cluster, sgraph, node, choice);
    return (sw_totals){own.cost * sgraph->multipliers.per_step,
                       own.memory * sgraph->multipliers.state};
}

sw_totals sw_link_totals(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                         const sw_link *link, const sw_choice *from, const sw_choice *to)
{
    const sw_node *tensor = link->tensor;
    sw_port source = sw_link_source(sgraph, link, from), target = sw_link_target(sgraph, link, to);
    return sw_edge_totals(
        sgraph, link, from->recompute, to->recompute,
        &(sw_edge_cost){
            sw_sparse_resharding_seconds(cluster, sgraph, tensor, &source.value, &target.value,
                                         source.sparsity, target.sparsity),
            sw_sparse_resharding_seconds(cluster, sgraph, tensor, &target.gradient,
                                         &source.gradient, target.sparsity, source.sparsity),
            sw_shard_bytes(tensor, &source.value), sw_shard_bytes(tensor, &target.value),
            sw_add_seconds(cluster, tensor, &source.gradient)});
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
