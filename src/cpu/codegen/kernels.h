/* kernels.h - a fused program's kernels, compiled and bound to one device's memory. */
#ifndef SW_CPU_CODEGEN_KERNELS_H
#define SW_CPU_CODEGEN_KERNELS_H

#include "cpu/routines/abi.h"
#include "fuse/fused.h"

typedef struct sw_kernels sw_kernels;

/* Devices count through the stages, and only the kernels of the device's own stage can be launched.
 * `addresses` is by buffer. It must live as long as the kernels, and they do as long as the arena.
 */
sw_status sw_kernels_make(sw_kernels **out, sw_arena *arena, const sw_fused *fused, int device,
                          void *const *addresses, int threads, sw_error *err);

/* Call it once at most, when the leaves are loaded. Those that never change, and that one product
 * alone reads, are reordered for it where they lie, and are of no use to anything else. */
void sw_kernels_pack_weights(sw_kernels *kernels, sw_arena *arena);

/* Later launches use these addresses instead, such as another micro-batch's. */
void sw_kernels_bind(sw_kernels *kernels, void *const *addresses);

/* Allocates nothing. An index out of range is SW_EINPUT, naming the node. */
sw_status sw_kernels_launch(const sw_kernels *kernels, int task, sw_error *err);

/* Does each task once, on the kernels' threads. */
void sw_kernels_share(const sw_kernels *kernels, int64_t tasks, sw_task_fn *run,
                      const void *context);

/* The scratch memory that the routines hold, beside the buffers. */
size_t sw_kernels_workspace(const sw_kernels *kernels);

/* How many units of C were compiled, for want of a cached one. */
int sw_kernels_compiled(const sw_kernels *kernels);

#endif
