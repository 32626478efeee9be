/* load.h - fills a device's shard of a leaf. Of weights in another file, only the shard is read. */
#ifndef SW_CPU_RUNTIME_LOAD_H
#define SW_CPU_RUNTIME_LOAD_H

#include "graph/graph.h"

/* Fails, saying where they should be, if the leaf's values are missing. */
sw_status sw_leaf_check(const sw_node *leaf, sw_error *err);

/* A micro-batch's leaf takes its values from the whole one. */
sw_status sw_leaf_load(void *to, sw_dtype dtype, sw_arena *arena, const sw_node *leaf,
                       const sw_layout *layout, int device, int microbatch, sw_error *err);

#endif
