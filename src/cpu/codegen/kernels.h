/* kernels.h - a fused program's kernels, compiled and bound to one device's memory. */
#ifndef SW_CPU_CODEGEN_KERNELS_H
#define SW_CPU_CODEGEN_KERNELS_H

#include "cpu/codegen/describe.h"

typedef struct sw_kernels sw_kernels;

/* For one device of a stage, whose kernels alone can be launched; or of every stage, for SW_NONE.
 * `addresses` is by buffer. It must live as long as the kernels, and they do as long as the arena.
 */
sw_status sw_kernels_make(sw_kernels **out, sw_arena *arena, const sw_fused *fused, int stage,
                          int device, void *const *addresses, int threads, sw_error *err);

/* Prepacks, in place, the constant weights that only one matmul reads; nothing else can use them
 * afterwards. Call it at most once, after the leaves are loaded. */
void sw_kernels_pack_weights(sw_kernels *kernels, sw_arena *arena);

/* Makes later launches use these buffer addresses, such as another micro-batch's. */
void sw_kernels_bind(sw_kernels *kernels, void *const *addresses);

/* Runs a task's kernel, without allocating. An index out of range is SW_EINPUT, naming the node. */
sw_status sw_kernels_launch(const sw_kernels *kernels, int task, sw_error *err);

/* For a ring, whose kernel runs once for each step: the routine's arguments, with the bound
 * addresses; and a call with a changed copy of their nest. */
const sw_routine_args *sw_kernels_arguments(const sw_kernels *kernels, int task);
void sw_kernels_call(const sw_kernels *kernels, int task, const sw_nest *nest);

/* A parallel for: runs each of the `tasks` once, on the kernels' threads. */
void sw_kernels_parallel_for(const sw_kernels *kernels, int64_t tasks, sw_task_fn *run,
                             const void *context);

/* The scratch memory that the routines hold, beside the buffers. */
size_t sw_kernels_workspace(const sw_kernels *kernels);

/* How many translation units missed the cache and were compiled. */
int sw_kernels_compiled(const sw_kernels *kernels);

#endif
