/* choose.h - runs the search or the recipe that the options ask for. */
#ifndef SW_PLANNER_CHOOSE_H
#define SW_PLANNER_CHOOSE_H

#include "planner/plan.h"

/* Gives a started plan its sharding, and evaluates it. If a search finds nothing that fits, the
 * sharding is the smallest that it found, and *is_refused is set. */
sw_status sw_plan_choose(bool *is_refused, sw_plan *plan, const sw_plan_options *options,
                         sw_error *err);

/* The two steps of sw_plan_choose, for callers that change the request or need no estimate. */
sw_status sw_plan_request(sw_request *out, sw_arena *arena, const sw_graph *graph,
                          const sw_cluster *cluster, const sw_plan_options *options, sw_error *err);
sw_status sw_run_search(sw_findings *out, sw_arena *arena, const sw_request *request,
                        const sw_plan_options *options, sw_error *err);

#endif
