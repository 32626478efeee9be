/* pipeline.h - how a step is laid out over stages and over time.
 *
 * The operators are cut, in their order, into chunks, and chunk c runs on stage c % stages. A stage
 * is a run of consecutive devices, and the plan's mesh is that of one stage. Each chunk's forward
 * and backward passes run once for each micro-batch, in the order that the schedule gives.
 */
#ifndef SW_PLAN_PIPELINE_H
#define SW_PLAN_PIPELINE_H

#include "layout/network.h"
#include "plan/strategy_graph.h"

/* With several chunks to a stage, 1F1B is the interleaved schedule. */
typedef enum { SW_1F1B, SW_GPIPE } sw_schedule_kind;

extern const char *const sw_schedule_names[];

/* {0} is one stage. */
typedef struct {
    int stages, interleave;
    sw_schedule_kind schedule;
    const int *starts; /* the first operator's site in each chunk after the first */
} sw_pipeline;

static inline int sw_pipeline_stages(const sw_pipeline *pipeline)
{
    return SW_MAX(pipeline->stages, 1);
}

static inline int sw_pipeline_chunks(const sw_pipeline *pipeline)
{
    return sw_pipeline_stages(pipeline) * SW_MAX(pipeline->interleave, 1);
}

/* Fails if the schedule cannot have this many micro-batches. */
sw_status sw_pipeline_check(const sw_pipeline *pipeline, int microbatches, sw_error *err);

/* By site. A placed tensor goes with its first reader. */
int *sw_site_chunks(sw_arena *arena, const sw_strategy_graph *sgraph, const sw_pipeline *pipeline);

/* One pass of one chunk, for one micro-batch. */
typedef struct {
    int chunk, microbatch;
    bool is_backward;
} sw_action;

/* A stage takes its turns in order, from 0 up to their count. */
int64_t sw_action_count(const sw_pipeline *pipeline, int microbatches, bool trains);
sw_action sw_action_at(const sw_pipeline *pipeline, int microbatches, bool trains, int stage,
                       int64_t index);

/* What the terms of one micro-batch count for in a step, if the stages are even. */
sw_step_multipliers sw_pipeline_multipliers(const sw_pipeline *pipeline, int microbatches,
                                            bool trains);
sw_strategy_graph sw_strategy_graph_in_pipeline(const sw_strategy_graph *sgraph,
                                                const sw_pipeline *pipeline);

/* The links within one stage; and the time for each device to send `bytes` to its twin in another.
 */
sw_network sw_stage_network(const sw_network *network, int stages);
double sw_send_seconds(const sw_network *network, int stages, int from, int to, double bytes);

#endif
