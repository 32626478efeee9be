/* shrink.h - a plan on a shrunken model and mesh, which is small enough to compute.
 *
 * 1. The graph has the same nodes, with the same factors. Each site cuts the same parts of them
 * along the same axes, and keeps its recomputation, its chunk and its stage of ZeRO.
 * 2. A cut that does not divide still does not, where the sizes allow.
 * 3. A size from which an operator computes positions, such as a window's or a slice's, is kept.
 * 4. Weights are dropped, and a constant keeps its corner. The result is another function of the
 * same structure, so it is compared with its own unsplit graph.
 */
#ifndef SW_VERIFY_SHRINK_H
#define SW_VERIFY_SHRINK_H

#include "verify/equations.h"

typedef struct {
    const sw_graph *graph; /* the whole one */
    sw_sharding sharding;
    sw_network network;
} sw_shrunken_plan;

/* Fails if a layout has no smaller form. */
sw_status sw_plan_shrink(sw_shrunken_plan *out, sw_arena *arena, const sw_sharding *sharding,
                         const sw_network *network, unsigned concessions, sw_error *err);

#endif
