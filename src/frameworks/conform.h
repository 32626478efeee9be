/* conform.h - checks that a framework can express a whole plan, and finds its parallel degrees. */
#ifndef SW_FRAMEWORKS_CONFORM_H
#define SW_FRAMEWORKS_CONFORM_H

#include "frameworks/styles.h"
#include "graph/job.h"

/* The settings that all parameters and layers share; SW_NONE where the framework lets them
 * differ. */
typedef struct {
    int zero, recompute;
    bool splits_sequence;
    unsigned offloads;
} sw_global_settings;

/* Fails if no plan for this graph can be expressed. */
sw_status sw_check_model(const sw_framework *framework, const sw_model_structure *structure,
                         const sw_graph *graph, sw_error *err);

/* The space has the sharding's strategy graph, and the framework's constraints. The error names the
 * node and the cause. */
sw_status sw_check_sharding(sw_global_settings *out, sw_arena *scratch, const sw_space *space,
                            const sw_sharding *sharding, sw_error *err);

/* The space for sw_check_sharding, for a plan from any source: its parallel degrees are read off
 * its layouts. */
sw_space sw_space_of_sharding(sw_arena *arena, const sw_sharding *sharding,
                              const sw_framework *framework);

/* Fails if no export to the framework carries the job's ways of fine-tuning, or those offloads. */
sw_status sw_check_finetuning(const sw_framework *framework, const sw_job *job, unsigned offloads,
                              sw_arena *arena, sw_error *err);

#endif
