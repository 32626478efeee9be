/* sweep.h - plans a model on ever larger parts of a cluster, to find the fewest devices that
 * fit. */
#ifndef SW_PLANNER_SWEEP_H
#define SW_PLANNER_SWEEP_H

#include "planner/plan.h"

typedef struct {
    int devices;
    bool fits;
    const char *mesh;
    double seconds, peak;
    double items, flops, busy_seconds; /* of one step; the last at one device's matrix rate */
    bool counts_tokens;                /* or else the items are samples */
} sw_sweep_row;

typedef struct {
    sw_plan whole;             /* the model, on all of the cluster; it has no sharding */
    SW_VEC(sw_sweep_row) rows; /* by ascending devices */
    int fewest;                /* 0 if nothing fits */
} sw_sweep;

sw_status sw_sweep_make(sw_sweep *out, sw_arena *arena, const char *model_path,
                        const sw_plan_options *options, sw_error *err);

#endif
