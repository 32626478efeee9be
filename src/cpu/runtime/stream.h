/* stream.h - a thread that runs one rank's collectives in order, beside its kernels.
 *
 * MPI is called from one thread at a time: the owner must drain the stream before its own calls. */
#ifndef SW_CPU_RUNTIME_STREAM_H
#define SW_CPU_RUNTIME_STREAM_H

#include "cpu/runtime/move.h"

typedef struct sw_stream sw_stream;

typedef struct {
    char *at;
    int64_t bytes;
} sw_memory;

enum { SW_SOURCE_MEMORY, SW_TARGET_MEMORY, SW_ROUTER_MEMORY, SW_MOVE_MEMORIES };

typedef struct {
    sw_move *move;
    sw_memory memory[SW_MOVE_MEMORIES];
} sw_bound_move;

sw_status sw_bound_move_run(const sw_mover *mover, const sw_bound_move *bound, sw_error *err);

/* The thread ends with the mover's arena. */
sw_status sw_stream_make(sw_stream **out, const sw_mover *mover, sw_error *err);

void sw_stream_start(sw_stream *stream, const sw_bound_move *bound);

/* Waits for the collectives that use any of this memory. */
void sw_stream_release(sw_stream *stream, sw_memory memory);

bool sw_stream_is_idle(sw_stream *stream);

/* Waits for all, and returns the first failure. */
sw_status sw_stream_drain(sw_stream *stream, sw_error *err);

#endif
