/* deployment.h - chooses how an engine is to serve a workload: one pool of like replicas, or one
 * for prefills and another for decoding.
 *
 * | The load           | It finds, within the limits                  |
 * | none               | the most tokens a second for each device     |
 * | a rate, or a trace | the fewest devices                           |
 * | a concurrency      | the most tokens a second, in one pool        |
 * | a batch            | the least time per token, in one pool        |
 */
#ifndef SW_SERVING_DEPLOYMENT_H
#define SW_SERVING_DEPLOYMENT_H

#include "serving/curves.h"

typedef struct {
    int pool_count; /* 0 if nothing fits */
    sw_pool pool[2];
    sw_performance outcome;
    double miss;     /* as in sw_limits_miss; above 1, this is only the nearest */
    double overload; /* a rate over the most that it sustains, if above 1; or 0 */
} sw_deployment;

typedef struct {
    sw_workload workload;
    sw_deployment best;
    sw_replicas replicas;
    sw_curves curves; /* of single pools; perhaps none, unless the options have an output */
} sw_deployment_search;

sw_status sw_deployment_find(sw_deployment_search *out, sw_arena *arena, const char *model_path,
                             const sw_plan_options *shared, const sw_serve_options *own,
                             sw_error *err);

int sw_deployment_devices(const sw_deployment *deployment);

static inline bool sw_deployment_serves(const sw_deployment *deployment)
{
    return deployment->pool_count && deployment->miss <= 1 && deployment->overload == 0;
}

#endif
