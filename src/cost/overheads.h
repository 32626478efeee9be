/* overheads.h - what a device's memory holds beside the tensors of a training step.
 *
 * 1. The optimizer's temporaries: gradients widened for the update, and an eager update's own.
 * 2. DeepSpeed's buckets. Those of the plan's program are in overlap.h, and FSDP's in fsdp.h.
 * 3. Workspaces: cuBLAS's, and the float32 sum that attention's gradient keeps for its queries.
 * 4. Communicators: NCCL's buffers for each group of devices.
 * 5. The allocator's slack: blocks that it has cached, and cannot use for the next request.
 * 6. A margin for what eager operators save beyond the graph's tensors.
 *
 * A named stack's peak counts them. Any other peak is that of the tensors, and leaves them to the
 * reserve that a cluster's memory limit holds back.
 */
#ifndef SW_COST_OVERHEADS_H
#define SW_COST_OVERHEADS_H

#include "cost/cluster.h"
#include "cost/ledger.h"

static inline bool sw_counts_overheads(const sw_graph *graph)
{
    return graph->loss && sw_stack_is_named(&graph->stack) &&
           graph->stack.value[SW_STACK_PEAK] != SW_TENSORS_PEAK;
}

/* The slack follows from the tensors, so this comes after every other note. */
void sw_note_overheads(sw_ledger *ledger, const sw_cluster *cluster);

/* The workspaces, communicators and slack that a GPU needs beside this peak. All 0 if the peak has
 * them already, or the step does not train. */
sw_peak sw_uncounted_overheads(sw_arena *arena, const sw_fused *fused, const sw_peak *peak,
                               const sw_cluster *cluster);

#endif
