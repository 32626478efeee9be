/* options.h - what a user asks of the planner. NULL or 0 stands for what was left out. */
#ifndef SW_PLANNER_OPTIONS_H
#define SW_PLANNER_OPTIONS_H

#include "cost/mixed.h"
#include "frameworks/framework.h"
#include "plan/offload.h"
#include "planner/job.h"
#include "planner/recipe.h"

/* What a kernel for each operator moves beyond fused kernels. See docs/accuracy/training.md. */
#define SW_EAGER_TRAFFIC 3.5

typedef enum { SW_BEST, SW_RECURSIVE, SW_PROPAGATE, SW_RANDOM } sw_search_method;

extern const char *const sw_method_names[];

/* Tokens to go through, money for a device-hour, and a sweep's deadline. */
typedef struct {
    double tokens, price, days;
} sw_budget;

typedef struct {
    sw_job job;
    const char *cluster; /* a preset or a file */
    double memory;       /* bytes on a device, in place of the cluster's */
    double host_memory;  /* likewise, on a node's host */
    unsigned offloads;   /* what may go there: see plan/offload.h */
    sw_mesh mesh;        /* may have no axes */
    sw_strings pins;
    sw_search_method method;
    const sw_framework *framework;
    bool allows_bf16; /* for any product of a job in fp8 */
    bool has_recipe;
    sw_recipe recipe;
    sw_budget budget;
    int64_t top; /* how many plans to list */
    int64_t seed;
    double time_limit;
    sw_progress_fn *report;
    void *context;
} sw_plan_options;

/* The options' cluster, under their memory limit, with the overlap that their framework has,
 * and with the traffic of their recipe's elementwise kernels. */
sw_status sw_plan_options_cluster(sw_cluster *out, sw_arena *arena, const sw_plan_options *options,
                                  sw_error *err);

/* Gives a cluster the limits on memory that an sw_plan_options has. For sw_cluster_change.
 */
void sw_apply_memory(sw_cluster *cluster, const void *options);

#endif
