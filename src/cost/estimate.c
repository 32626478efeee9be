#include "cost/estimate.h"

#include <math.h>

#include "cost/memory.h"
#include "cost/mixed.h"
#include "cost/ring.h"
#include "cost/streams.h"
#include "cost/timeline.h"
#include "cost/update.h"
#include "cost/work.h"
#include "graph/footprint.h"
#include "layout/shard.h"
#include "plan/chunked.h"

double sw_ring_wait_seconds(const sw_program *program, const sw_instruction *instruction,
                            const sw_cluster *cluster)
{
    return instruction && sw_is_ring(instruction)
               ? sw_ring_exposed_seconds(
                     sw_chunk_devices(cluster, &program->sharding->pipeline, instruction->chunk),
                     sw_chunk_network(program, instruction->chunk), instruction->node,
                     instruction->split, instruction->phase == SW_BACKWARD)
               : 0;
}

static const sw_choice *choice_of(const sw_program *program, const sw_node *parameter)
{
    return &program->sharding->choice[program->sharding->sgraph->info[parameter->id].place];
}

/* What a product's kernel does not show: widening its weights, and a loss in chunks. */
static double preparing_seconds(const sw_program *program, const sw_instruction *at,
                                const sw_cluster *cluster)
{
    const bool is_first =
        at->pass == SW_FORWARD_PASS && at->site == program->sharding->sgraph->head;
    if (at->phase != SW_FORWARD && at->phase != SW_BACKWARD)
        return 0;
    return sw_widening_seconds(cluster, at->node, at->split) +
           (is_first && sw_runs_in_chunks(program, at->node) &&
                    sw_sharding_is_chunked(program->sharding)
                ? sw_chunking_seconds(cluster, at->node, at->split)
                : 0);
}

double sw_instruction_seconds(const sw_program *program, const sw_instruction *instruction,
                              const sw_cluster *whole)
{
    const sw_cluster *cluster =
        sw_chunk_devices(whole, &program->sharding->pipeline, instruction->chunk);
    const sw_value *result = sw_use_value(program, instruction, instruction->use_count - 1);
    switch (instruction->opcode) {
    case SW_COMPUTE:
        if (instruction->phase == SW_BACKWARD && !sw_is_ring(instruction))
            return sw_gradients_seconds(cluster, instruction->node,
                                        sw_written_gradients(instruction), instruction->split) +
                   preparing_seconds(program, instruction, cluster);
        return preparing_seconds(program, instruction, cluster) +
               sw_phase_seconds(cluster, instruction->node, instruction->phase,
                                instruction->split) +
               sw_ring_wait_seconds(program, instruction, cluster);
    case SW_MOVE:
        return instruction->step->seconds;
    case SW_ADD:
        return result->is_on_host ? 0 : sw_add_seconds(cluster, result->node, &result->layout);
    case SW_UPDATE:
        return sw_update_seconds(cluster, sw_chunk_network(program, instruction->chunk),
                                 program->sharding->sgraph->graph, result->node,
                                 choice_of(program, result->node));
    default:
        return 0;
    }
}

/* A stage's time in each pass, for all micro-batches. */
typedef struct {
    double computing[SW_PASSES], communicating[SW_PASSES];
    double total;
} stage_time;

double sw_delivery_seconds(const sw_program *program, const sw_instruction *receive,
                           const sw_cluster *cluster)
{
    const sw_value *sent = sw_use_value(program, receive, 0);
    const sw_pipeline *pipeline = &program->sharding->pipeline;
    return sw_send_seconds(&cluster->network, pipeline, sw_chunk_stage(pipeline, sent->chunk),
                           sw_chunk_stage(pipeline, receive->chunk),
                           (double)sw_shard_elements(&sent->layout, &sent->node->shape) *
                               sw_value_bytes(sent->node));
}

/* A task's time alone. That of a collective is left to the streams. */
static double task_seconds(const sw_fused *fused, const sw_task *task, const sw_cluster *cluster)
{
    const sw_instruction *at = task->instruction;
    if (!at)
        return sw_kernel_seconds(
                   sw_chunk_devices(cluster, &fused->program->sharding->pipeline, task->chunk),
                   task->kernel) +
               sw_ring_wait_seconds(fused->program, sw_kernel_ring(task->kernel), cluster);
    if (at->opcode == SW_RECEIVE && !sw_pass_is_per_microbatch(task->pass))
        return sw_delivery_seconds(fused->program, at, cluster);
    return sw_is_transfer(at) ? 0 : sw_instruction_seconds(fused->program, at, cluster);
}

/* An instruction may have several products, and the first pays. */
static void add_preparations(double *seconds, sw_arena *arena, const sw_fused *fused,
                             const sw_cluster *cluster)
{
    const sw_program *program = fused->program;
    bool *is_paid = SW_NEW(arena, bool, program->code.count);
    for (int task = 0; task < fused->tasks.count; task++) {
        const sw_fusion_group *kernel = fused->tasks.at[task].kernel;
        for (int m = 0; kernel && m < kernel->member_count; m++) {
            const sw_primitive *own = kernel->member[m].primitive;
            const sw_instruction *at = own->frame->instruction;
            if (own->statement->form != SW_CONTRACTION || is_paid[at - program->code.at])
                continue;
            is_paid[at - program->code.at] = true;
            seconds[task] += preparing_seconds(
                program, at, sw_chunk_devices(cluster, &program->sharding->pipeline, at->chunk));
        }
    }
}

/* Waits on one slot add up: what one chunk sends to another shares one connection. */
static void add_wait(sw_arena *arena, sw_action_cost *cost, sw_wait wait)
{
    for (sw_wait *old = cost->waits.at; old < cost->waits.at + cost->waits.count; old++)
        if (old->slot == wait.slot) {
            old->delay += wait.delay;
            return;
        }
    SW_PUSH(arena, cost->waits, wait);
}

/* Adds a task's time to its stage and its action. A send within the micro-batch loop delays only
 * the action that waits for it. */
static void add_task(sw_arena *arena, stage_time *stage, sw_action_cost *actions,
                     const sw_estimate *estimate, const sw_task *task, const sw_cluster *cluster)
{
    const sw_program *program = estimate->fused.program;
    const sw_instruction *at = task->instruction;
    const bool is_receive = at && at->opcode == SW_RECEIVE,
               per_microbatch = sw_pass_is_per_microbatch(task->pass);
    const int number = (int)(task - estimate->fused.tasks.at);
    const double seconds = estimate->task_seconds[number];
    sw_action_cost *action =
        per_microbatch ? &actions[sw_action_slot(task->chunk, task->pass)] : NULL;
    if (is_receive && per_microbatch) {
        add_wait(arena, action,
                 (sw_wait){sw_action_slot(sw_use_value(program, at, 0)->chunk, task->pass),
                           sw_delivery_seconds(program, at, cluster)});
        return;
    }
    const int runs = per_microbatch ? sw_graph_microbatches(program->sharding->sgraph->graph) : 1;
    const double communicating =
        is_receive || (at && sw_is_transfer(at))
            ? seconds
            : sw_ring_wait_seconds(program, sw_kernel_ring(task->kernel), cluster);
    const double covered = estimate->pairing.covered[number],
                 hidden = estimate->overlap * covered * estimate->pairing.runs[number];
    stage->communicating[task->pass] += communicating * runs - hidden;
    stage->computing[task->pass] += (seconds - communicating) * runs;
    stage->total += seconds * runs - hidden;
    if (action) {
        action->seconds += seconds;
        action->hideable += covered;
        action->overlap = estimate->overlap;
    }
}

sw_estimate sw_program_estimate(sw_arena *arena, const sw_program *program,
                                const sw_cluster *cluster)
{
    const sw_pipeline *pipeline = &program->sharding->pipeline;
    const sw_graph *graph = program->sharding->sgraph->graph;
    const int count = sw_pipeline_stages(pipeline);
    sw_estimate estimate = {.fused = sw_fuse(arena, program, sw_running_fusion(cluster))};
    stage_time *stages = SW_NEW(arena, stage_time, count), *busiest = stages;
    sw_action_cost *actions = SW_NEW(arena, sw_action_cost, sw_pipeline_slots(pipeline));
    double *clock = SW_NEW(arena, double, count);
    const sw_task *tasks = estimate.fused.tasks.at, *end = tasks + estimate.fused.tasks.count;
    estimate.task_seconds = SW_NEW(arena, double, estimate.fused.tasks.count);
    for (const sw_task *task = tasks; task < end; task++)
        estimate.task_seconds[task - tasks] = task_seconds(&estimate.fused, task, cluster);
    add_preparations(estimate.task_seconds, arena, &estimate.fused, cluster);
    sw_streams *streams = sw_run_streams(estimate.task_seconds, arena, &estimate.fused, cluster);
    estimate.pairing = sw_pair_tasks(arena, &estimate.fused, estimate.task_seconds);
    estimate.overlap = cluster->overlap;
    for (const sw_task *task = tasks; task < end; task++)
        if (task->pass != SW_UPDATE_PASS)
            add_task(arena, &stages[sw_chunk_stage(pipeline, task->chunk)], actions, &estimate,
                     task, cluster);
    for (int i = 0; i < count; i++)
        clock[i] = stages[i].computing[SW_START_PASS] + stages[i].communicating[SW_START_PASS];
    estimate.action_ends = sw_run_timeline(clock, arena, pipeline, sw_graph_microbatches(graph),
                                           graph->loss != NULL, actions);
    sw_overlap_update(streams, estimate.action_ends, actions);
    for (const sw_task *task = tasks; task < end; task++)
        if (task->pass == SW_UPDATE_PASS)
            add_task(arena, &stages[sw_chunk_stage(pipeline, task->chunk)], actions, &estimate,
                     task, cluster);
    for (int i = 0; i < count; i++) {
        estimate.seconds = fmax(estimate.seconds, clock[i] + stages[i].computing[SW_UPDATE_PASS] +
                                                      stages[i].communicating[SW_UPDATE_PASS]);
        busiest = stages[i].total > busiest->total ? &stages[i] : busiest;
    }
    for (int pass = 0; pass < SW_PASSES; pass++) {
        estimate.computing[pass] = busiest->computing[pass];
        estimate.communicating[pass] = busiest->communicating[pass];
    }
    estimate.host_wait =
        sw_host_wait(streams, (int)(busiest - stages)) * sw_graph_microbatches(graph);
    estimate.idle = count > 1 ? estimate.seconds - busiest->total : 0;
    estimate.stage_peaks = sw_stack_peaks(arena, &estimate.fused, cluster);
    estimate.peak = *sw_tightest_peak(estimate.stage_peaks, cluster, pipeline);
    estimate.memory_limit = sw_stage_devices(cluster, pipeline, estimate.peak.stage)->memory_limit;
    estimate.host = sw_host_memory(arena, program, cluster);
    return estimate;
}

/* Every copy of a shard is sent by the device that has it. */
static double bytes_sent(const sw_program *program, const sw_instruction *send)
{
    const sw_value *value = sw_use_value(program, send, 0);
    const sw_pipeline *pipeline = &program->sharding->pipeline;
    int copies = sw_network_devices(program->network);
    SW_EACH_CUT (cut, &value->layout)
        copies /= cut->combiner ? 1 : cut->axis.size;
    if (sw_chunk_stage(pipeline, program->values.at[send->received]->chunk) ==
        sw_chunk_stage(pipeline, send->chunk))
        return 0;
    return (double)sw_shape_elements(&value->node->shape) * sw_value_bytes(value->node) * copies;
}

double sw_instruction_bytes(const sw_program *program, const sw_instruction *instruction)
{
    if (sw_is_ring(instruction))
        return sw_ring_bytes(program->network, instruction->node, instruction->split,
                             instruction->phase == SW_BACKWARD);
    const sw_value *from = sw_use_value(program, instruction, 0);
    if (instruction->opcode == SW_UPDATE)
        return sw_update_sent_bytes(program->network, program->sharding->sgraph->graph, from->node,
                                    choice_of(program, from->node));
    if (!sw_is_collective(instruction))
        return instruction->opcode == SW_SEND ? bytes_sent(program, instruction) : 0;
    const double bytes =
        from->node->storage.type ? sw_value_bytes(from->node) : from->element_bytes;
    sw_shape shape = sw_value_shape(from);
    return sw_reshard_step_bytes(instruction->step,
                                 &(sw_tensor_spec){program->network, &shape, bytes}, &from->layout);
}

double sw_program_bytes(const sw_program *program)
{
    double bytes = 0;
    for (int i = 0; i < program->code.count; i++)
        bytes += sw_instruction_bytes(program, &program->code.at[i]) *
                 (sw_pass_is_per_microbatch(program->code.at[i].pass)
                      ? sw_graph_microbatches(program->sharding->sgraph->graph)
                      : 1);
    return bytes;
}
