/* conform.h - whether a dialect can express a whole plan, and with which degrees. */
#ifndef SW_FRAMEWORKS_CONFORM_H
#define SW_FRAMEWORKS_CONFORM_H

#include "frameworks/styles.h"

/* What holds for all parameters and layers, or SW_NONE where the dialect lets them differ. */
typedef struct {
    int zero, recompute;
    bool splits_sequence;
} sw_global_settings;

/* Fails if no plan for this graph can be expressed. */
sw_status sw_check_model(const sw_framework *framework, const sw_model_structure *structure,
                         const sw_graph *graph, sw_error *err);

/* The space has the sharding's flow, and its limits. The error names the node and the cause. */
sw_status sw_check_sharding(sw_global_settings *out, sw_arena *scratch, const sw_space *space,
                            const sw_sharding *sharding, sw_error *err);

/* That space, for a plan from anywhere: the degrees are read off its layouts. */
sw_space sw_space_of_sharding(sw_arena *arena, const sw_sharding *sharding,
                              const sw_framework *framework);

#endif
