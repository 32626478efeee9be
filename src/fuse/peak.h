/* peak.h - the memory that a fused program needs on its fullest device, by liveness. */
#ifndef SW_FUSE_PEAK_H
#define SW_FUSE_PEAK_H

#include "fuse/fused.h"

typedef struct {
    double bytes, by_kind[SW_MEMORY_KINDS];
    int task, stage; /* at which it is reached */
} sw_peak;

sw_peak sw_fused_peak(sw_arena *scratch, const sw_fused *fused);

/* Fuses the program first. */
sw_peak sw_program_peak(sw_arena *scratch, const sw_program *program, unsigned patterns);

/* On the first device, which has a largest shard of everything. */
double sw_buffer_most_bytes(const sw_buffer *buffer);

#endif
