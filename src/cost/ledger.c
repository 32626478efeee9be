#include "cost/ledger.h"

#include <math.h>

#include "fuse/group.h"

sw_ledger sw_ledger_open(sw_arena *arena, sw_fused *fused)
{
    const sw_program *program = fused->program;
    int *task_of = SW_NEW(arena, int, program->code.count);
    for (int i = 0; i < program->code.count; i++)
        task_of[i] = SW_NONE;
    for (int i = 0; i < fused->tasks.count; i++) {
        const sw_task *task = &fused->tasks.at[i];
        if (task->instruction)
            task_of[task->instruction - program->code.at] = i;
        for (int m = 0; task->kernel && m < task->kernel->member_count; m++) {
            const sw_instruction *at = task->kernel->member[m].primitive->frame->instruction;
            if (at->pass == task->pass && at->chunk == task->chunk)
                task_of[at - program->code.at] = i;
        }
    }
    return (sw_ledger){arena, fused, program->sharding->sgraph->graph, task_of};
}

static void note(sw_ledger *ledger, sw_memory_change change)
{
    change.bytes = round(change.bytes); /* so that sums are exact */
    if (change.bytes != 0 && change.positions)
        SW_PUSH(ledger->arena, ledger->fused->changes, change);
}

void sw_ledger_keep(sw_ledger *ledger, int chunk, sw_memory_kind kind, double bytes)
{
    note(ledger, (sw_memory_change){bytes, kind, SW_EVERY_POSITION, SW_NONE, .chunk = chunk});
}

void sw_ledger_before(sw_ledger *ledger, int task, unsigned positions, sw_memory_kind kind,
                      double bytes)
{
    note(ledger, (sw_memory_change){bytes, kind, positions, task});
}

void sw_ledger_after(sw_ledger *ledger, int task, unsigned positions, sw_memory_kind kind,
                     double bytes)
{
    note(ledger, (sw_memory_change){bytes, kind, positions, task, .is_after = true});
}

void sw_ledger_hold(sw_ledger *ledger, int first, int last, unsigned positions, sw_memory_kind kind,
                    double bytes)
{
    if (first == SW_NONE || last < first)
        return;
    sw_ledger_before(ledger, first, positions, kind, bytes);
    sw_ledger_after(ledger, last, positions, kind, -bytes);
}

void sw_ledger_scale(sw_ledger *ledger, const sw_buffer *buffer, double times)
{
    const double more = (times - 1) * sw_buffer_most_bytes(buffer);
    if (buffer->is_resident)
        sw_ledger_keep(ledger, buffer->chunk, buffer->kind, more);
    else
        sw_ledger_hold(ledger, buffer->first, buffer->last, SW_EVERY_POSITION, buffer->kind, more);
}
