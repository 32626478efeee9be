/* rank_schedule.h - the pipeline schedule unrolled for one rank: the tasks that it runs in a step,
 * in order, and the addresses of each micro-batch's buffers.
 *
 * With n devices a stage, rank r is device r % n of stage r / n. It runs its stage's start pass,
 * the schedule's actions, and the optimizer update. */
#ifndef SW_CPU_RUNTIME_RANK_SCHEDULE_H
#define SW_CPU_RUNTIME_RANK_SCHEDULE_H

#include "fuse/fused.h"

/* A task for one micro-batch. Per-step tasks go with the first, or for the update with the last. */
typedef struct {
    int task, microbatch;
} sw_scheduled_task;

typedef SW_VEC(int) sw_buffer_list;

typedef struct {
    const sw_fused *fused;
    int stages, stage, device, microbatches;
    SW_VEC(sw_scheduled_task) items;
    void ***addresses; /* by micro-batch, then by buffer; NULL for another stage's buffer */
    int64_t memory_bytes;
    const sw_buffer_list *buffers; /* by task, if collectives overlap kernels; or NULL */
} sw_rank_schedule;

/* Gives every buffer a place in one allocation, which lives as long as the arena. */
sw_status sw_rank_schedule_make(sw_rank_schedule *out, sw_arena *arena, const sw_fused *fused,
                                int rank, bool overlaps, sw_error *err);

static inline int sw_rank_schedule_stage(const sw_rank_schedule *schedule, int chunk)
{
    return sw_chunk_stage(&schedule->fused->program->sharding->pipeline, chunk);
}

static inline bool sw_rank_schedule_has(const sw_rank_schedule *schedule, int chunk)
{
    return sw_rank_schedule_stage(schedule, chunk) == schedule->stage;
}

/* The rank of the first device of the chunk's stage. */
static inline int sw_rank_schedule_first_rank(const sw_rank_schedule *schedule, int chunk)
{
    return sw_rank_schedule_stage(schedule, chunk) *
           sw_network_devices(schedule->fused->program->network);
}

/* The address and the size of this rank's shard of a value that has a buffer. */
void *sw_rank_schedule_address(const sw_rank_schedule *schedule, int value, int microbatch);
int64_t sw_rank_schedule_bytes(const sw_rank_schedule *schedule, int value);

#endif
