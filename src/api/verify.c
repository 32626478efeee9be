/* The verify command: the plans to check, the limit on size, and the table of results. */
#include "verify/verify.h"

#include <inttypes.h>
#include <math.h>

#include "api/entry.h"
#include "api/options.h"
#include "base/units.h"
#include "planner/best.h"
#include "planner/choose.h"
#include "search/random.h"

enum { RANDOM_PLANS = 4 };

/* Infinite if the model cannot have these sizes. */
static double load_with(sw_arena *arena, const sw_plan *plan, const sw_job *job, int devices)
{
    sw_arena *scratch = sw_arena_child(arena);
    sw_graph graph;
    sw_error ignored;
    double load = sw_source_graph(&graph, scratch, &plan->source, job, &ignored) == SW_OK
                      ? sw_verify_load(&graph, devices)
                      : INFINITY;
    sw_arena_free(scratch);
    return load;
}

static bool halve_largest(sw_bindings *dims)
{
    sw_binding *largest = dims->at;
    for (sw_binding *at = dims->at; at < dims->at + dims->count; at++)
        largest = at->size > largest->size ? at : largest;
    if (!dims->count || largest->size == 1)
        return false;
    largest->size /= 2;
    return true;
}

static sw_status check_size(sw_arena *arena, const sw_plan *plan, sw_error *err)
{
    int devices = sw_network_devices(&plan->cluster.network),
        fewer = SW_MIN(devices, SW_MOST_VERIFIED_DEVICES);
    if (fewer == devices && sw_verify_load(&plan->graph, devices) <= 1)
        return SW_OK;
    sw_job job = sw_job_copy(arena, &plan->job);
    for (int i = 0; i < job.dims.count; i++)
        job.dims.at[i].size = 1;
    sw_graph least;
    if (sw_source_graph(&least, arena, &plan->source, &job, err) != SW_OK)
        least = plan->graph;
    while (fewer > 2 && sw_verify_load(&least, fewer) > 1)
        fewer = SW_MAX(fewer / 2, 2);
    double load = sw_verify_load(&least, fewer), parameters = (double)sw_graph_parameters(&least);
    if (load > 1)
        return sw_fail(
            err, SW_EINPUT,
            "%s is too large to verify at any size: it has %s parameters, and about %s would do. "
            "Export the same architecture with fewer or narrower layers, and verify that",
            plan->source.path, sw_show_count(arena, parameters),
            sw_show_count(arena, parameters / load));
    job = sw_job_copy(arena, &plan->job);
    for (bool shrinks = true; shrinks && load_with(arena, plan, &job, fewer) > 1;)
        shrinks = halve_largest(&job.dims);
    return sw_fail(err, SW_EINPUT,
                   "%s is too large to verify at these sizes. These would do: --devices %d %s",
                   plan->source.path, fewer, sw_bindings_text(arena, &job.dims, "--dim "));
}

static sw_status check_plan(sw_text *out, const char *label, const sw_program *program,
                            const sw_oracle *oracle, sw_error *err)
{
    const char *mesh = sw_sharding_mesh_text(out->arena, program->sharding);
    sw_verdict verdict;
    SW_TRY_AT(sw_program_verify(&verdict, out->arena, program, oracle, err), err,
              "%s, on the mesh %s, is wrong", label, mesh);
    if (!out->length)
        sw_text_add(
            out, "Plan\tMesh\t\rSplit\t\rCollectives\t\rOutputs\t\rGradients\t\rLargest error\n");
    sw_text_add(out, "%s\t%s\t\r%.0f%%\t\r%d\t\r%d\t\r%d\t\r%.0e\n", label, mesh,
                100 * sw_program_split_share(program, out->arena), verdict.collectives,
                verdict.outputs, verdict.gradients, verdict.largest_error);
    return SW_OK;
}

static void conclude(sw_text *out, const sw_plan *plan, const sw_oracle *oracle)
{
    sw_text_add(out, "\nVerified: on every device, every output%s matches the unsplit model.\n",
                plan->job.train ? ", gradient and update" : "");
    if (oracle->invented)
        sw_text_add(out,
                    "Random values stood in for %d tensors whose values are not in the model.\n",
                    oracle->invented);
}

typedef struct {
    const sw_plan *plan;
    uint64_t seed;
} trial;

static sw_status verify_plan(sw_text *out, const void *context, sw_error *err)
{
    const trial *t = context;
    const sw_plan *plan = t->plan;
    sw_oracle oracle;
    SW_TRY(check_size(out->arena, plan, err));
    SW_TRY_AT(sw_oracle_make(&oracle, out->arena, &plan->graph, t->seed, err), err, "%s",
              plan->source.path);
    SW_TRY(check_plan(out, "the plan", &plan->program, &oracle, err));
    conclude(out, plan, &oracle);
    return SW_OK;
}

sw_status sw_plan_verify(char **out, const sw_plan *plan, const sw_options *options, sw_error *err)
{
    return sw_return_text(out, verify_plan,
                          &(trial){plan, options ? (uint64_t)options->plan.seed : 0}, err);
}

typedef struct {
    const char *model_path;
    const sw_options *options;
} order;

static sw_status verify_model(sw_text *out, const void *context, sw_error *err)
{
    const order *o = context;
    sw_plan plan = {.arena = out->arena};
    sw_request request;
    sw_findings found;
    sw_oracle oracle;
    SW_TRY(sw_plan_start(&plan, o->model_path, &o->options->plan, err));
    SW_TRY(check_size(plan.arena, &plan, err));
    SW_TRY(
        sw_plan_request(&request, plan.arena, &plan.graph, &plan.cluster, &o->options->plan, err));
    SW_TRY(sw_search_best(&found, plan.arena, &request, err));
    SW_TRY_AT(
        sw_oracle_make(&oracle, plan.arena, &plan.graph, (uint64_t)o->options->plan.seed, err), err,
        "%s", plan.source.path);
    plan.sharding = found.sharding;
    for (int i = 0; i <= RANDOM_PLANS; i++) {
        uint64_t seed = (uint64_t)o->options->plan.seed + (uint64_t)i;
        if (i)
            SW_TRY(sw_search_random(&plan.sharding, plan.arena, &request, seed, err));
        sw_plan_evaluate(&plan);
        SW_TRY(check_plan(out, i ? sw_format(plan.arena, "random, seed %" PRIu64, seed) : "best",
                          &plan.program, &oracle, err));
    }
    conclude(out, &plan, &oracle);
    return SW_OK;
}

sw_status sw_verify_file(char **out, const char *model_path, const sw_options *options,
                         sw_error *err)
{
    return sw_return_text(out, verify_model, &(order){model_path, options}, err);
}
