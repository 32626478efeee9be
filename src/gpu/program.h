/* program.h - a program as a GPU runs it: each fusion group is one instruction, SW_KERNEL, between
 * those that are left to libraries.
 *
 * 1. It has the first program's values, by the same numbers. After them come the statistics and
 *    temporaries that pass from one kernel to another, each as a summary of its own.
 * 2. A kernel's uses are its reads and then its results, in the order of its parameters.
 */
#ifndef SW_GPU_PROGRAM_H
#define SW_GPU_PROGRAM_H

#include "gpu/kernel.h"

typedef struct {
    sw_program program;
    const sw_node **numbers; /* see sw_triton_kernel_of */
} sw_gpu_program;

/* `fused` was made with SW_AROUND_LIBRARIES. */
sw_gpu_program sw_gpu_program_make(sw_arena *arena, const sw_fused *fused);

/* Whether a task's fusion group is run as generated Triton. A lone view costs PyTorch nothing. */
bool sw_is_generated(const sw_fusion_group *group);

#endif
