/* Searches for a larger cluster, a smaller size or a looser option under which a model fits. */
#include "planner/advice.h"

#include <math.h>
#include <string.h>

#include "planner/choose.h"

enum { MOST_DOUBLINGS = 8 };

static bool fits(const sw_plan *plan, const sw_plan_options *options)
{
    sw_arena *scratch = sw_arena_child(plan->arena);
    sw_graph graph;
    sw_cluster cluster;
    sw_request request;
    sw_findings found = {0};
    sw_error ignored; /* what cannot be planned is no advice */
    if (sw_source_graph(&graph, scratch, &plan->source, &options->job, &ignored) == SW_OK &&
        sw_plan_options_cluster(&cluster, scratch, options, &ignored) == SW_OK &&
        sw_plan_request(&request, scratch, &graph, &cluster, options, &ignored) == SW_OK) {
        request.any_fit = true;
        request.report = NULL;
        (void)sw_run_search(&found, scratch, &request, options, &ignored);
    }
    sw_arena_free(scratch);
    return found.fits;
}

/* Doubles the cluster until the model fits. The mesh's first axis takes the new devices. */
static void advise_devices(sw_advice *out, const sw_plan *plan, sw_plan_options options)
{
    int devices = sw_network_devices(&plan->cluster.network);
    for (int i = 0;
         i < MOST_DOUBLINGS && (options.cluster = sw_cluster_doubled(plan->arena, options.cluster));
         i++) {
        sw_cluster larger;
        sw_error ignored;
        if (sw_plan_options_cluster(&larger, plan->arena, &options, &ignored) != SW_OK)
            return;
        options.mesh.size[0] =
            (int)((int64_t)options.mesh.size[0] * sw_network_devices(&larger.network) / devices);
        devices = sw_network_devices(&larger.network);
        if (!fits(plan, &options))
            continue;
        out->cluster = options.cluster;
        out->mesh = options.mesh;
        return;
    }
}

/* The largest halving of one size that fits, found by bisection. */
static bool advise_size(sw_advice *out, const sw_plan *plan, sw_plan_options options, int dim)
{
    options.job = sw_job_copy(plan->arena, &options.job);
    sw_binding *binding = &options.job.dims.at[dim];
    int64_t size = binding->size;
    int too_few = 0, enough = ilogb((double)size);
    binding->size = size >> enough;
    if (!enough || !fits(plan, &options))
        return false;
    while (enough - too_few > 1) {
        int middle = (too_few + enough) / 2;
        binding->size = size >> middle;
        *(fits(plan, &options) ? &enough : &too_few) = middle;
    }
    binding->size = size >> enough;
    out->size = *binding;
    return true;
}

/* A smaller batch if that will do; or else any other size. */
static void advise_sizes(sw_advice *out, const sw_plan *plan, const sw_plan_options *options)
{
    const char *batch = sw_source_size_name(&plan->source, 0);
    for (int is_batch = 1; is_batch >= 0; is_batch--)
        for (int i = 0; i < options->job.dims.count; i++)
            if ((batch && !strcmp(options->job.dims.at[i].name, batch)) == is_batch &&
                advise_size(out, plan, *options, i))
                return;
}

/* The quicker of the searches that look further than the one asked for. */
static void advise_search(sw_advice *out, const sw_plan *plan, sw_plan_options options)
{
    while (options.method > SW_BEST) {
        options.method--;
        if (fits(plan, &options)) {
            out->method = sw_method_names[options.method];
            return;
        }
    }
}

sw_advice sw_plan_advise(const sw_plan *plan, const sw_plan_options *options)
{
    sw_advice advice = {0};
    sw_plan_options unpinned = *options, unrestricted = *options;
    unpinned.pins.count = 0;
    unrestricted.framework = NULL;
    advise_devices(&advice, plan, *options);
    advise_sizes(&advice, plan, options);
    advice.drops_pins = options->pins.count && fits(plan, &unpinned);
    advice.drops_framework = options->framework && fits(plan, &unrestricted);
    advise_search(&advice, plan, *options);
    return advice;
}
