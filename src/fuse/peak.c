#include "fuse/peak.h"

#include "layout/shard.h"

typedef struct {
    double bytes, by_kind[SW_MEMORY_KINDS];
} load;

/* The buffers of one chunk for one micro-batch, or those that a stage needs only once a step. */
typedef struct {
    load held; /* while the tasks are traced */
    /* By pass: the most, what it starts and ends with, and the task of the most. What runs once a
     * step counts as the first pass. */
    load fullest[SW_MICROBATCH_PASSES], before[SW_MICROBATCH_PASSES], after[SW_MICROBATCH_PASSES];
    int task[SW_MICROBATCH_PASSES];
} lane;

double sw_buffer_most_bytes(const sw_buffer *buffer)
{
    return (double)sw_shard_elements(buffer->layout, buffer->shape) * buffer->element_bytes;
}

static void add_load(load *to, const load *other, double times)
{
    to->bytes += times * other->bytes;
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        to->by_kind[kind] += times * other->by_kind[kind];
}

static void add_buffer(load *to, const sw_buffer *buffer, double times)
{
    double bytes = times * sw_buffer_most_bytes(buffer);
    to->bytes += bytes;
    to->by_kind[buffer->kind] += bytes;
}

/* Chunks come first, then the stages. A step that has no loop is one lane. */
static int lane_of(const sw_fused *fused, int task)
{
    const sw_pipeline *pipeline = &fused->program->sharding->pipeline;
    const sw_task *at = &fused->tasks.at[task];
    if (!fused->program->has_loop)
        return 1;
    return sw_pass_is_per_microbatch(at->pass)
               ? at->chunk
               : sw_pipeline_chunks(pipeline) + sw_chunk_stage(pipeline, at->chunk);
}

static lane *trace_lanes(sw_arena *scratch, const sw_fused *fused, load *resident)
{
    const sw_pipeline *pipeline = &fused->program->sharding->pipeline;
    lane *lanes =
        SW_NEW(scratch, lane, sw_pipeline_chunks(pipeline) + sw_pipeline_stages(pipeline));
    load *opened = SW_NEW(scratch, load, fused->tasks.count),
         *closed = SW_NEW(scratch, load, fused->tasks.count);
    for (const sw_buffer *buffer = fused->buffers.at;
         buffer < fused->buffers.at + fused->buffers.count; buffer++)
        if (buffer->is_resident) {
            add_buffer(&resident[sw_chunk_stage(pipeline, buffer->chunk)], buffer, 1);
        } else {
            add_buffer(&opened[buffer->first], buffer, 1);
            add_buffer(&closed[buffer->last], buffer, 1);
        }
    for (int task = 0; task < fused->tasks.count; task++) {
        lane *own = &lanes[lane_of(fused, task)];
        const sw_pass_kind pass = fused->tasks.at[task].pass;
        const int side =
            fused->program->has_loop && sw_pass_is_per_microbatch(pass) ? (int)pass : 0;
        add_load(&own->held, &opened[task], 1);
        if (own->held.bytes > own->fullest[side].bytes) {
            own->fullest[side] = own->held;
            own->task[side] = task;
        }
        add_load(&own->held, &closed[task], -1);
        for (int later = side; later < SW_MICROBATCH_PASSES; later++) {
            own->after[later] = own->held;
            if (later > side)
                own->before[later] = own->held;
        }
    }
    return lanes;
}

static void offer(sw_peak *peak, int stage, const load *waiting, const lane *running, int side)
{
    if (waiting->bytes + running->fullest[side].bytes <= peak->bytes)
        return;
    *peak = (sw_peak){waiting->bytes + running->fullest[side].bytes, .task = running->task[side],
                      .stage = stage};
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        peak->by_kind[kind] = waiting->by_kind[kind] + running->fullest[side].by_kind[kind];
}

/* While one turn runs, each micro-batch in flight holds what its forward pass kept. */
sw_peak sw_fused_peak(sw_arena *scratch, const sw_fused *fused)
{
    const sw_sharding *sharding = fused->program->sharding;
    const sw_pipeline *pipeline = &sharding->pipeline;
    const int stages = sw_pipeline_stages(pipeline),
              microbatches = sw_graph_microbatches(sharding->sgraph->graph);
    const bool trains = sharding->sgraph->graph->loss != NULL;
    load *waiting = SW_NEW(scratch, load, stages);
    const lane *lanes = trace_lanes(scratch, fused, waiting);
    sw_peak peak = {0};
    for (int stage = 0; stage < stages; stage++) {
        offer(&peak, stage, &waiting[stage], &lanes[sw_pipeline_chunks(pipeline) + stage], 0);
        for (int64_t i = 0; i < sw_action_count(pipeline, microbatches, trains); i++) {
            sw_action action = sw_action_at(pipeline, microbatches, trains, stage, i);
            const lane *own = &lanes[action.chunk];
            add_load(&waiting[stage], &own->before[action.pass], -1);
            offer(&peak, stage, &waiting[stage], own, (int)action.pass);
            add_load(&waiting[stage], &own->after[action.pass], 1);
        }
    }
    return peak;
}

sw_peak sw_program_peak(sw_arena *scratch, const sw_program *program, unsigned patterns)
{
    sw_fused fused = sw_fuse(scratch, program, patterns);
    return sw_fused_peak(scratch, &fused);
}
