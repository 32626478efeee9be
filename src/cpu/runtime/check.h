/* check.h - checks a program's fused, compiled kernels and its update against the simulation, in
 * one process.
 *
 * Each kernel starts from the simulation's values, rounded to their types, so an error shows in the
 * kernel that makes it. Collectives are the simulation's; MPI takes no part.
 */
#ifndef SW_CPU_RUNTIME_CHECK_H
#define SW_CPU_RUNTIME_CHECK_H

#include "fuse/fused.h"
#include "verify/oracle.h"

typedef struct {
    int kernels, devices; /* the first of each device; of a stage */
    int values;           /* that were compared */
} sw_kernel_verdict;

/* Runs the first micro-batch on up to `most_devices` of each stage, spread from its first to its
 * last. SW_EUNMET names the first value that differs. */
sw_status sw_check_kernels(sw_kernel_verdict *out, sw_arena *scratch, const sw_fused *fused,
                           const sw_oracle *oracle, int most_devices, sw_error *err);

#endif
