/* primitives.h - the fusion graph: a program lowered to primitive statements, each of which starts
 * in a fusion group of its own. */
#ifndef SW_FUSE_PRIMITIVES_H
#define SW_FUSE_PRIMITIVES_H

#include "fuse/group.h"

typedef struct {
    sw_arena *arena;
    const sw_program *program;
    sw_fusion_tensor **tensors; /* by value: one for each component */
    bool has_libraries;
    SW_VEC(sw_fusion_group *) groups; /* by position before any merge */
} sw_fusion_graph;

/* Loads get no group: they count as coming before everything. */
sw_fusion_graph sw_lower_program(sw_arena *arena, const sw_program *program, bool has_libraries);

/* Applies the fusion patterns in the bit set `chosen`, in order. */
void sw_merge_groups(sw_fusion_graph *graph, unsigned chosen);

#endif
