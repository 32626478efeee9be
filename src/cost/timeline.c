#include "cost/timeline.h"

#include <math.h>

/* Infinite if something that the action waits for has not run yet. */
static double earliest_start(const sw_action_cost *cost, const double *ended, double clock)
{
    for (const sw_wait *wait = cost->waits.at; wait < cost->waits.at + cost->waits.count; wait++)
        clock = fmax(clock, ended[wait->slot] + wait->delay);
    return clock;
}

const double *sw_run_timeline(double *clock, sw_arena *arena, const sw_pipeline *pipeline,
                              int microbatches, bool trains, const sw_action_cost *costs)
{
    const int stages = sw_pipeline_stages(pipeline);
    const size_t row = (size_t)sw_pipeline_slots(pipeline);
    const int64_t actions = sw_action_count(pipeline, microbatches, trains);
    double *ended = SW_NEW(arena, double, row *(size_t)microbatches);
    int64_t *next = SW_NEW(arena, int64_t, stages);
    for (size_t i = 0; i < row * (size_t)microbatches; i++)
        ended[i] = INFINITY;
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (int stage = 0; stage < stages; stage++)
            for (; next[stage] < actions; next[stage]++) {
                sw_action action = sw_action_at(pipeline, microbatches, trains, stage, next[stage]);
                const int own = sw_action_slot(action.chunk, action.pass);
                double *of_microbatch = ended + row * (size_t)action.microbatch,
                       start = earliest_start(&costs[own], of_microbatch, clock[stage]);
                if (start == INFINITY)
                    break;
                of_microbatch[own] = clock[stage] = start + costs[own].seconds;
                has_moved = true;
            }
    }
    for (int stage = 0; stage < stages; stage++)
        if (next[stage] < actions) /* the schedule deadlocks, which `verify` can explain */
            clock[stage] = INFINITY;
    return ended;
}
