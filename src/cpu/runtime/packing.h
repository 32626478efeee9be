/* packing.h - gives blocks offsets in one allocation, so that no two held at once overlap. */
#ifndef SW_CPU_RUNTIME_PACKING_H
#define SW_CPU_RUNTIME_PACKING_H

#include <stdint.h>

#include "base/arena.h"

/* Held from `first` to `last`, both included. */
typedef struct {
    int64_t bytes, alignment;
    int first, last;
    int64_t offset;
} sw_slot;

/* Sets the offsets, and returns the allocation's size. The problem is NP-hard, so that may pass
 * the most bytes held at once; the search stops within 1% of those, or when its budget is spent. */
int64_t sw_pack(sw_arena *arena, sw_slot *blocks, int count);

#endif
