/* sweep.h - plans a model on ever larger parts of a cluster, to find the fewest devices that
 * fit. */
#ifndef SW_PLANNER_SWEEP_H
#define SW_PLANNER_SWEEP_H

#include "planner/throughput.h"

typedef struct {
    int devices;
    bool fits;
    const char *mesh;
    double seconds, peak;
    sw_throughput throughput;
} sw_sweep_row;

typedef struct {
    sw_plan whole;             /* the model, on all of the cluster; it has no sharding */
    SW_VEC(sw_sweep_row) rows; /* by ascending devices */
    int fewest;                /* 0 if nothing fits */
    int cheapest; /* the devices that meet the deadline in the fewest device-hours; or 0 */
} sw_sweep;

sw_status sw_sweep_make(sw_sweep *out, sw_arena *arena, const char *model_path,
                        const sw_plan_options *options, sw_error *err);

#endif
