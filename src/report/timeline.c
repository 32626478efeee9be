#include "report/timeline.h"

#include "cost/work.h"

static bool trains(const sw_timed_step *step)
{
    return step->sharding->sgraph->graph->loss != NULL;
}

/* The per-micro-batch passes have a phase for each chunk, and the others one for each stage. */
static sw_timed_phase *phase_of(const sw_timed_step *step, sw_pass_kind pass, int owner)
{
    return &step->phases[owner * SW_PASSES + (int)pass];
}

static void describe_kernel(sw_timed_task *out, const sw_fusion_group *kernel)
{
    static const char *const units[] = {[SW_VECTOR_UNIT] = "other kernels",
                                        [SW_MATRIX_UNIT] = "matrix products",
                                        [SW_ATTENTION_UNIT] = "attention"};
    const sw_member *heaviest = kernel->member;
    for (const sw_member *m = kernel->member; m < kernel->member + kernel->member_count; m++)
        heaviest = sw_member_flops(m) > sw_member_flops(heaviest) ? m : heaviest;
    const sw_instruction *at = heaviest->primitive->frame->instruction;
    out->site = at->site;
    const sw_op *op = at->opcode == SW_COMPUTE ? at->node->op : NULL;
    out->kind = op && op->kind == SW_OP_SCAN ? "scans" : units[op ? op->unit : SW_VECTOR_UNIT];
}

static sw_timed_task time_task(const sw_task *task, double seconds)
{
    const sw_instruction *at = task->instruction;
    sw_timed_task timed = {task, .seconds = seconds};
    if (!at) {
        describe_kernel(&timed, task->kernel);
        return timed;
    }
    timed.site = at->site;
    timed.communicates = sw_is_transfer(at) || at->opcode == SW_RECEIVE;
    timed.kind = sw_is_transfer(at)         ? sw_reshard_step_names[at->step->kind]
                 : at->opcode == SW_RECEIVE ? "send"
                 : at->opcode == SW_UPDATE  ? "optimizer"
                                            : "other kernels";
    return timed;
}

static void place_buffers(sw_timed_step *step, sw_timed_task *tasks)
{
    const sw_fused *fused = &step->estimate->fused;
    for (const sw_buffer *buffer = fused->buffers.at;
         buffer < fused->buffers.at + fused->buffers.count; buffer++) {
        const double bytes = sw_buffer_most_bytes(buffer);
        if (buffer->is_resident) {
            step->resident[sw_chunk_stage(&step->sharding->pipeline, buffer->chunk)]
                .bytes[buffer->kind] += bytes;
        } else {
            for (int position = 0; position < SW_POSITIONS; position++) {
                tasks[buffer->first].opened[position].bytes[buffer->kind] += bytes;
                tasks[buffer->last].closed[position].bytes[buffer->kind] += bytes;
            }
        }
    }
}

static void place_change(sw_timed_step *step, sw_timed_task *tasks, const sw_memory_change *change)
{
    if (change->task == SW_NONE) {
        step->resident[sw_chunk_stage(&step->sharding->pipeline, change->chunk)]
            .bytes[change->kind] += change->bytes;
        return;
    }
    sw_timed_task *task = &tasks[change->task];
    for (int position = 0; position < SW_POSITIONS; position++)
        if (change->positions >> position & 1)
            (change->is_after ? task->closed : task->opened)[position].bytes[change->kind] +=
                change->is_after ? -change->bytes : change->bytes;
}

/* What the estimate's peak has beyond the fused program's is shown where that one peaks. */
static void place_excess(sw_timed_step *step, sw_timed_task *tasks, sw_arena *arena)
{
    const sw_peak *peak = &step->estimate->peak, own = sw_fused_peak(arena, &step->estimate->fused);
    for (int kind = 0; kind < SW_MEMORY_KINDS && peak->bytes > own.bytes; kind++)
        for (int position = 0; position < SW_POSITIONS; position++) {
            tasks[own.task].opened[position].bytes[kind] += peak->by_kind[kind] - own.by_kind[kind];
            tasks[own.task].closed[position].bytes[kind] += peak->by_kind[kind] - own.by_kind[kind];
        }
}

static void add_to_phase(sw_timed_phase *phase, sw_arena *arena, sw_timed_task task)
{
    SW_PUSH(arena, phase->tasks, task);
    phase->seconds += task.seconds;
    phase->communicating += task.communicates ? task.seconds : 0;
}

static void add_pairs(sw_timed_step *step, const sw_timed_task *tasks, sw_arena *arena)
{
    const int chunks = sw_pipeline_chunks(&step->sharding->pipeline);
    step->pairs = SW_NEW(arena, sw_timed_phase, chunks);
    for (int chunk = 0; chunk < chunks; chunk++) {
        const sw_pair *pair = &step->estimate->pairing.pairs[chunk];
        for (int i = 0; i < pair->tasks.count; i++) {
            sw_timed_task task = tasks[pair->tasks.at[i]];
            task.seconds -= task.hidden / pair->count;
            add_to_phase(&step->pairs[chunk], arena, task);
        }
    }
}

sw_timed_step sw_step_lay_out(sw_arena *arena, const sw_estimate *estimate)
{
    const sw_fused *fused = &estimate->fused;
    const sw_sharding *sharding = fused->program->sharding;
    sw_timed_step step = {estimate, sharding, sw_pipeline_stages(&sharding->pipeline),
                          sw_graph_microbatches(sharding->sgraph->graph)};
    step.spans = sw_action_count(&sharding->pipeline, step.microbatches, trains(&step)) + 2;
    step.phase_count = sw_pipeline_chunks(&sharding->pipeline) * SW_PASSES;
    step.phases = SW_NEW(arena, sw_timed_phase, step.phase_count);
    step.resident = SW_NEW(arena, sw_held, step.stages);
    sw_timed_task *tasks = SW_NEW(arena, sw_timed_task, fused->tasks.count);
    for (int i = 0; i < fused->tasks.count; i++) {
        tasks[i] = time_task(&fused->tasks.at[i], estimate->task_seconds[i]);
        tasks[i].hidden =
            estimate->overlap * estimate->pairing.covered[i] * estimate->pairing.runs[i];
    }
    place_buffers(&step, tasks);
    for (int i = 0; i < fused->changes.count; i++)
        place_change(&step, tasks, &fused->changes.at[i]);
    place_excess(&step, tasks, arena);
    for (const sw_timed_task *at = tasks; at < tasks + fused->tasks.count; at++) {
        sw_timed_phase *phase =
            phase_of(&step, at->task->pass,
                     sw_pass_is_per_microbatch(at->task->pass)
                         ? at->task->chunk
                         : sw_chunk_stage(&sharding->pipeline, at->task->chunk));
        add_to_phase(phase, arena, *at);
        phase->runs = sw_pass_is_per_microbatch(at->task->pass) ? step.microbatches : 1;
    }
    add_pairs(&step, tasks, arena);
    return step;
}

static sw_timed_span action_span(const sw_timed_step *step, int stage, int64_t index)
{
    static const sw_timed_phase nothing = {0};
    const sw_pipeline *pipeline = &step->sharding->pipeline;
    const sw_action action = sw_action_at(pipeline, step->microbatches, trains(step), stage, index);
    const bool takes_turns = action.is_paired && sw_pairs_take_turns(step->estimate->fused.program);
    if (takes_turns && sw_action_opens_pair(&action))
        return (sw_timed_span){&nothing, .start = action_span(step, stage, index + 1).start};
    const sw_timed_phase *phase =
        takes_turns ? &step->pairs[action.chunk] : phase_of(step, action.pass, action.chunk);
    const int64_t place = (int64_t)action.microbatch * sw_pipeline_slots(pipeline) +
                          sw_action_slot(action.chunk, action.pass);
    return (sw_timed_span){phase,
                           action.pass,
                           action.chunk,
                           action.microbatch,
                           step->estimate->action_ends[place] - phase->seconds,
                           sw_position(action.microbatch, step->microbatches),
                           takes_turns
                               ? sw_action_at(pipeline, step->microbatches, true, stage, index - 1)
                               : (sw_action){0}};
}

sw_timed_span sw_timed_span_at(const sw_timed_step *step, int stage, int64_t index)
{
    if (index == 0)
        return (sw_timed_span){phase_of(step, SW_START_PASS, stage), SW_START_PASS};
    if (index < step->spans - 1)
        return action_span(step, stage, index - 1);
    const sw_timed_span last = action_span(step, stage, index - 2);
    return (sw_timed_span){phase_of(step, SW_UPDATE_PASS, stage), SW_UPDATE_PASS,
                           .start = last.start + last.phase->seconds};
}

double sw_held_total(const sw_held *held)
{
    double total = 0;
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        total += held->bytes[kind];
    return total;
}

sw_held sw_held_within_peak(const sw_timed_step *step, sw_held held)
{
    double excess = sw_held_total(&held) - step->estimate->peak.bytes;
    for (int kind = SW_INPUTS_AND_OUTPUTS; kind >= 0 && excess > 0; kind--) {
        const double taken = SW_MIN(excess, held.bytes[kind]);
        held.bytes[kind] -= taken;
        excess -= taken;
    }
    return held;
}

sw_held sw_held_pass(sw_held *held, const sw_timed_task *task, int position)
{
    sw_held during;
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++) {
        during.bytes[kind] = held->bytes[kind] + task->opened[position].bytes[kind];
        held->bytes[kind] = during.bytes[kind] - task->closed[position].bytes[kind];
    }
    return during;
}
