/* timeline.h - how long a schedule takes. */
#ifndef SW_COST_TIMELINE_H
#define SW_COST_TIMELINE_H

#include "plan/pipeline.h"

/* A turn cannot start until `delay` after this one has ended, for the same micro-batch. */
typedef struct {
    int chunk;
    bool is_backward;
    double delay;
} sw_wait;

/* One pass of one chunk. */
typedef struct {
    double seconds;
    SW_VEC(sw_wait) waits;
} sw_action_cost;

/* `costs` is by 2 * chunk + is_backward. Each stage starts at its entry of `clock`, which is moved
 * on to the time at which it takes no more turns. Returns when each turn ends: for each
 * micro-batch, a row like `costs`. */
const double *sw_run_timeline(double *clock, sw_arena *arena, const sw_pipeline *pipeline,
                              int microbatches, bool trains, const sw_action_cost *costs);

#endif
