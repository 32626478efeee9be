/* peak.h - a fused program's peak memory on its fullest device, by liveness analysis. */
#ifndef SW_FUSE_PEAK_H
#define SW_FUSE_PEAK_H

#include "fuse/fused.h"

typedef struct {
    double bytes, by_kind[SW_MEMORY_KINDS];
    int task, stage; /* where the peak is reached */
} sw_peak;

/* Each stage's own peak; and the highest of them. */
const sw_peak *sw_stage_peaks(sw_arena *scratch, const sw_fused *fused);
sw_peak sw_fused_peak(sw_arena *scratch, const sw_fused *fused);

/* Fuses the program with the given patterns, and finds the peak of the result. */
sw_peak sw_program_peak(sw_arena *scratch, const sw_program *program, unsigned patterns);

/* A buffer's size on the first device, which has a largest shard of everything. */
double sw_buffer_most_bytes(const sw_buffer *buffer);

#endif
