/* ledger.h - notes what a training stack holds beyond a fused program's buffers, or in place of
 * them. The buffers themselves stay as they are, since the runtime executes them. */
#ifndef SW_COST_LEDGER_H
#define SW_COST_LEDGER_H

#include "fuse/peak.h"

typedef struct {
    sw_arena *arena;
    sw_fused *fused;
    const sw_graph *graph;
    int *task_of; /* by instruction: the last task that does some of it; or SW_NONE */
} sw_ledger;

sw_ledger sw_ledger_open(sw_arena *arena, sw_fused *fused);

static inline int sw_ledger_task(const sw_ledger *ledger, const sw_instruction *instruction)
{
    return ledger->task_of[instruction - ledger->fused->program->code.at];
}

/* Bytes may be negative. They are held for the whole step on a chunk's stage; from the start of a
 * task on; from its end on; or from the start of one task to the end of another. `positions` is as
 * in sw_memory_change. */
void sw_ledger_keep(sw_ledger *ledger, int chunk, sw_memory_kind kind, double bytes);
void sw_ledger_before(sw_ledger *ledger, int task, unsigned positions, sw_memory_kind kind,
                      double bytes);
void sw_ledger_after(sw_ledger *ledger, int task, unsigned positions, sw_memory_kind kind,
                     double bytes);
void sw_ledger_hold(sw_ledger *ledger, int first, int last, unsigned positions, sw_memory_kind kind,
                    double bytes);

/* Counts a buffer at so many times its size. */
void sw_ledger_scale(sw_ledger *ledger, const sw_buffer *buffer, double times);

#endif
