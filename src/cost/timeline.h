/* timeline.h - how long a schedule takes. */
#ifndef SW_COST_TIMELINE_H
#define SW_COST_TIMELINE_H

#include "plan/pipeline.h"

/* An action cannot start until `delay` after this slot has ended, for the same micro-batch. */
typedef struct {
    int slot;
    double delay;
} sw_wait;

/* One pass of one chunk. */
typedef struct {
    double seconds;
    SW_VEC(sw_wait) waits;
} sw_action_cost;

/* `costs` is by slot. Each stage starts at its entry of `clock`, which is moved
 * on to the time at which it takes no more turns. Returns when each turn ends: for each
 * micro-batch, a row like `costs`. */
const double *sw_run_timeline(double *clock, sw_arena *arena, const sw_pipeline *pipeline,
                              int microbatches, bool trains, const sw_action_cost *costs);

#endif
