/* walk.h - takes every stage through one step, in the order of its schedule.
 *
 * A stage runs until it needs a value that has not been sent. So the walk also proves that every
 * receive is matched by one send, and that the schedule cannot deadlock.
 */
#ifndef SW_VERIFY_WALK_H
#define SW_VERIFY_WALK_H

#include "spmd/local.h"

typedef sw_status sw_visit_fn(void *context, const sw_stage_program *stage,
                              const sw_instruction *instruction, int microbatch, sw_error *err);

/* `stages` is from sw_stage_programs. `visit` may be NULL.
 * SW_EUNMET names what a stage waits for, or a pass that a schedule repeats or leaves out. */
sw_status sw_walk_step(sw_arena *arena, const sw_stage_program *stages, sw_visit_fn *visit,
                       void *context, sw_error *err);

#endif
