/* curves.h - for each layout that an engine has, one replica's throughput and latency as its load
 * grows, and the most that it serves within the limits. */
#ifndef SW_SERVING_CURVES_H
#define SW_SERVING_CURVES_H

#include "serving/workload.h"

typedef struct {
    sw_pool pool; /* of one replica */
    sw_performance outcome;
    double miss; /* see sw_limits_miss */
} sw_operating_point;

/* It has no points if the longest request does not fit. */
typedef struct {
    SW_VEC(sw_operating_point) points;
    const sw_operating_point *best; /* the most requests within the limits; or else the nearest */
} sw_curve;

typedef SW_VEC(sw_curve) sw_curves;
typedef SW_VEC(const sw_replica *) sw_replicas;

/* The recipe's; or all that suit the model, the engine and the cluster, whether or not they fit. */
sw_replicas sw_list_replicas(sw_arena *arena, const sw_workload *workload);

/* The larger of the medians over its limit, of those that the role has: at most 1 if both are met.
 */
double sw_limits_miss(const sw_workload *workload, sw_pool_role role,
                      const sw_performance *outcome);

/* With room in each step for its share of `concurrency`. A step has `tokens`; or, for 0, the
 * engine's default, and fewer if that leaves no room for a request. */
sw_pool sw_pool_make(const sw_workload *workload, const sw_replica *replica, sw_pool_role role,
                     int replicas, double concurrency, int64_t tokens);

/* The other sizes of a step that a search tries, up to a 0. */
extern const int64_t sw_step_sizes[];

/* Only those that fit. The best few layouts come again with each size of step. */
sw_curves sw_trace_curves(sw_arena *arena, const sw_workload *workload, const sw_replicas *replicas,
                          sw_pool_role role);

#endif
