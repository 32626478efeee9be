#include "cpu/runtime/executor.h"

#include <math.h>
#include <string.h>

#include "base/units.h"
#include "cpu/runtime/elements.h"
#include "cpu/runtime/load.h"
#include "cpu/runtime/machine.h"
#include "cpu/runtime/ring_link.h"
#include "graph/tally.h"
#include "layout/shard.h"

struct sw_prepared_task {
    sw_move *move; /* for an update: slices out the weights that it starts from */
    sw_update *update;
    const sw_ring_link *ring;
    SW_VEC(int) outputs_to_copy; /* outputs whose buffers end with the task */
};

static const sw_buffer *buffer_of(const sw_executor *x, int value)
{
    int number = x->fused->buffer_of[value];
    return number == SW_NONE ? NULL : &x->fused->buffers.at[number];
}

static void *address_of(const sw_executor *x, int value)
{
    return sw_rank_schedule_address(&x->schedule, value, 0);
}

static char *io_address(const sw_executor *x, int value, int microbatch)
{
    return x->io_buffers[value] + microbatch * sw_rank_schedule_bytes(&x->schedule, value);
}

void *sw_executor_result(const sw_executor *executor, int value, int microbatch)
{
    return executor->io_buffers[value] ? io_address(executor, value, microbatch)
                                       : address_of(executor, value);
}

int64_t sw_executor_workspace(const sw_executor *executor)
{
    return executor->mover.staging_bytes + executor->p2p.staging_bytes + executor->io_bytes +
           (int64_t)sw_kernels_workspace(executor->kernels);
}

static sw_status add_io_buffer(sw_executor *x, int value, sw_error *err)
{
    int64_t bytes = x->schedule.microbatches * sw_rank_schedule_bytes(&x->schedule, value);
    x->io_bytes += bytes;
    return sw_machine_allocate(&x->io_buffers[value], x->arena, bytes, err);
}

static sw_status load_tally(const sw_executor *x, int number, sw_error *err)
{
    const sw_program *program = x->fused->program;
    double tally;
    SW_TRY(sw_tally_value(&tally, x->arena, program->sharding->sgraph->graph,
                          program->values.at[number]->node, err));
    sw_elements_fill(address_of(x, number), buffer_of(x, number)->dtype, 1, tally);
    return SW_OK;
}

static sw_status load_leaf(const sw_executor *x, int number, sw_error *err)
{
    const sw_value *value = x->fused->program->values.at[number];
    bool is_state = value->part == SW_OPTIMIZER_STATE;
    int copies = x->io_buffers[number] ? x->schedule.microbatches : value->is_resident;
    if (!buffer_of(x, number) || (is_state && !sw_has_master_copy(value->node->dtype)))
        return SW_OK;
    if (value->node->data.is_tally)
        return load_tally(x, number, err);
    for (int m = 0; m < copies; m++)
        SW_TRY(sw_leaf_load(sw_executor_result(x, number, m),
                            is_state ? SW_F32 : buffer_of(x, number)->dtype, x->arena, value->node,
                            &value->layout, x->schedule.device, m, err));
    return SW_OK;
}

static bool is_fed(const sw_node *leaf)
{
    return leaf->kind == SW_INPUT || leaf->data.is_tally || leaf->is_running;
}

static sw_status load_leaves(const sw_executor *x, bool only_fed, sw_error *err)
{
    const sw_program *program = x->fused->program;
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++)
        if (at->opcode == SW_LOAD && sw_rank_schedule_has(&x->schedule, at->chunk) &&
            (!only_fed || is_fed(sw_use_value(program, at, 0)->node)))
            SW_TRY(load_leaf(x, at->use[0].value, err));
    return SW_OK;
}

static sw_move *make_move(sw_executor *x, const sw_instruction *move, int from, int to)
{
    const sw_value *value = x->fused->program->values.at[from];
    sw_shape shape = sw_value_shape(value);
    return sw_move_make(&x->mover, &(sw_move_spec){move->step, &shape, buffer_of(x, from)->dtype,
                                                   &value->layout, address_of(x, from),
                                                   address_of(x, to), move->node, move->split});
}

/* `weights` is the value that holds the parameter between steps. */
static sw_status prepare_update(sw_prepared_task *prepared, sw_executor *x,
                                const sw_instruction *instruction, int weights, sw_error *err)
{
    enum { STATE, GRADIENT, TIED };
    const sw_program *program = x->fused->program;
    const sw_value_use *use = instruction->use;
    int result = instruction->use_count - 1, device = x->schedule.device;
    const sw_value *updated = sw_use_value(program, instruction, result);
    const sw_node *node = updated->node;
    sw_shape own = sw_shard_shape(&updated->layout, &node->shape, device);
    prepared->update = SW_NEW(x->arena, sw_update, 1);
    *prepared->update = (sw_update){sw_graph_optimizer(program->sharding->sgraph->graph),
                                    node->dtype,
                                    sw_shape_elements(&own),
                                    own.dim[1],
                                    address_of(x, use[STATE].value),
                                    address_of(x, use[result].value),
                                    address_of(x, use[GRADIENT].value),
                                    result > TIED ? address_of(x, use[TIED].value) : NULL};
    if (sw_has_master_copy(node->dtype))
        return SW_OK;
    if (sw_shard_overlap(&updated->layout, &program->values.at[weights]->layout, &node->shape,
                         device) < prepared->update->count)
        return sw_fail(err, SW_EINPUT,
                       "the plan has a device update a part of '%s' that it does not hold; its "
                       "\"optimizer\" layout must only split its \"layout\" further",
                       node->name);
    prepared->move =
        make_move(x, &(sw_instruction){.step = &(sw_reshard_step){SW_SLICE, .to = updated->layout}},
                  weights, use[result].value);
    return SW_OK;
}

static bool is_filled(const sw_node *leaf)
{
    return leaf->kind == SW_CONSTANT && leaf->data.uniform;
}

/* A parameter's load comes before its update, and notes it in `weights`, by node id. */
static sw_status prepare_task(sw_prepared_task *prepared, sw_executor *x,
                              const sw_instruction *instruction, int *weights, sw_error *err)
{
    int first = instruction->use[0].value;
    const sw_value *value = x->fused->program->values.at[first];
    if (instruction->opcode == SW_UPDATE)
        return prepare_update(prepared, x, instruction, weights[value->node->id], err);
    if (instruction->opcode == SW_MOVE)
        prepared->move =
            make_move(x, instruction, first, instruction->use[instruction->use_count - 1].value);
    if (instruction->opcode != SW_LOAD || value->part != SW_VALUE)
        return SW_OK;
    weights[value->node->id] = first;
    if (value->node->data.counts_steps && buffer_of(x, first))
        SW_PUSH(x->arena, x->counters, first);
    return value->is_resident || is_filled(value->node) ? SW_OK : add_io_buffer(x, first, err);
}

static sw_status prepare_tasks(sw_executor *x, sw_error *err)
{
    int *weights = SW_NEW(x->arena, int, x->fused->program->sharding->sgraph->graph->nodes.count);
    for (int task = 0; task < x->fused->tasks.count; task++) {
        const sw_task *at = &x->fused->tasks.at[task];
        if (!sw_rank_schedule_has(&x->schedule, at->chunk))
            continue;
        if (sw_kernel_ring(at->kernel))
            x->prepared[task].ring =
                sw_ring_link_of_ranks(x->arena, x->world, sw_kernel_ring(at->kernel));
        if (at->kernel)
            x->launches += sw_pass_is_per_microbatch(at->pass) ? x->schedule.microbatches : 1;
        else
            SW_TRY(prepare_task(&x->prepared[task], x, at->instruction, weights, err));
    }
    return SW_OK;
}

/* With a micro-batch loop, an output's buffer is reused before the step ends, so each output is
 * copied to an I/O buffer. */
static sw_status prepare_outputs(sw_executor *x, sw_error *err)
{
    const sw_program *program = x->fused->program;
    for (int i = 0; i < program->values.count && program->has_loop; i++) {
        const sw_value *value = program->values.at[i];
        if (!value->is_output || !sw_rank_schedule_has(&x->schedule, value->chunk) ||
            buffer_of(x, i)->is_resident)
            continue;
        SW_PUSH(x->arena, x->prepared[buffer_of(x, i)->last].outputs_to_copy, i);
        SW_TRY(add_io_buffer(x, i, err));
    }
    return SW_OK;
}

static sw_status prepare(sw_executor *x, int threads, bool overlaps, sw_error *err)
{
    const int rank = x->world->place.rank;
    SW_TRY(sw_rank_schedule_make(&x->schedule, x->arena, x->fused, rank, overlaps, err));
    x->mover = (sw_mover){x->arena, x->world, SW_ROUND_BYTES, x->schedule.stage};
    SW_TRY(sw_p2p_make(&x->p2p, x->arena, x->world, &x->schedule, err));
    SW_TRY(prepare_tasks(x, err));
    SW_TRY(load_leaves(x, false, err));
    SW_TRY(prepare_outputs(x, err));
    SW_TRY(sw_kernels_make(&x->kernels, x->arena, x->fused, x->schedule.stage, x->schedule.device,
                           x->schedule.addresses[0], threads, err));
    sw_kernels_pack_weights(x->kernels, x->arena);
    if (overlaps && !x->world->place.allows_turns)
        return sw_fail(err, SW_EINPUT,
                       "--overlap needs MPI to be initialised with MPI_THREAD_SERIALIZED or more");
    return overlaps ? sw_stream_make(&x->stream, &x->mover, err) : SW_OK;
}

sw_status sw_executor_make(sw_executor **out, sw_arena *arena, const sw_fused *fused,
                           sw_world *world, int threads, bool overlaps, sw_error *err)
{
    sw_executor *x = *out = SW_NEW(arena, sw_executor, 1);
    *x = (sw_executor){arena, fused, world,
                       .io_buffers = SW_NEW(arena, char *, fused->program->values.count),
                       .prepared = SW_NEW(arena, sw_prepared_task, fused->tasks.count)};
    SW_TRY(sw_world_agree(world, prepare(x, threads, overlaps && world->transport, err), 0, err));
    return sw_mover_connect(&x->mover, err);
}

sw_status sw_executor_feed(sw_executor *executor, sw_error *err)
{
    return sw_world_agree(executor->world, load_leaves(executor, true, err), 0, err);
}

static void load_microbatch_leaf(const sw_executor *x, int number, int microbatch)
{
    const sw_value *value = x->fused->program->values.at[number];
    const sw_buffer *buffer = buffer_of(x, number);
    void *target = sw_rank_schedule_address(&x->schedule, number, microbatch);
    int64_t bytes = sw_rank_schedule_bytes(&x->schedule, number);
    if (is_filled(value->node))
        sw_elements_fill(target, buffer->dtype, bytes / buffer->element_bytes,
                         *value->node->data.numbers);
    else
        memcpy(target, io_address(x, number, microbatch), (size_t)bytes);
}

typedef struct {
    const sw_update *update;
    double rate;
    int64_t step;
} updating;

static void update_part(const void *context, int worker, int64_t part)
{
    const updating *u = context;
    (void)worker;
    sw_update_run(u->update, part, u->rate, u->step);
}

static sw_memory memory_of(const sw_executor *x, int buffer, int microbatch)
{
    return (sw_memory){x->schedule.addresses[microbatch][buffer],
                       sw_buffer_bytes(&x->fused->buffers.at[buffer], x->schedule.device)};
}

static sw_status run_move(sw_executor *x, sw_scheduled_task item, sw_error *err)
{
    const sw_instruction *at = x->fused->tasks.at[item.task].instruction;
    const int uses[SW_MOVE_MEMORIES] = {0, at->use_count - 1, at->node ? 1 : 0};
    sw_bound_move bound = {x->prepared[item.task].move};
    for (int i = 0; i < SW_MOVE_MEMORIES; i++)
        bound.memory[i] =
            memory_of(x, x->fused->buffer_of[at->use[uses[i]].value], item.microbatch);
    if (!x->stream || !sw_is_collective(at))
        return sw_bound_move_run(&x->mover, &bound, err);
    sw_stream_start(x->stream, &bound);
    return SW_OK;
}

/* A task waits for the collectives that use its memory; or for all, if it calls MPI itself. An
 * update also reads weights that are not among its operands. */
static sw_status wait_for_stream(const sw_executor *x, sw_scheduled_task item, sw_error *err)
{
    const sw_instruction *at = x->fused->tasks.at[item.task].instruction;
    const sw_buffer_list *buffers = &x->schedule.buffers[item.task];
    if (x->prepared[item.task].ring ||
        (at && (at->opcode == SW_SEND || at->opcode == SW_RECEIVE ||
                (at->opcode == SW_UPDATE && x->prepared[item.task].move))))
        return sw_stream_drain(x->stream, err);
    for (int i = 0; i < buffers->count && !(at && sw_is_collective(at)); i++)
        if (x->schedule.addresses[item.microbatch][buffers->at[i]])
            sw_stream_release(x->stream, memory_of(x, buffers->at[i], item.microbatch));
    return SW_OK;
}

static sw_status run_instruction(sw_executor *x, sw_scheduled_task item, double rate, sw_error *err)
{
    const sw_instruction *instruction = x->fused->tasks.at[item.task].instruction;
    const sw_prepared_task *prepared = &x->prepared[item.task];
    const sw_value_use *use = instruction->use;
    switch (instruction->opcode) {
    case SW_SEND:
        return sw_p2p_send(&x->p2p, instruction, item.microbatch, err);
    case SW_RECEIVE:
        return sw_p2p_receive(&x->p2p, instruction, item.microbatch, err);
    case SW_MOVE:
        return run_move(x, item, err);
    case SW_UPDATE:
        if (prepared->move)
            SW_TRY(sw_move_run(&x->mover, prepared->move, err));
        sw_kernels_parallel_for(x->kernels, sw_update_parts(prepared->update), update_part,
                                &(updating){prepared->update, rate, x->steps_taken});
        return SW_OK;
    default:
        if (sw_pass_is_per_microbatch(instruction->pass))
            load_microbatch_leaf(x, use->value, item.microbatch);
        return SW_OK;
    }
}

static sw_status run_ring(const sw_executor *x, sw_scheduled_task item, sw_error *err)
{
    void *const *addresses = x->schedule.addresses[item.microbatch];
    sw_kernels_bind(x->kernels, addresses);
    return sw_ring_run(x->kernels, x->fused, item.task, x->schedule.device,
                       addresses[x->fused->tasks.at[item.task].room], x->prepared[item.task].ring,
                       err);
}

static void copy_outputs(const sw_executor *x, sw_scheduled_task item)
{
    const sw_prepared_task *prepared = &x->prepared[item.task];
    for (int i = 0; i < prepared->outputs_to_copy.count; i++) {
        int value = prepared->outputs_to_copy.at[i];
        if (x->stream)
            sw_stream_release(x->stream, memory_of(x, x->fused->buffer_of[value], item.microbatch));
        memcpy(io_address(x, value, item.microbatch),
               sw_rank_schedule_address(&x->schedule, value, item.microbatch),
               (size_t)sw_rank_schedule_bytes(&x->schedule, value));
    }
}

/* Timestamps order the work of all stages by micro-batch, then by task. After a kernel fails, a
 * rank skips later kernels but keeps communicating, so nobody waits for it. What it sends is wrong
 * and may make others fail, but only at later timestamps, so the earliest failure is the cause. */
sw_status sw_executor_step(double *seconds, sw_executor *executor, double rate, sw_error *err)
{
    const sw_rank_schedule *schedule = &executor->schedule;
    sw_status status = sw_world_agree(executor->world, SW_OK, 0, err);
    double start = sw_now();
    int failed_at = 0;
    SW_TRY(status);
    for (int i = 0; i < executor->counters.count && rate != 0; i++)
        sw_elements_fill(address_of(executor, executor->counters.at[i]), SW_I64, 1,
                         (double)executor->steps_taken);
    executor->steps_taken++;
    for (const sw_scheduled_task *item = schedule->items.at;
         item < schedule->items.at + schedule->items.count; item++) {
        int timestamp = item->microbatch * executor->fused->tasks.count + item->task;
        if (executor->stream)
            SW_TRY(wait_for_stream(executor, *item, err));
        if (!executor->fused->tasks.at[item->task].kernel) {
            SW_TRY(run_instruction(executor, *item, rate, err));
        } else if (executor->prepared[item->task].ring) {
            SW_TRY(run_ring(executor, *item, err));
        } else if (status == SW_OK || timestamp < failed_at) {
            sw_kernels_bind(executor->kernels, schedule->addresses[item->microbatch]);
            sw_status own = sw_kernels_launch(executor->kernels, item->task, err);
            status = own == SW_OK ? status : own;
            failed_at = own == SW_OK ? failed_at : timestamp;
        }
        copy_outputs(executor, *item);
        if (!executor->stream || sw_stream_is_idle(executor->stream))
            SW_TRY(sw_p2p_advance(&executor->p2p, err));
    }
    if (executor->stream)
        SW_TRY(sw_stream_drain(executor->stream, err));
    SW_TRY(sw_p2p_finish(&executor->p2p, err));
    int64_t nanoseconds = llround((sw_now() - start) * 1e9);
    SW_TRY(sw_world_agree(executor->world, status, failed_at, err));
    SW_TRY(sw_world_tally(executor->world, &nanoseconds, 1, SW_TALLY_MOST, err));
    *seconds = (double)nanoseconds / 1e9;
    return SW_OK;
}
