#include "cpu/runtime/rank_schedule.h"

#include "cpu/runtime/hoisting.h"
#include "cpu/runtime/machine.h"
#include "cpu/runtime/packing.h"
#include "fuse/turns.h"

enum {
    CACHE_LINE = 64,
    PAGE = 4 << 10,
    SMALLEST_ON_A_LINE = 8 << 10,
    SMALLEST_ON_A_PAGE = 128 << 10
};

typedef SW_VEC(int) task_list;

static void add_items(sw_rank_schedule *schedule, sw_arena *arena, const task_list *tasks,
                      int microbatch)
{
    for (int i = 0; i < tasks->count; i++)
        SW_PUSH(arena, schedule->items, (sw_scheduled_task){tasks->at[i], microbatch});
}

static void add_pair(sw_rank_schedule *schedule, sw_arena *arena, const sw_pair *pairs,
                     sw_action forward, sw_action backward)
{
    const sw_pair *pair = &pairs[backward.chunk];
    for (int i = 0; i < pair->tasks.count; i++) {
        const int task = pair->tasks.at[i];
        const bool is_forward = schedule->fused->tasks.at[task].pass == SW_FORWARD_PASS;
        SW_PUSH(arena, schedule->items,
                (sw_scheduled_task){task, is_forward ? forward.microbatch : backward.microbatch});
    }
}

static void unroll(sw_rank_schedule *schedule, sw_arena *arena, sw_arena *scratch)
{
    const sw_fused *fused = schedule->fused;
    const sw_pipeline *pipeline = &fused->program->sharding->pipeline;
    const bool trains = fused->program->sharding->sgraph->graph->loss != NULL;
    const sw_pair *pairs = sw_find_pairs(scratch, fused);
    task_list start = {0}, update = {0},
              *actions = SW_NEW(scratch, task_list, sw_pipeline_slots(pipeline));
    for (int task = 0; task < fused->tasks.count; task++) {
        const sw_task *at = &fused->tasks.at[task];
        task_list *list = at->pass == SW_START_PASS ? &start
                          : at->pass == SW_UPDATE_PASS
                              ? &update
                              : &actions[sw_action_slot(at->chunk, at->pass)];
        if (sw_rank_schedule_has(schedule, at->chunk))
            SW_PUSH(scratch, *list, task);
    }
    add_items(schedule, arena, &start, 0);
    for (int64_t i = 0; i < sw_action_count(pipeline, schedule->microbatches, trains); i++) {
        sw_action action =
            sw_action_at(pipeline, schedule->microbatches, trains, schedule->stage, i);
        if (action.is_paired && sw_pairs_take_turns(fused->program))
            add_pair(schedule, arena, pairs, action,
                     sw_action_at(pipeline, schedule->microbatches, trains, schedule->stage, ++i));
        else
            add_items(schedule, arena, &actions[sw_action_slot(action.chunk, action.pass)],
                      action.microbatch);
    }
    add_items(schedule, arena, &update, schedule->microbatches - 1);
}

/* By task: its indices in the schedule, which come in the order of their micro-batches. */
static const task_list *find_items(const sw_rank_schedule *schedule, sw_arena *scratch)
{
    task_list *items = SW_NEW(scratch, task_list, schedule->fused->tasks.count);
    for (int i = 0; i < schedule->items.count; i++)
        SW_PUSH(scratch, items[schedule->items.at[i].task], i);
    return items;
}

static int count_copies(const sw_rank_schedule *schedule, const sw_buffer *buffer,
                        const task_list *items)
{
    return buffer->is_resident ? sw_rank_schedule_has(schedule, buffer->chunk)
                               : items[buffer->first].count;
}

/* Avoids 4K aliasing: CPUs match loads to earlier stores by their low address bits. If a result lay
 * a cache line or two further into its page than the operand, each load would wait for the store
 * before it. Padding small buffers would cost a tiny model several percent. */
static int alignment_of(const sw_buffer *buffer, int64_t bytes)
{
    if (bytes >= SMALLEST_ON_A_PAGE)
        return PAGE;
    if (bytes >= SMALLEST_ON_A_LINE)
        return CACHE_LINE;
    return SW_MIN(SW_MAX(buffer->element_bytes & -buffer->element_bytes, 1), (int)sizeof(double));
}

/* A collective that overlaps kernels keeps its operands for as long as its result. */
static int last_item(const sw_rank_schedule *schedule, const sw_buffer *buffer,
                     const task_list *items, int copy)
{
    const sw_fused *fused = schedule->fused;
    const sw_instruction *at = fused->tasks.at[buffer->last].instruction;
    const int own = items[buffer->last].at[copy];
    if (!schedule->buffers || !at || !sw_is_collective(at))
        return own;
    const sw_buffer *result =
        &fused->buffers.at[fused->buffer_of[at->use[at->use_count - 1].value]];
    return result->is_resident || copy >= items[result->last].count
               ? own
               : SW_MAX(own, items[result->last].at[copy]);
}

static sw_slot block_of(const sw_rank_schedule *schedule, const sw_buffer *buffer,
                        const task_list *items, int copy)
{
    int64_t bytes = sw_buffer_bytes(buffer, schedule->device);
    return (sw_slot){
        bytes, alignment_of(buffer, bytes), buffer->is_resident ? 0 : items[buffer->first].at[copy],
        buffer->is_resident ? schedule->items.count - 1 : last_item(schedule, buffer, items, copy)};
}

static sw_status allocate(sw_rank_schedule *schedule, sw_arena *arena, sw_arena *scratch,
                          sw_error *err)
{
    const sw_buffer *buffers = schedule->fused->buffers.at;
    const int count = schedule->fused->buffers.count;
    const task_list *items = find_items(schedule, scratch);
    int *first = SW_NEW(scratch, int, count + 1); /* by buffer, the block of its first copy */
    char *memory;
    for (int i = 0; i < count; i++)
        first[i + 1] = first[i] + count_copies(schedule, &buffers[i], items);
    sw_slot *blocks = SW_NEW(scratch, sw_slot, first[count]);
    for (int i = 0; i < count; i++)
        for (int block = first[i]; block < first[i + 1]; block++)
            blocks[block] = block_of(schedule, &buffers[i], items, block - first[i]);
    schedule->memory_bytes = sw_pack(scratch, blocks, first[count]);
    SW_TRY(sw_machine_allocate(&memory, arena, schedule->memory_bytes, err));
    schedule->addresses = SW_NEW(arena, void **, schedule->microbatches);
    for (int m = 0; m < schedule->microbatches; m++) {
        schedule->addresses[m] = SW_NEW(arena, void *, count);
        for (int i = 0; i < count; i++) {
            const int copies = first[i + 1] - first[i];
            if (copies)
                schedule->addresses[m][i] = memory + blocks[first[i] + m % copies].offset;
        }
    }
    return SW_OK;
}

sw_status sw_rank_schedule_make(sw_rank_schedule *out, sw_arena *arena, const sw_fused *fused,
                                int rank, bool overlaps, sw_error *err)
{
    const sw_sharding *sharding = fused->program->sharding;
    const int devices = sw_network_devices(fused->program->network);
    sw_arena *scratch = sw_arena_child(arena);
    *out = (sw_rank_schedule){fused, sw_pipeline_stages(&sharding->pipeline), rank / devices,
                              rank % devices, sw_graph_microbatches(sharding->sgraph->graph)};
    unroll(out, arena, scratch);
    if (overlaps) {
        out->buffers = sw_task_buffers(arena, fused);
        sw_hoist_moves(out, scratch);
    }
    sw_status status = allocate(out, arena, scratch, err);
    sw_arena_free(scratch);
    return status;
}

void *sw_rank_schedule_address(const sw_rank_schedule *schedule, int value, int microbatch)
{
    return schedule->addresses[microbatch][schedule->fused->buffer_of[value]];
}

int64_t sw_rank_schedule_bytes(const sw_rank_schedule *schedule, int value)
{
    const sw_fused *fused = schedule->fused;
    return sw_buffer_bytes(&fused->buffers.at[fused->buffer_of[value]], schedule->device);
}
