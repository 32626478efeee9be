/* primitives.h - a program lowered to statements, each in an area of its own. */
#ifndef SW_FUSE_PRIMITIVES_H
#define SW_FUSE_PRIMITIVES_H

#include "fuse/group.h"

typedef struct {
    sw_arena *arena;
    const sw_program *program;
    sw_fusion_tensor **tensors;       /* by value: one for each component */
    SW_VEC(sw_fusion_group *) groups; /* by their first positions */
} sw_fusion_graph;

/* Loads come before everything, and are not among the areas. */
sw_fusion_graph sw_lower_program(sw_arena *arena, const sw_program *program);

/* Applies the chosen patterns, in order. */
void sw_merge_groups(sw_fusion_graph *graph, unsigned chosen);

#endif
