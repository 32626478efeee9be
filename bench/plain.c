/* Runs the full search, kept to one stage, one micro-batch and no recomputation, as the quick ones
 * are: bench_plain MODEL [OPTION[=VALUE]...]. Prints the step's seconds, or 0 if nothing fits, and
 * its peak bytes. bench/searches.py calls it. */
#include <stdio.h>
#include <string.h>

#include "api/entry.h"
#include "api/options.h"
#include "planner/best.h"
#include "planner/choose.h"

typedef struct {
    const char *model_path;
    const sw_options *options;
} arguments;

static sw_status search(sw_plan *plan, const void *context, sw_error *err)
{
    const arguments *o = context;
    sw_request request;
    sw_findings found;
    SW_TRY(sw_plan_start(plan, o->model_path, &o->options->plan, err));
    SW_TRY(sw_plan_request(&request, plan->arena, &plan->graph, &plan->cluster, &o->options->plan,
                           err));
    request.is_plain = true;
    SW_TRY(sw_search_best(&found, plan->arena, &request, err));
    plan->sharding = found.sharding;
    sw_plan_evaluate(plan);
    printf("%g %.0f\n", found.fits ? plan->estimate.seconds : 0,
           sw_sharding_peak(plan->arena, &plan->sharding, &plan->cluster));
    return SW_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return SW_EINPUT;
    sw_error err;
    sw_options *options = NULL;
    sw_plan *plan = NULL;
    sw_status status = sw_options_create(&options, &err);
    for (int i = 2; i < argc && status == SW_OK; i++) {
        char *value = strchr(argv[i], '=');
        if (value)
            *value++ = '\0';
        status = sw_options_set(options, argv[i], value, &err);
    }
    if (status == SW_OK)
        status = sw_return_plan(&plan, search, &(arguments){argv[1], options}, &err);
    if (status != SW_OK)
        (void)fprintf(stderr, "%s\n", err.message);
    sw_plan_free(plan);
    sw_options_free(options);
    return (int)status;
}
