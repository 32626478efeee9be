#include "cpu/runtime/hoisting.h"

#include <stdlib.h>

#include "fuse/group.h"

static void note(sw_arena *arena, sw_buffer_list *list, int buffer)
{
    if (buffer != SW_NONE)
        SW_PUSH(arena, *list, buffer);
}

const sw_buffer_list *sw_task_buffers(sw_arena *arena, const sw_fused *fused)
{
    sw_buffer_list *lists = SW_NEW(arena, sw_buffer_list, fused->tasks.count);
    for (int task = 0; task < fused->tasks.count; task++) {
        const sw_instruction *at = fused->tasks.at[task].instruction;
        const sw_fusion_group *kernel = fused->tasks.at[task].kernel;
        for (int i = 0; at && i < at->use_count; i++)
            if (at->use[i].mode != SW_REMOTE)
                note(arena, &lists[task], fused->buffer_of[at->use[i].value]);
        for (int m = 0; kernel && m < kernel->member_count; m++) {
            const sw_primitive *p = kernel->member[m].primitive;
            for (int i = 0; i < p->statement->ref_count; i++)
                note(arena, &lists[task], p->tensor[i] ? p->tensor[i]->buffer : SW_NONE);
        }
    }
    return lists;
}

/* It goes after the item at `after`, which is its own place if it stays. */
typedef struct {
    int after, number;
    sw_scheduled_task item;
} placed_item;

static int compare_places(const void *a, const void *b)
{
    const placed_item *own = a, *other = b;
    return own->after != other->after ? own->after - other->after : own->number - other->number;
}

/* Buffers are told apart by number alone, so nothing passes its own earlier micro-batch. */
void sw_hoist_moves(sw_rank_schedule *schedule, sw_arena *scratch)
{
    const sw_fused *fused = schedule->fused;
    const int count = schedule->items.count;
    placed_item *placed = SW_NEW(scratch, placed_item, count);
    int *last_use = SW_NEW(scratch, int, fused->buffers.count), last_gather = 0;
    for (int i = 0; i < count; i++) {
        const sw_scheduled_task item = schedule->items.at[i];
        const sw_instruction *at = fused->tasks.at[item.task].instruction;
        const sw_buffer_list *own = &schedule->buffers[item.task];
        const sw_value *subject =
            at && at->opcode == SW_MOVE ? sw_use_value(fused->program, at, 0) : NULL;
        const bool is_hoisted = subject && subject->node->kind == SW_PARAMETER,
                   is_weight = is_hoisted && subject->part == SW_VALUE;
        int after = !is_hoisted ? i : is_weight ? last_gather : 0;
        for (int b = 0; b < own->count; b++)
            after = SW_MAX(after, last_use[own->at[b]]);
        for (int b = 0; b < own->count; b++)
            last_use[own->at[b]] = after;
        last_gather = is_weight && sw_is_collective(at) ? i : last_gather;
        placed[i] = (placed_item){after, i, item};
    }
    qsort(placed, (size_t)count, sizeof *placed, compare_places);
    for (int i = 0; i < count; i++)
        schedule->items.at[i] = placed[i].item;
}
