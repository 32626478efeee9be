/* options.h - the flags of every command, parsed. Each is checked alone as it is set, and one that
 * is refused changes nothing. Whether they go together is for the function that reads them. */
#ifndef SW_API_OPTIONS_H
#define SW_API_OPTIONS_H

#include "cost/cluster.h"
#include "frameworks/framework.h"
#include "planner/job.h"
#include "planner/recipe.h"

/* NULL or 0 where left out. */
typedef struct {
    const char *inputs, *outputs, *optimizer;
    int64_t threads, repeat, steps;
    double learning_rate;
    bool is_sgd, wants_json;
    sw_strings flags; /* all of these as they were given, for the ranks that we start */
} sw_run_options;

typedef enum { SW_BEST, SW_RECURSIVE, SW_PROPAGATE, SW_RANDOM } sw_search_method;

extern const char *const sw_method_names[];

struct sw_options {
    sw_arena *arena;
    sw_job job;
    const char *cluster; /* or NULL */
    double memory;       /* or 0 */
    sw_mesh mesh;        /* may have no axes */
    sw_strings pins;
    sw_search_method method;
    const sw_framework *framework; /* or NULL */
    bool has_recipe;
    sw_recipe recipe;
    int64_t seed;
    double time_limit;
    int64_t generated; /* tokens to serve after the first; or 0 */
    bool wants_throughput, wants_rounds;
    sw_run_options run;
    sw_progress_fn *report;
    void *context;
};

/* The options' cluster, under their memory limit, and with the overlap that their dialect has. */
sw_status sw_options_cluster(sw_cluster *out, sw_arena *arena, const sw_options *options,
                             sw_error *err);

#endif
