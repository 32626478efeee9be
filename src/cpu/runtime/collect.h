/* collect.h - gathers a whole tensor on rank 0, from the shards that the ranks hold. */
#ifndef SW_CPU_RUNTIME_COLLECT_H
#define SW_CPU_RUNTIME_COLLECT_H

#include "cpu/runtime/world.h"
#include "graph/dtype.h"
#include "layout/layout.h"

/* Collective over all ranks, though only the stage that starts at rank `first` has shards. Partial
 * results are reduced. *out is NULL except on rank 0. */
sw_status sw_collect(void **out, sw_arena *arena, sw_world *world, int first, void *shard,
                     sw_dtype dtype, const sw_layout *layout, const sw_shape *shape, sw_error *err);

/* Copies one device's shard into the whole tensor; or, if it is partial, reduces it into that. */
void sw_place_shard(void *whole, sw_arena *scratch, const void *shard, sw_dtype dtype,
                    const sw_layout *layout, const sw_shape *shape, int device);

#endif
