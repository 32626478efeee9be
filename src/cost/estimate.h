/* estimate.h - what one step of a program takes once it is fused. A stage's tasks run one after
 * another. */
#ifndef SW_COST_ESTIMATE_H
#define SW_COST_ESTIMATE_H

#include "cost/cluster.h"
#include "fuse/peak.h"

typedef struct {
    double seconds;
    double computing[SW_PASSES], communicating[SW_PASSES]; /* on the busiest stage */
    double idle;                                           /* while that waits for the others */
    const double *action_ends;                             /* as sw_run_timeline returns them */
    sw_peak peak;
    sw_fused fused;
} sw_estimate;

sw_estimate sw_program_estimate(sw_arena *arena, const sw_program *program,
                                const sw_cluster *cluster);

double sw_task_seconds(const sw_fused *fused, const sw_task *task, const sw_cluster *cluster);

/* Unfused, and less what is hidden behind computation. */
double sw_instruction_seconds(const sw_program *program, const sw_instruction *instruction,
                              const sw_cluster *cluster);

/* Of an SW_RECEIVE. Within the loop it holds up the turn that waits for it, but not the stage. */
double sw_delivery_seconds(const sw_program *program, const sw_instruction *receipt,
                           const sw_cluster *cluster);

/* Traffic, summed over all devices: of one run of an instruction, and of a step. */
double sw_instruction_bytes(const sw_program *program, const sw_instruction *instruction);
double sw_program_bytes(const sw_program *program);

#endif
