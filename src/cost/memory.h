/* memory.h - a fused program's peak memory, as its graph's training stack would spend it. */
#ifndef SW_COST_MEMORY_H
#define SW_COST_MEMORY_H

#include "cost/cluster.h"
#include "fuse/peak.h"

/* Also fills in the fused program's `changes`. */
sw_peak sw_stack_peak(sw_arena *arena, sw_fused *fused, const sw_cluster *cluster);

#endif
