#include "planner/ideal.h"

#include <math.h>

sw_ideal sw_find_ideal(const sw_request *request)
{
    const sw_strategy_graph *sgraph = request->space->sgraph;
    const sw_layout whole = {0};
    const double devices = sw_network_devices(&request->cluster->network);
    sw_cluster cluster = *request->cluster;
    sw_ideal sum = {0};
    cluster.network.launch_latency = 0;
    for (int site = 0; site < sgraph->sites.count; site++) {
        bool is_trained = sw_node_is_trained(sgraph->graph, sgraph->sites.at[site].node);
        sw_choice choice = {&whole, &whole, is_trained ? &whole : NULL};
        sw_totals own = sw_site_totals(&cluster, sgraph, site, &choice);
        *(sgraph->sites.at[site].is_operator ? &sum.per_microbatch : &sum.per_step) +=
            own.cost / devices;
        const unsigned offloads = request->space->offloads;
        if (is_trained && !(offloads & ~SW_HOST_ACTIVATIONS))
            sum.weights[sgraph->info[sgraph->sites.at[site].node->id].is_expert_weight] +=
                sw_shard_bytes(sgraph->sites.at[site].node, &whole) / devices;
        choice.offload = sw_most_offload(sgraph, site, &choice, offloads);
        if (sgraph->sites.at[site].node->kind == SW_PARAMETER)
            sum.memory += sw_site_totals(&cluster, sgraph, site, &choice).memory / devices;
    }
    return sum;
}

/* The weights that a device computes with: their bytes beyond its own share, and the seconds to
 * gather or to reduce them once. Only the axes without a role can split them, and experts besides.
 */
typedef struct {
    double copied, seconds;
} replicas;

static replicas find_replicas(double share, const sw_network *stage, int64_t splits)
{
    const int devices = sw_network_devices(stage);
    if (splits >= devices || devices % splits)
        return (replicas){0};
    const int copies = devices / (int)splits;
    const sw_group group = {1, {{(int)splits, copies}}};
    return (replicas){share * (copies - 1), sw_ring_seconds(stage, &group, share * copies)};
}

/* What that traffic adds to a step. To drop a copied byte of the gradients, each micro-batch must
 * reduce it; and to drop one of the weights, gather it twice. */
static double traffic_seconds(const sw_ideal *ideal, const sw_request *request,
                              const sw_configuration *config)
{
    const sw_axes *axes = &config->axes;
    const int stages = sw_pipeline_stages(&config->pipeline),
              first_free = axes->data_axes + axes->token_axes;
    const sw_network stage = sw_stage_network(&request->cluster->network, &config->pipeline);
    const int64_t splits =
                      first_free ? axes->axis[first_free - 1].step : sw_network_devices(&stage),
                  by_expert = request->space->constraints->has_fixed_axes || !axes->data_axes
                                  ? sw_network_devices(&stage)
                                  : axes->axis[axes->data_axes - 1].step;
    const replicas dense = find_replicas(ideal->weights[0], &stage, splits),
                   experts = find_replicas(ideal->weights[1], &stage, by_expert);
    const double copied = dense.copied + experts.copied, once = dense.seconds + experts.seconds,
                 overlap = request->cluster->overlap,
                 passes = ideal->per_microbatch / config->microbatches;
    if (copied == 0)
        return 0;
    const double rate = fmin(dense.copied > 0 ? dense.seconds / dense.copied : INFINITY,
                             experts.copied > 0 ? experts.seconds / experts.copied : INFINITY),
                 excess = fmax(ideal->memory + 2 * copied -
                                   sw_mean_limit(request->cluster, &config->pipeline),
                               0),
                 looped = rate * (excess + fmax(excess - copied, 0));
    /* The update's traffic hides behind a round of micro-batches at the most. */
    return fmax(config->microbatches * (looped - overlap * fmin(looped, passes)),
                2 * once - overlap * fmin(2 * once, passes * stages));
}

double sw_ideal_seconds(const sw_ideal *ideal, const sw_request *request,
                        const sw_configuration *config, const sw_pipelines *pipelines)
{
    const sw_constraints *constraints = request->space->constraints;
    const sw_graph *graph = request->space->sgraph->graph;
    double loop = INFINITY;
    if (fmax(ideal->memory,
             request->space->offloads ? 0 : constraints->least_memory(constraints, graph, config)) >
        sw_mean_limit(request->cluster, &config->pipeline))
        return INFINITY;
    for (const sw_pipeline *at = pipelines->at; at < pipelines->at + pipelines->count; at++)
        loop = fmin(
            loop,
            sw_pipeline_multipliers(at, config->microbatches, graph->loss != NULL).per_microbatch *
                sw_pipeline_stages(at) / config->microbatches);
    const double launches = (double)config->microbatches * request->space->sgraph->products *
                            (graph->loss ? 2 : 1) * request->cluster->network.launch_latency /
                            sw_pipeline_stages(&config->pipeline);
    return ((ideal->per_microbatch + launches) * loop + ideal->per_step +
            traffic_seconds(ideal, request, config)) /
           sw_most_speedup(request->cluster, &config->pipeline);
}
