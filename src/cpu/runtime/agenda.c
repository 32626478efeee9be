#include "cpu/runtime/agenda.h"

#include "cpu/runtime/machine.h"
#include "cpu/runtime/packing.h"

enum {
    CACHE_LINE = 64,
    PAGE = 4 << 10,
    SMALLEST_ON_A_LINE = 8 << 10,
    SMALLEST_ON_A_PAGE = 128 << 10
};

typedef SW_VEC(int) task_list;

static void add_items(sw_agenda *agenda, sw_arena *arena, const task_list *tasks, int microbatch)
{
    for (int i = 0; i < tasks->count; i++)
        SW_PUSH(arena, agenda->items, (sw_item){tasks->at[i], microbatch});
}

static void unroll(sw_agenda *agenda, sw_arena *arena, sw_arena *scratch)
{
    const sw_fused *fused = agenda->fused;
    const sw_pipeline *pipeline = &fused->program->sharding->pipeline;
    const bool trains = fused->program->sharding->sgraph->graph->loss != NULL;
    task_list start = {0}, update = {0},
              *actions = SW_NEW(scratch, task_list, 2 * sw_pipeline_chunks(pipeline));
    for (int task = 0; task < fused->tasks.count; task++) {
        const sw_task *at = &fused->tasks.at[task];
        task_list *list = at->pass == SW_START_PASS ? &start
                          : at->pass == SW_UPDATE_PASS
                              ? &update
                              : &actions[2 * at->chunk + (at->pass == SW_BACKWARD_PASS)];
        if (sw_agenda_has(agenda, at->chunk))
            SW_PUSH(scratch, *list, task);
    }
    add_items(agenda, arena, &start, 0);
    for (int64_t i = 0; i < sw_action_count(pipeline, agenda->microbatches, trains); i++) {
        sw_action action = sw_action_at(pipeline, agenda->microbatches, trains, agenda->stage, i);
        add_items(agenda, arena, &actions[2 * action.chunk + action.is_backward],
                  action.microbatch);
    }
    add_items(agenda, arena, &update, agenda->microbatches - 1);
}

/* By task: the numbers of its items, which come in the order of their micro-batches. */
static const task_list *find_items(const sw_agenda *agenda, sw_arena *scratch)
{
    task_list *items = SW_NEW(scratch, task_list, agenda->fused->tasks.count);
    for (int i = 0; i < agenda->items.count; i++)
        SW_PUSH(scratch, items[agenda->items.at[i].task], i);
    return items;
}

static int count_copies(const sw_agenda *agenda, const sw_buffer *buffer, const task_list *items)
{
    return buffer->is_resident ? sw_agenda_has(agenda, buffer->chunk) : items[buffer->first].count;
}

/* CPUs match loads to earlier stores by their low bits. If a result lay a line or two further into
 * its page than the operand, each load would wait for the store before it. Padding small buffers
 * would cost a tiny model several percent. */
static int alignment_of(const sw_buffer *buffer, int64_t bytes)
{
    if (bytes >= SMALLEST_ON_A_PAGE)
        return PAGE;
    if (bytes >= SMALLEST_ON_A_LINE)
        return CACHE_LINE;
    return SW_MIN(buffer->element_bytes & -buffer->element_bytes, (int)sizeof(double));
}

static sw_slot block_of(const sw_agenda *agenda, const sw_buffer *buffer, const task_list *items,
                        int copy)
{
    int64_t bytes = sw_buffer_bytes(buffer, agenda->device);
    return (sw_slot){bytes, alignment_of(buffer, bytes),
                     buffer->is_resident ? 0 : items[buffer->first].at[copy],
                     buffer->is_resident ? agenda->items.count - 1 : items[buffer->last].at[copy]};
}

static sw_status allocate(sw_agenda *agenda, sw_arena *arena, sw_arena *scratch, sw_error *err)
{
    const sw_buffer *buffers = agenda->fused->buffers.at;
    const int count = agenda->fused->buffers.count;
    const task_list *items = find_items(agenda, scratch);
    int *first = SW_NEW(scratch, int, count + 1); /* by buffer, the block of its first copy */
    char *memory;
    for (int i = 0; i < count; i++)
        first[i + 1] = first[i] + count_copies(agenda, &buffers[i], items);
    sw_slot *blocks = SW_NEW(scratch, sw_slot, first[count]);
    for (int i = 0; i < count; i++)
        for (int block = first[i]; block < first[i + 1]; block++)
            blocks[block] = block_of(agenda, &buffers[i], items, block - first[i]);
    agenda->memory_bytes = sw_pack(scratch, blocks, first[count]);
    SW_TRY(sw_machine_allocate(&memory, arena, agenda->memory_bytes, err));
    agenda->addresses = SW_NEW(arena, void **, agenda->microbatches);
    for (int m = 0; m < agenda->microbatches; m++) {
        agenda->addresses[m] = SW_NEW(arena, void *, count);
        for (int i = 0; i < count; i++) {
            const int copies = first[i + 1] - first[i];
            if (copies)
                agenda->addresses[m][i] = memory + blocks[first[i] + m % copies].offset;
        }
    }
    return SW_OK;
}

sw_status sw_agenda_make(sw_agenda *out, sw_arena *arena, const sw_fused *fused, int rank,
                         sw_error *err)
{
    const sw_sharding *sharding = fused->program->sharding;
    const int devices = sw_network_devices(fused->program->network);
    sw_arena *scratch = sw_arena_child(arena);
    *out = (sw_agenda){fused, sw_pipeline_stages(&sharding->pipeline), rank / devices,
                       rank % devices, sw_graph_microbatches(sharding->sgraph->graph)};
    unroll(out, arena, scratch);
    sw_status status = allocate(out, arena, scratch, err);
    sw_arena_free(scratch);
    return status;
}

void *sw_agenda_address(const sw_agenda *agenda, int value, int microbatch)
{
    return agenda->addresses[microbatch][agenda->fused->buffer_of[value]];
}

int64_t sw_agenda_bytes(const sw_agenda *agenda, int value)
{
    const sw_fused *fused = agenda->fused;
    return sw_buffer_bytes(&fused->buffers.at[fused->buffer_of[value]], agenda->device);
}
