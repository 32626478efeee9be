/* packing.h - static memory planning: gives blocks offsets in one allocation, so that no two that
 * are live at once overlap. */
#ifndef SW_CPU_RUNTIME_PACKING_H
#define SW_CPU_RUNTIME_PACKING_H

#include <stdint.h>

#include "base/arena.h"

/* A block that is live from time `first` to `last`, both included. */
typedef struct {
    int64_t bytes, alignment;
    int first, last;
    int64_t offset;
} sw_slot;

/* Sets the offsets, and returns the allocation's size. The problem is NP-hard, so that may exceed
 * the peak of live bytes; the search stops within 1% of the peak, or when its budget is spent. */
int64_t sw_pack(sw_arena *arena, sw_slot *blocks, int count);

#endif
