#include "fuse/peak.h"

#include "fuse/turns.h"
#include "layout/shard.h"

typedef struct {
    double bytes, by_kind[SW_MEMORY_KINDS];
} usage;

/* Tasks that run without a pause: a pass, or what it does up to an exchange, where it yields. */
typedef struct {
    usage before, highest, after;
    int task; /* at the peak */
    bool has_yielded;
} stretch;

typedef SW_VEC(stretch) stretches;

/* Live memory over time: of one chunk for one micro-batch, or of a stage's per-step tasks. */
typedef struct {
    usage live;                           /* at the task being traced */
    stretches pass[SW_MICROBATCH_PASSES]; /* per-step tasks count as the first */
} memory_trace;

double sw_buffer_most_bytes(const sw_buffer *buffer)
{
    return (double)sw_shard_elements(buffer->layout, buffer->shape) * buffer->element_bytes *
           buffer->share;
}

static void add_usage(usage *to, const usage *other, double times)
{
    to->bytes += times * other->bytes;
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        to->by_kind[kind] += times * other->by_kind[kind];
}

static void add_buffer(usage *to, const sw_buffer *buffer, double times)
{
    double bytes = times * sw_buffer_most_bytes(buffer);
    to->bytes += bytes;
    to->by_kind[buffer->kind] += bytes;
}

/* The chunks' traces come first, then the stages'. A step without a micro-batch loop has one
 * trace. */
static int trace_of(const sw_fused *fused, int task)
{
    const sw_pipeline *pipeline = &fused->program->sharding->pipeline;
    const sw_task *at = &fused->tasks.at[task];
    if (!fused->program->has_loop)
        return 1;
    return sw_pass_is_per_microbatch(at->pass)
               ? at->chunk
               : sw_pipeline_chunks(pipeline) + sw_chunk_stage(pipeline, at->chunk);
}

static memory_trace *trace_memory(sw_arena *scratch, const sw_fused *fused, int position,
                                  usage *resident)
{
    const sw_pipeline *pipeline = &fused->program->sharding->pipeline;
    memory_trace *traces =
        SW_NEW(scratch, memory_trace, sw_pipeline_chunks(pipeline) + sw_pipeline_stages(pipeline));
    usage *allocated = SW_NEW(scratch, usage, fused->tasks.count),
          *freed = SW_NEW(scratch, usage, fused->tasks.count);
    for (const sw_buffer *buffer = fused->buffers.at;
         buffer < fused->buffers.at + fused->buffers.count; buffer++)
        if (buffer->is_resident) {
            add_buffer(&resident[sw_chunk_stage(pipeline, buffer->chunk)], buffer, 1);
        } else {
            add_buffer(&allocated[buffer->first], buffer, 1);
            add_buffer(&freed[buffer->last], buffer, 1);
        }
    for (const sw_memory_change *at = fused->changes.at;
         at < fused->changes.at + fused->changes.count; at++) {
        usage *to = at->task == SW_NONE ? &resident[sw_chunk_stage(pipeline, at->chunk)]
                                        : &(at->is_after ? freed : allocated)[at->task];
        const double bytes =
            (at->positions >> position & 1) * (at->is_after ? -at->bytes : at->bytes);
        to->bytes += bytes;
        to->by_kind[at->kind] += bytes;
    }
    for (int task = 0; task < fused->tasks.count; task++) {
        memory_trace *own = &traces[trace_of(fused, task)];
        const sw_task *at = &fused->tasks.at[task];
        stretches *all =
            &own->pass[fused->program->has_loop && sw_pass_is_per_microbatch(at->pass) ? at->pass
                                                                                       : 0];
        if (!all->count || all->at[all->count - 1].has_yielded)
            SW_PUSH(scratch, *all, (stretch){own->live, .task = SW_NONE});
        stretch *last = &all->at[all->count - 1];
        add_usage(&own->live, &allocated[task], 1);
        if (own->live.bytes > last->highest.bytes || last->task == SW_NONE) {
            last->highest = own->live;
            last->task = task;
        }
        add_usage(&own->live, &freed[task], -1);
        last->after = own->live;
        last->has_yielded = sw_task_yields(fused, task);
    }
    return traces;
}

static void update_peak(sw_peak *peak, int stage, const usage *background, const stretch *running)
{
    if (background->bytes + running->highest.bytes <= peak->bytes)
        return;
    *peak = (sw_peak){background->bytes + running->highest.bytes, .task = running->task,
                      .stage = stage};
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        peak->by_kind[kind] = background->by_kind[kind] + running->highest.by_kind[kind];
}

/* Runs two actions by turns. Either may have no stretches. */
static void follow(sw_peak *peak, int stage, usage *background, stretches first, stretches second)
{
    for (int i = 0; i < 2 * SW_MAX(first.count, second.count); i++) {
        const stretches *own = i % 2 ? &second : &first;
        if (i / 2 >= own->count)
            continue;
        add_usage(background, &own->at[i / 2].before, -1);
        update_peak(peak, stage, background, &own->at[i / 2]);
        add_usage(background, &own->at[i / 2].after, 1);
    }
}

/* Replays the pipeline schedule. While one action runs, each micro-batch in flight holds the
 * activations that its earlier passes saved. */
const sw_peak *sw_stage_peaks(sw_arena *scratch, const sw_fused *fused)
{
    const sw_sharding *sharding = fused->program->sharding;
    const sw_pipeline *pipeline = &sharding->pipeline;
    const int stages = sw_pipeline_stages(pipeline),
              microbatches = sw_graph_microbatches(sharding->sgraph->graph);
    const bool trains = sharding->sgraph->graph->loss != NULL;
    usage *background = SW_NEW(scratch, usage, stages);
    const memory_trace *traces =
                           trace_memory(scratch, fused, sw_position(0, microbatches), background),
                       *by_position[SW_POSITIONS];
    for (int position = 0; position < SW_POSITIONS; position++)
        by_position[position] =
            fused->changes.count && microbatches > 1 && !(SW_FIRST_POSITION >> position & 1)
                ? trace_memory(scratch, fused, position, SW_NEW(scratch, usage, stages))
                : traces;
    sw_peak *peaks = SW_NEW(scratch, sw_peak, stages);
    for (int stage = 0; stage < stages; stage++) {
        const stretches *per_step = traces[sw_pipeline_chunks(pipeline) + stage].pass;
        stretches paired = {0};
        update_peak(&peaks[stage], stage, &background[stage],
                    per_step->count ? per_step->at : &(stretch){0});
        for (int64_t i = 0; i < sw_action_count(pipeline, microbatches, trains); i++) {
            const sw_action action = sw_action_at(pipeline, microbatches, trains, stage, i);
            const stretches own =
                by_position[sw_position(action.microbatch, microbatches)][action.chunk]
                    .pass[action.pass];
            const bool waits = sw_action_opens_pair(&action) && sw_pairs_take_turns(fused->program);
            if (!waits)
                follow(&peaks[stage], stage, &background[stage], own, paired);
            paired = waits ? own : (stretches){0};
        }
    }
    return peaks;
}

sw_peak sw_fused_peak(sw_arena *scratch, const sw_fused *fused)
{
    const sw_peak *peaks = sw_stage_peaks(scratch, fused), *highest = peaks;
    for (int i = 1; i < sw_pipeline_stages(&fused->program->sharding->pipeline); i++)
        highest = peaks[i].bytes > highest->bytes ? &peaks[i] : highest;
    return *highest;
}

sw_peak sw_program_peak(sw_arena *scratch, const sw_program *program, unsigned patterns)
{
    sw_fused fused = sw_fuse(scratch, program, patterns);
    return sw_fused_peak(scratch, &fused);
}
