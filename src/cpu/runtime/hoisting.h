/* hoisting.h - starts a rank's resharding steps as early as their buffers allow, so that kernels
 * run beside them. The order depends on no size, so all the ranks of a stage find the same. */
#ifndef SW_CPU_RUNTIME_HOISTING_H
#define SW_CPU_RUNTIME_HOISTING_H

#include "cpu/runtime/rank_schedule.h"

/* By task: the buffers that it reads or writes. */
const sw_buffer_list *sw_task_buffers(sw_arena *arena, const sw_fused *fused);

/* A gradient is reduced once it is complete, and a weight is gathered one weight ahead. */
void sw_hoist_moves(sw_rank_schedule *schedule, sw_arena *scratch);

#endif
