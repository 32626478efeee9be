#include "plan/pipeline.h"

#include <limits.h>

const char *const sw_schedule_names[] = {"1f1b", "gpipe", NULL};

sw_status sw_pipeline_check(const sw_pipeline *pipeline, int microbatches, sw_error *err)
{
    if (pipeline->interleave > 1 && pipeline->stages < 2)
        return sw_fail(err, SW_EINPUT, "interleaving needs more than one stage");
    if (pipeline->interleave > 1 && microbatches % pipeline->stages)
        return sw_fail(
            err, SW_EINPUT,
            "interleaving needs the micro-batches, %d, to be a multiple of the stages, %d",
            microbatches, pipeline->stages);
    return SW_OK;
}

int *sw_site_chunks(sw_arena *arena, const sw_strategy_graph *sgraph, const sw_pipeline *pipeline)
{
    int *chunk_of = SW_NEW(arena, int, sgraph->sites.count),
        *first_reader = SW_NEW(arena, int, sgraph->sites.count);
    for (int site = 0, chunk = 0; site < sgraph->sites.count; site++) {
        chunk += chunk + 1 < sw_pipeline_chunks(pipeline) && pipeline->starts[chunk] == site;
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
    return (int64_t)microbatches * SW_MAX(pipeline->interleave, 1) * (1 + trains);
}

/* The forward passes that a stage takes before it starts to alternate. */
static int64_t warm_up(const sw_pipeline *pipeline, int microbatches, bool trains, int stage)
{
    const int stages = sw_pipeline_stages(pipeline), later = stages - 1 - stage;
    const int64_t all = sw_action_count(pipeline, microbatches, false);
    if (!trains || pipeline->schedule == SW_GPIPE)
        return all;
    return SW_MIN(all, pipeline->interleave > 1 ? 2 * later + (pipeline->interleave - 1) * stages
                                                : later);
}

sw_action sw_action_at(const sw_pipeline *pipeline, int microbatches, bool trains, int stage,
                       int64_t index)
{
    const int stages = sw_pipeline_stages(pipeline), interleave = SW_MAX(pipeline->interleave, 1);
    const int64_t all = sw_action_count(pipeline, microbatches, false),
                  early = warm_up(pipeline, microbatches, trains, stage);
    bool is_draining = index >= 2 * all - early,
         is_backward = is_draining || (index >= early && (index - early) % 2);
    int64_t nth = index < early ? index
                  : is_draining ? index - all
                                : (index - early) / 2 + (is_backward ? 0 : early);
    /* Micro-batches go in groups of one for each stage, and a group goes through each chunk in
     * turn. */
    int round = (int)(nth / stages % interleave);
    return (sw_action){(is_backward ? interleave - 1 - round : round) * stages + stage,
                       (int)(nth / stages / interleave * stages + nth % stages), is_backward};
}

sw_step_multipliers sw_pipeline_multipliers(const sw_pipeline *pipeline, int microbatches,
                                            bool trains)
{
    const double stages = sw_pipeline_stages(pipeline), chunks = sw_pipeline_chunks(pipeline);
    const int64_t in_flight = SW_MIN(warm_up(pipeline, microbatches, trains, 0) + 1,
                                     sw_action_count(pipeline, microbatches, false));
    return (sw_step_multipliers){microbatches / stages + (stages - 1) / chunks, 1 / stages,
                                 1 / stages, trains ? (double)in_flight / chunks : 1};
}

sw_strategy_graph sw_strategy_graph_in_pipeline(const sw_strategy_graph *sgraph,
                                                const sw_pipeline *pipeline)
{
    sw_strategy_graph staged = *sgraph;
    staged.multipliers = sw_pipeline_multipliers(pipeline, sw_graph_microbatches(sgraph->graph),
                                                 sgraph->graph->loss != NULL);
    return staged;
}

sw_network sw_stage_network(const sw_network *network, int stages)
{
    sw_network part = *network;
    const int devices = sw_network_devices(network) / stages;
    while (stages > 1 && part.level_count > 1 &&
           part.level[part.level_count - 2].devices >= devices)
        part.level_count--;
    part.level[part.level_count - 1].devices = devices;
    return part;
}

double sw_send_seconds(const sw_network *network, int stages, int from, int to, double bytes)
{
    const int devices = sw_network_devices(network) / stages;
    const int first = SW_MIN(from, to) * devices, last = (SW_MAX(from, to) + 1) * devices - 1;
    const sw_level *level = network->level;
    while (first / level->devices != last / level->devices)
        level++;
    return from == to ? sw_stream_seconds(network, 2 * bytes)
                      : level->latency + bytes / level->bandwidth;
}
