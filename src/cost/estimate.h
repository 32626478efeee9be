/* estimate.h - the step time and peak memory of a program, once it is fused.
 *
 * A stage's kernels run one after another, and its collectives beside them: see streams.h.
 */
#ifndef SW_COST_ESTIMATE_H
#define SW_COST_ESTIMATE_H

#include "cost/cluster.h"
#include "cost/host.h"
#include "cost/pairs.h"
#include "fuse/peak.h"

typedef struct {
    double seconds;
    double computing[SW_PASSES], communicating[SW_PASSES]; /* on the busiest stage */
    /* While that stage waits for the others: the pipeline bubble. */
    double idle;
    double host_wait;          /* the part of `computing` for which kernels wait to be started */
    const double *action_ends; /* as sw_run_timeline returns them */
    double *task_seconds;      /* by task: for how long each run of it holds up its stage */
    sw_pairing pairing;
    double overlap;      /* the share of a task's covered time that is saved when it is paired */
    sw_peak peak;        /* of the stage with the least to spare */
    double memory_limit; /* of that stage */
    const sw_peak *stage_peaks;
    sw_host_use host;
    sw_fused fused;
} sw_estimate;

static inline bool sw_estimate_fits(const sw_estimate *estimate)
{
    return estimate->peak.bytes <= estimate->memory_limit &&
           estimate->host.bytes <= estimate->host.limit;
}

sw_estimate sw_program_estimate(sw_arena *arena, const sw_program *program,
                                const sw_cluster *cluster);

/* One instruction's time alone, unfused. */
double sw_instruction_seconds(const sw_program *program, const sw_instruction *instruction,
                              const sw_cluster *whole);

/* The transfer time of an SW_RECEIVE. Within the micro-batch loop it delays the action that waits
 * for it, but not the stage. */
double sw_delivery_seconds(const sw_program *program, const sw_instruction *receive,
                           const sw_cluster *cluster);

/* Bytes communicated, summed over all devices: by one run of an instruction, and in a step. */
double sw_instruction_bytes(const sw_program *program, const sw_instruction *instruction);
double sw_program_bytes(const sw_program *program);

/* The part of a ring's time that goes to transfers; 0 for any other instruction, and for NULL. */
double sw_ring_wait_seconds(const sw_program *program, const sw_instruction *instruction,
                            const sw_cluster *cluster);

#endif
