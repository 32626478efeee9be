/* collect.h - puts a tensor together on rank 0, from the shards that the ranks hold. */
#ifndef SW_CPU_RUNTIME_COLLECT_H
#define SW_CPU_RUNTIME_COLLECT_H

#include "cpu/runtime/world.h"
#include "graph/dtype.h"
#include "layout/layout.h"

/* All ranks call it, but only the stage that starts at rank `first` has shards. Partial results are
 * combined. *out is NULL but on rank 0. */
sw_status sw_collect(void **out, sw_arena *arena, sw_world *world, int first, void *shard,
                     sw_dtype dtype, const sw_layout *layout, const sw_shape *shape, sw_error *err);

/* Puts one device's shard in its place; or, if it is partial, combines it with what is there. */
void sw_place_shard(void *whole, sw_arena *scratch, const void *shard, sw_dtype dtype,
                    const sw_layout *layout, const sw_shape *shape, int device);

#endif
