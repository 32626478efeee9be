/* Runs fusion, lists the resulting tasks in order, and gives each stored tensor a buffer and a live
 * interval. */
#include "fuse/primitives.h"

#include <assert.h>

#include "layout/shard.h"

typedef struct {
    sw_arena *arena;
    const sw_fusion_graph *graph;
    sw_fused *fused;
    const sw_instruction **load; /* by value: its load, until that is scheduled */
} scheduler;

int64_t sw_buffer_bytes(const sw_buffer *buffer, int device)
{
    sw_shape shard = sw_shard_shape(buffer->layout, buffer->shape, device);
    return sw_shape_elements(&shard) * buffer->element_bytes;
}

const sw_instruction *sw_kernel_ring(const sw_fusion_group *kernel)
{
    const sw_primitive *first = kernel ? kernel->member->primitive : NULL;
    return first && first->statement->form == SW_ROUTINE && sw_is_ring(first->frame->instruction)
               ? first->frame->instruction
               : NULL;
}

static int add_buffer(scheduler *s, sw_buffer buffer)
{
    buffer.first = s->fused->tasks.count;
    buffer.chunk = buffer.value->chunk;
    buffer.is_resident = buffer.kind != SW_TEMPORARIES && buffer.value->is_resident;
    SW_PUSH(s->arena, s->fused->buffers, buffer);
    return s->fused->buffers.count - 1;
}

static sw_memory_kind memory_kind_of(const sw_value *value)
{
    if (value->is_resident && value->node->kind == SW_PARAMETER)
        return value->part == SW_VALUE             ? SW_PARAMETERS
               : value->part == SW_OPTIMIZER_STATE ? SW_OPTIMIZER
                                                   : SW_GRADIENTS;
    return value->is_resident || value->is_output ? SW_INPUTS_AND_OUTPUTS : SW_TEMPORARIES;
}

static int buffer_of_value(scheduler *s, int number)
{
    const sw_value *value = s->fused->program->values.at[number];
    const sw_fusion_tensor *tensor = s->graph->tensors[number];
    int *buffer = &s->fused->buffer_of[number];
    if (*buffer != SW_NONE)
        return *buffer;
    if (tensor->same)
        return *buffer = buffer_of_value(s, tensor->same->value);
    if (value->over != SW_NONE)
        return *buffer = buffer_of_value(s, value->over);
    sw_shape shape = sw_value_shape(value);
    return *buffer = add_buffer(s, (sw_buffer){value, &value->layout,
                                               sw_copy(s->arena, &shape, 1, sizeof shape),
                                               tensor->dtype, value->element_bytes,
                                               memory_kind_of(value), .share = value->share});
}

/* The experts of the first set of passes have room for every choice. */
static double temporary_share(const sw_frame *frame)
{
    return frame->share < 1 && sw_op_routes_statistics(frame->node->op) ? frame->share : 1;
}

static int add_temporary(scheduler *s, const sw_primitive *p, int ref)
{
    const sw_access *access = &p->statement->ref[ref].access;
    const sw_instruction *instruction = p->frame->instruction;
    sw_shape *shape = SW_NEW(s->arena, sw_shape, 1);
    int order[SW_MAX_RANK];
    for (int f = 0; f < SW_MAX_RANK; f++)
        order[f] = -1;
    for (int i = 0; i < access->count; i++) {
        order[access->factor[i]] = i;
        sw_shape_append(shape, p->frame->factors.dim[access->factor[i]]);
    }
    sw_layout layout = sw_layout_renumber(p->frame->split, order);
    return add_buffer(
        s, (sw_buffer){sw_use_value(s->fused->program, instruction, instruction->use_count - 1),
                       sw_layout_keep(s->arena, &layout), shape, p->tensor[ref]->dtype,
                       sw_dtype_bytes(p->tensor[ref]->dtype), SW_TEMPORARIES,
                       .share = temporary_share(p->frame)});
}

static void record_use(scheduler *s, int number, sw_pass_kind pass)
{
    assert(number >= 0 && number < s->fused->buffers.count && s->fused->buffers.at);
    sw_buffer *buffer = &s->fused->buffers.at[number];
    buffer->last = s->fused->tasks.count;
    if (buffer->kind != SW_TEMPORARIES || buffer->first == buffer->last)
        return;
    const sw_pass_kind made_in = s->fused->tasks.at[buffer->first].pass;
    if (sw_pass_is_per_microbatch(made_in) && made_in != pass)
        buffer->kind = SW_ACTIVATIONS;
}

static void add_instruction(scheduler *s, const sw_instruction *instruction);

/* A load runs just before its value is first read. */
static void load_if_pending(scheduler *s, int value)
{
    const sw_instruction *load = value == SW_NONE ? NULL : s->load[value];
    if (!load)
        return;
    s->load[value] = NULL;
    add_instruction(s, load);
}

static void add_instruction(scheduler *s, const sw_instruction *instruction)
{
    for (int i = 0; i < instruction->use_count; i++)
        load_if_pending(s, instruction->use[i].value);
    for (int i = 0; i < instruction->use_count; i++)
        if (instruction->use[i].mode != SW_REMOTE)
            record_use(s, buffer_of_value(s, instruction->use[i].value), instruction->pass);
    SW_PUSH(s->arena, s->fused->tasks,
            (sw_task){instruction, NULL, instruction->pass, instruction->chunk});
}

static int add_ring_room(scheduler *s, const sw_instruction *ring)
{
    static const sw_layout whole = {0};
    const sw_shape shape = {
        1, {sw_ring_room_of(ring->node, ring->split, ring->phase == SW_BACKWARD).bytes}};
    const int room =
        add_buffer(s, (sw_buffer){sw_use_value(s->fused->program, ring, ring->use_count - 1),
                                  &whole, sw_copy(s->arena, &shape, 1, sizeof shape), SW_U8, 1,
                                  SW_TEMPORARIES, .share = 1});
    record_use(s, room, ring->pass);
    return room;
}

static void add_kernel(scheduler *s, const sw_fusion_group *group)
{
    const sw_member *end = group->member + group->member_count;
    for (const sw_member *m = group->member; m < end; m++)
        for (int i = 0; i < m->primitive->statement->ref_count; i++)
            load_if_pending(s, m->primitive->tensor[i] ? m->primitive->tensor[i]->value : SW_NONE);
    for (const sw_member *m = group->member; m < end; m++)
        for (int i = 0; i < m->primitive->statement->ref_count; i++) {
            sw_fusion_tensor *tensor = m->primitive->tensor[i];
            if (!tensor || (i < m->primitive->statement->result_count
                                ? !sw_fusion_group_stores(group, m)
                                : sw_fusion_group_source(group, m, tensor) != NULL))
                continue;
            if (tensor->buffer == SW_NONE)
                tensor->buffer = tensor->value == SW_NONE ? add_temporary(s, m->primitive, i)
                                                          : buffer_of_value(s, tensor->value);
            record_use(s, tensor->buffer, group->instruction->pass);
        }
    const int room = sw_kernel_ring(group) ? add_ring_room(s, sw_kernel_ring(group)) : SW_NONE;
    SW_PUSH(s->arena, s->fused->tasks,
            (sw_task){NULL, group, group->instruction->pass, group->instruction->chunk, room});
}

/* Resident buffers live for the whole step. A micro-batch's outputs live until its chunk's forward
 * pass ends, when the runtime copies them out. */
static void extend_live_intervals(sw_fused *fused)
{
    const sw_task *task = fused->tasks.at;
    for (sw_buffer *buffer = fused->buffers.at; buffer < fused->buffers.at + fused->buffers.count;
         buffer++) {
        if (buffer->kind == SW_TEMPORARIES || buffer->kind == SW_ACTIVATIONS)
            continue;
        buffer->first = buffer->is_resident ? 0 : buffer->first;
        if (buffer->is_resident || !fused->program->has_loop)
            buffer->last = fused->tasks.count - 1;
        while (buffer->last + 1 < fused->tasks.count &&
               task[buffer->last + 1].pass == SW_FORWARD_PASS &&
               task[buffer->last + 1].chunk == buffer->chunk)
            buffer->last++;
    }
}

sw_fused sw_fuse(sw_arena *arena, const sw_program *program, unsigned patterns)
{
    sw_fusion_graph graph = sw_lower_program(arena, program, patterns & SW_AROUND_LIBRARIES);
    sw_fused fused = {program, .buffer_of = SW_NEW(arena, int, program->values.count)};
    scheduler s = {arena, &graph, &fused,
                   SW_NEW(arena, const sw_instruction *, program->values.count)};
    sw_merge_groups(&graph, patterns);
    for (int i = 0; i < program->values.count; i++)
        fused.buffer_of[i] = SW_NONE;
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++)
        if (at->opcode == SW_LOAD && sw_use_value(program, at, 0)->is_resident)
            add_instruction(&s, at);
        else if (at->opcode == SW_LOAD)
            s.load[at->use->value] = at;
    for (sw_fusion_group *const *group = graph.groups.at;
         group < graph.groups.at + graph.groups.count; group++)
        if (!(*group)->merged_into && (*group)->member_count)
            add_kernel(&s, *group);
        else if (!(*group)->merged_into)
            add_instruction(&s, (*group)->instruction);
    extend_live_intervals(&fused);
    return fused;
}
