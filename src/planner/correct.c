#include "planner/correct.h"

#include <math.h>

#include "base/units.h"

/* A step that is further off than this is not slow kernels, but another job or a wrong unit. */
#define MOST_FACTOR 8.0
enum { BISECTIONS = 14 };

static sw_cluster slowed(sw_cluster cluster, double factor)
{
    double *const rates[] = {&cluster.matrix_flops_4,     &cluster.matrix_flops_8,
                             &cluster.matrix_flops_16,    &cluster.matrix_flops_32,
                             &cluster.attention_flops_16, &cluster.attention_flops_32,
                             &cluster.vector_flops,       &cluster.network.memory_bandwidth};
    double *const latencies[] = {&cluster.network.launch_latency,
                                 &cluster.kernels.depth_latency,
                                 &cluster.kernels.quantise_latency,
                                 &cluster.kernels.attention_latency,
                                 &cluster.kernels.decoding_latency,
                                 &cluster.kernels.grouped_latency,
                                 &cluster.host_latency,
                                 &cluster.host_experts_latency};
    for (int i = 0; i < SW_COUNT(rates); i++)
        *rates[i] /= factor;
    for (int i = 0; i < SW_COUNT(latencies); i++)
        *latencies[i] *= factor;
    return cluster;
}

static double seconds_if_slowed(const sw_plan *plan, double factor)
{
    sw_plan trial = *plan;
    trial.arena = sw_arena_child(plan->arena);
    trial.cluster = slowed(plan->cluster, factor);
    sw_plan_evaluate(&trial);
    sw_arena_free(trial.arena);
    return trial.estimate.seconds;
}

sw_status sw_plan_correct(double *factor, sw_plan *plan, double seconds, sw_error *err)
{
    double low = 1 / MOST_FACTOR, high = MOST_FACTOR;
    const double least = seconds_if_slowed(plan, low), most = seconds_if_slowed(plan, high);
    if (seconds < least || seconds > most)
        return sw_fail(err, SW_EINPUT,
                       "the plan takes %s, and with kernels %.0f times %s still %s; check the "
                       "seconds, the plan's sizes and the links",
                       sw_show_seconds(plan->arena, plan->estimate.seconds), MOST_FACTOR,
                       seconds < least ? "faster" : "slower",
                       sw_show_seconds(plan->arena, seconds < least ? least : most));
    for (int i = 0; i < BISECTIONS; i++) {
        const double middle = sqrt(low * high);
        *(seconds_if_slowed(plan, middle) < seconds ? &low : &high) = middle;
    }
    *factor = sqrt(low * high);
    plan->cluster = slowed(plan->cluster, *factor);
    sw_plan_evaluate(plan);
    return SW_OK;
}
