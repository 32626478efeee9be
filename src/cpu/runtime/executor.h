/* executor.h - runs one rank's part of a fused program, one training or inference step at a time.
 *
 * 1. Every buffer has a place in one allocation, and a step allocates nothing.
 * 2. All ranks of the world make each call together, and get the same status. */
#ifndef SW_CPU_RUNTIME_EXECUTOR_H
#define SW_CPU_RUNTIME_EXECUTOR_H

#include "cpu/codegen/kernels.h"
#include "cpu/runtime/move.h"
#include "cpu/runtime/p2p.h"
#include "cpu/runtime/stream.h"
#include "cpu/runtime/update.h"

typedef struct sw_prepared_task sw_prepared_task;

typedef struct {
    sw_arena *arena;
    const sw_fused *fused;
    sw_world *world;
    sw_rank_schedule schedule;
    sw_kernels *kernels;
    sw_mover mover;
    sw_p2p p2p;
    char **io_buffers; /* by value: an input's or output's shards for all micro-batches; or NULL */
    int64_t io_bytes;
    sw_prepared_task *prepared; /* by task */
    int launches;               /* of kernels, in a step */
    int64_t steps_taken;
    SW_VEC(int) counters; /* the values that count steps */
    sw_stream *stream;    /* if collectives overlap kernels; or NULL */
} sw_executor;

/* Loads the leaves, and compiles the kernels. */
sw_status sw_executor_make(sw_executor **out, sw_arena *arena, const sw_fused *fused,
                           sw_world *world, int threads, bool overlaps, sw_error *err);

/* Loads the graph's inputs, tallies and running statistics again, from the data that their nodes
 * now have. */
sw_status sw_executor_feed(sw_executor *executor, sw_error *err);

/* Runs one step. *seconds is the slowest rank's time. A learning `rate` of 0 changes no weights. */
sw_status sw_executor_step(double *seconds, sw_executor *executor, double rate, sw_error *err);

/* After a step, this rank's shard of an output or a resident value; NULL on another stage. */
void *sw_executor_result(const sw_executor *executor, int value, int microbatch);

/* The bytes that this rank holds beside its buffers. */
int64_t sw_executor_workspace(const sw_executor *executor);

#endif
