/* load.h - loads a device's shard of a leaf: an input, a parameter or a constant. Of weights in an
 * external file, only the shard is read. */
#ifndef SW_CPU_RUNTIME_LOAD_H
#define SW_CPU_RUNTIME_LOAD_H

#include "graph/graph.h"

/* Fails, saying where they should be, if the leaf's values are missing. */
sw_status sw_leaf_check(const sw_node *leaf, sw_error *err);

/* A micro-batch's leaf takes its values from the whole batch's. */
sw_status sw_leaf_load(void *to, sw_dtype dtype, sw_arena *arena, const sw_node *leaf,
                       const sw_layout *layout, int device, int microbatch, sw_error *err);

#endif
