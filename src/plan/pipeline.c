#include "plan/pipeline.h"

#include <limits.h>

static sw_schedule_sizes sizes_of(const sw_pipeline *pipeline, int microbatches, bool trains)
{
    return (sw_schedule_sizes){sw_pipeline_stages(pipeline), SW_MAX(pipeline->interleave, 1),
                               microbatches, trains};
}

sw_status sw_pipeline_check_step(const sw_pipeline *pipeline, int microbatches, bool trains,
                                 sw_error *err)
{
    const sw_schedule_sizes sizes = sizes_of(pipeline, microbatches, trains);
    return sw_pipeline_schedule(pipeline)->check(&sizes, err);
}

sw_status sw_pipeline_check(const sw_pipeline *pipeline, int microbatches, sw_error *err)
{
    return sw_pipeline_check_step(pipeline, microbatches, true, err);
}

int *sw_site_chunks(sw_arena *arena, const sw_strategy_graph *sgraph, const sw_pipeline *pipeline)
{
    int *chunk_of = SW_NEW(arena, int, sgraph->sites.count),
        *first_reader = SW_NEW(arena, int, sgraph->sites.count);
    for (int site = 0, chunk = 0; site < sgraph->sites.count; site++) {
        while (chunk + 1 < sw_pipeline_chunks(pipeline) && pipeline->starts[chunk] == site)
            chunk++;
        chunk_of[site] = chunk;
        first_reader[site] = INT_MAX;
    }
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++)
        if (link->from_placed)
            first_reader[link->from] = SW_MIN(first_reader[link->from], link->to);
    for (int site = 0; site < sgraph->sites.count; site++)
        if (first_reader[site] != INT_MAX)
            chunk_of[site] = chunk_of[first_reader[site]];
    return chunk_of;
}

int64_t sw_action_count(const sw_pipeline *pipeline, int microbatches, bool trains)
{
    const sw_schedule_sizes sizes = sizes_of(pipeline, microbatches, trains);
    return sw_pipeline_schedule(pipeline)->action_count(&sizes);
}

sw_action sw_action_at(const sw_pipeline *pipeline, int microbatches, bool trains, int stage,
                       int64_t index)
{
    const sw_schedule_sizes sizes = sizes_of(pipeline, microbatches, trains);
    return sw_pipeline_schedule(pipeline)->action_at(&sizes, stage, index);
}

const int64_t *sw_last_actions(sw_arena *arena, const sw_pipeline *pipeline, int microbatches)
{
    const int each =
        SW_MAX(pipeline->interleave, 1) * sw_schedule_passes(sw_pipeline_schedule(pipeline), true);
    int64_t *last = SW_NEW(arena, int64_t, sw_pipeline_slots(pipeline));
    for (int stage = 0; stage < sw_pipeline_stages(pipeline); stage++)
        for (int64_t i = sw_action_count(pipeline, microbatches, true) - 1, left = each;
             left && i >= 0; i--) {
            const sw_action action = sw_action_at(pipeline, microbatches, true, stage, i);
            if (action.microbatch + 1 == microbatches) {
                last[sw_action_slot(action.chunk, action.pass)] = i;
                left--;
            }
        }
    return last;
}

sw_step_multipliers sw_pipeline_multipliers(const sw_pipeline *pipeline, int microbatches,
                                            bool trains)
{
    const sw_schedule_sizes sizes = sizes_of(pipeline, microbatches, trains);
    return sw_pipeline_schedule(pipeline)->multipliers(&sizes);
}

sw_strategy_graph sw_strategy_graph_in_pipeline(const sw_strategy_graph *sgraph,
                                                const sw_pipeline *pipeline)
{
    sw_strategy_graph staged = *sgraph;
    staged.multipliers = sw_pipeline_multipliers(pipeline, sw_graph_microbatches(sgraph->graph),
                                                 sgraph->graph->loss != NULL);
    const double microbatches = sw_graph_microbatches(sgraph->graph);
    /* All but those that fill and drain the stages. */
    const double paired = sw_pipeline_schedule(pipeline)->pairs_passes
                              ? SW_MAX(1 - (pipeline->stages - 1) / microbatches, 0)
                              : 0;
    staged.overlap = (sw_step_overlap){pipeline->stages, pipeline->interleave, paired};
    return staged;
}

int sw_pipeline_rank(const sw_pipeline *pipeline, int devices, int stage, int device)
{
    const int stride = pipeline->stride ? pipeline->stride : devices;
    return (device / stride * sw_pipeline_stages(pipeline) + stage) * stride + device % stride;
}

const int *sw_pipeline_ranks(sw_arena *arena, const sw_pipeline *pipeline, int devices)
{
    int *ranks = SW_NEW(arena, int, sw_pipeline_stages(pipeline) * devices);
    for (int i = 0; i < sw_pipeline_stages(pipeline) * devices; i++)
        ranks[i] = sw_pipeline_rank(pipeline, devices, i / devices, i % devices);
    return ranks;
}

int sw_stage_part(const sw_network *network, const sw_pipeline *pipeline, int stage)
{
    if (!network->parts)
        return SW_NONE;
    const int devices = sw_network_devices(network) / sw_pipeline_stages(pipeline),
              first = sw_pipeline_rank(pipeline, devices, stage, 0),
              last = sw_pipeline_rank(pipeline, devices, stage, devices - 1);
    for (int part = 0, start = 0; part < network->part_count;
         start += sw_network_devices(&network->parts[part++]))
        if (first >= start && last < start + sw_network_devices(&network->parts[part]))
            return part;
    return SW_NONE;
}

/* Of each level, a stage has its share, or one turn if that is more. A level that then joins
 * nothing more is left out. */
static sw_network share_of(const sw_network *links, const sw_pipeline *pipeline, int devices)
{
    const int stages = sw_pipeline_stages(pipeline),
              stride = pipeline->stride ? pipeline->stride : devices;
    sw_network own = {0, .memory_bandwidth = links->memory_bandwidth,
                      .launch_latency = links->launch_latency, .host = links->host};
    for (int i = 0, joined = 0; i < links->level_count && joined < devices; i++) {
        const int all = links->level[i].devices, share = i + 1 == links->level_count ? devices
                                                         : all <= stride
                                                             ? all
                                                             : SW_MAX(stride, all / stages);
        if (share > joined || stages == 1) {
            own.level[own.level_count] = links->level[i];
            own.level[own.level_count++].devices = joined = share;
        }
    }
    return own;
}

sw_network sw_stage_network(const sw_network *network, const sw_pipeline *pipeline)
{
    return share_of(network, pipeline, sw_network_devices(network) / sw_pipeline_stages(pipeline));
}

sw_network sw_own_network(const sw_network *network, const sw_pipeline *pipeline, int stage)
{
    const int part = sw_stage_part(network, pipeline, stage);
    return share_of(part == SW_NONE ? network : &network->parts[part], pipeline,
                    sw_network_devices(network) / sw_pipeline_stages(pipeline));
}

double sw_send_seconds(const sw_network *network, const sw_pipeline *pipeline, int from, int to,
                       double bytes)
{
    const int stride = pipeline->stride
                           ? pipeline->stride
                           : sw_network_devices(network) / sw_pipeline_stages(pipeline),
              part = sw_stage_part(network, pipeline, from);
    const int first = SW_MIN(from, to) * stride, last = (SW_MAX(from, to) + 1) * stride - 1;
    const sw_network *links = part != SW_NONE && part == sw_stage_part(network, pipeline, to)
                                  ? &network->parts[part]
                                  : network;
    int level = 0;
    while (first / network->level[level].devices != last / network->level[level].devices)
        level++;
    return from == to ? sw_stream_seconds(links, 2 * bytes)
                      : links->level[level].latency + bytes / links->level[level].bandwidth;
}
