/* Turns the user's options into a search request, and runs the search or the recipe. */
#include "planner/choose.h"

#include <math.h>
#include <string.h>

#include "cost/lines_peak.h"
#include "frameworks/conform.h"
#include "frameworks/instance.h"
#include "plan/chunked.h"
#include "planner/best.h"
#include "planner/recipe_search.h"
#include "planner/variants.h"
#include "search/propagate.h"
#include "search/random.h"
#include "search/recursive.h"
#include "space/pins.h"

/* Steps that differ by less than this share are equal, for all that the estimate can tell. */
#define TOLERANCE 0.003

/* An axis pp gives the stages, and the others the mesh of each. */
static void take_mesh(sw_request *request, sw_arena *arena, const sw_mesh *given)
{
    sw_mesh *mesh = SW_NEW(arena, sw_mesh, 1);
    for (int i = 0; i < given->count; i++) {
        if (strcmp(given->name[i], "pp") != 0) {
            mesh->name[mesh->count] = sw_format(arena, "%s", given->name[i]);
            mesh->size[mesh->count++] = given->size[i];
            continue;
        }
        request->stages = given->size[i];
        if (given->size[i] > 1 && sw_mesh_devices(mesh) > 1)
            request->stride = sw_mesh_axis(given, i).step;
    }
    if (!mesh->count)
        *mesh = (sw_mesh){1, {"dp"}, {1}};
    request->mesh = mesh;
}

static sw_status check_offloads(const sw_graph *graph, const sw_cluster *cluster,
                                const sw_plan_options *options, sw_error *err)
{
    const sw_optimizer_spec *optimizer = sw_graph_optimizer(graph);
    if (options->method == SW_RECURSIVE || options->method == SW_PROPAGATE)
        return sw_fail(err, SW_EINPUT, "--search %s offloads nothing; leave it out",
                       sw_method_names[options->method]);
    if (!graph->loss && options->offloads != SW_HOST_PARAMETERS)
        return sw_fail(err, SW_EINPUT, "without --train, there are only parameters to offload");
    if (options->offloads & SW_HOST_OPTIMIZER && !sw_updates_on_host(optimizer))
        return sw_fail(err, SW_EINPUT,
                       "%s cannot run on the host; offload adamw, adamw-bf16 or sgd",
                       optimizer->name);
    return sw_check_host(cluster, err);
}

/* The loss is in chunks only in the plan's own PyTorch program. */
static bool may_chunk(const sw_strategy_graph *sgraph, const sw_cluster *cluster,
                      const sw_plan_options *options)
{
    return sgraph->head != SW_NONE && !options->framework &&
           sw_runs_as_lines(sgraph->graph, cluster) &&
           sw_chunk_count(sgraph->sites.at[sgraph->head].node, &(sw_layout){0}) > 1;
}

sw_status sw_plan_request(sw_request *out, sw_arena *arena, const sw_graph *graph,
                          const sw_cluster *cluster, const sw_plan_options *options, sw_error *err)
{
    sw_space *space = SW_NEW(arena, sw_space, 1);
    *out = (sw_request){.space = space,
                        .cluster = cluster,
                        .time_limit = options->time_limit,
                        .report = options->report,
                        .context = options->context,
                        .stages = 1,
                        .tolerance = TOLERANCE,
                        .top = (int)options->top};
    if (options->mesh.count)
        take_mesh(out, arena, &options->mesh);
    SW_TRY(sw_space_with_pins(space, arena, graph, cluster, &options->pins, out->mesh, err));
    space->may_widen = options->allows_bf16;
    space->may_chunk = may_chunk(space->sgraph, cluster, options);
    space->offloads = options->offloads;
    if (options->offloads)
        SW_TRY_AT(check_offloads(graph, cluster, options, err), err, "--offload");
    if (options->allows_bf16 && (options->job.dtype != SW_FP8 || options->framework ||
                                 options->has_recipe || options->method != SW_BEST))
        return sw_fail(
            err, SW_EINPUT,
            "--allow-bf16 needs --dtype fp8, and goes with none of --for, --recipe and --search");
    if (!options->framework)
        return SW_OK;
    space->constraints = &sw_framework_constraints_make(arena, options->framework)->callbacks;
    SW_TRY(sw_check_finetuning(options->framework, &options->job, options->offloads, arena, err));
    return sw_check_model(options->framework,
                          sw_model_structure_make(arena, space->sgraph, options->framework), graph,
                          err);
}

sw_status sw_run_search(sw_findings *out, sw_arena *arena, const sw_request *request,
                        const sw_plan_options *options, sw_error *err)
{
    if (request->stages > 1 && (options->method == SW_RECURSIVE || options->method == SW_PROPAGATE))
        return sw_fail(err, SW_EINPUT,
                       "--search %s makes no pipelines, so its --mesh can have no axis pp",
                       sw_method_names[options->method]);
    if (options->framework && (options->method == SW_RECURSIVE || options->method == SW_PROPAGATE))
        return sw_fail(err, SW_EINPUT, "--search %s cannot keep to a framework; leave it out",
                       sw_method_names[options->method]);
    switch (options->method) {
    case SW_RECURSIVE:
        return sw_search_recursive(out, arena, request, err);
    case SW_PROPAGATE:
        return sw_search_propagate(out, arena, request, err);
    case SW_RANDOM:
        *out = (sw_findings){.fits = true, .bound = NAN};
        SW_TRY(sw_request_check_devices(arena, request, err));
        return (options->framework ? sw_draw_for_framework : sw_search_random)(
            &out->sharding, arena, request, (uint64_t)options->seed, err);
    default:
        return sw_search_best(out, arena, request, err);
    }
}

static sw_status follow_recipe(sw_plan *plan, const sw_request *request,
                               const sw_plan_options *options, sw_error *err)
{
    sw_findings found;
    sw_request exact = *request;
    exact.tolerance = 0;
    if (options->mesh.count || options->pins.count || options->method != SW_BEST)
        return sw_fail(
            err, SW_EINPUT,
            "--recipe is a whole plan, so it goes with none of --mesh, --pin and --search");
    SW_TRY_AT(sw_search_recipe(&found, plan->arena, &exact, &options->recipe, err), err,
              "--recipe");
    sw_plan *searched = sw_copy(plan->arena, plan, 1, sizeof *plan);
    plan->origin.method = "recipe";
    plan->origin.recipe = found.baselines.at->name;
    plan->sharding = found.sharding;
    sw_plan_evaluate(plan);
    sw_request without = *request;
    if (searched->job.attention) { /* the form of attention is part of the recipe */
        searched->job.attention = SW_FUSED_ATTENTION;
        SW_TRY(sw_source_graph(&searched->graph, plan->arena, &plan->source, &searched->job, err));
        SW_TRY(
            sw_plan_request(&without, plan->arena, &searched->graph, &plan->cluster, options, err));
    }
    SW_TRY(sw_search_best(&found, plan->arena, &without, err));
    plan->origin.baselines = found.baselines;
    searched->sharding = found.sharding;
    sw_plan_evaluate(searched);
    plan->origin.searched = found.fits ? searched : NULL;
    return SW_OK;
}

/* Finds what keeping to a framework costs, by searching again without it. That search has a budget,
 * so it may miss what the restricted one found. */
static sw_status estimate_restriction(sw_plan *plan, sw_request request, sw_plan_options options,
                                      sw_error *err)
{
    sw_plan unrestricted_plan = *plan;
    sw_findings found;
    unrestricted_plan.arena = sw_arena_child(plan->arena);
    sw_space space = *request.space;
    if (plan->graph.stack
            .value[SW_STACK_WEIGHTS]) { /* which only that framework's plans can have */
        sw_request plain;
        unrestricted_plan.graph.stack = (sw_stack){0};
        SW_TRY(sw_plan_request(&plain, unrestricted_plan.arena, &unrestricted_plan.graph,
                               &plan->cluster, &options, err));
        space = *plain.space;
    }
    space.constraints = &sw_unconstrained;
    request.space = &space;
    request.top = 0;
    options.framework = NULL;
    request.cluster = &unrestricted_plan.cluster;
    SW_TRY(sw_plan_options_cluster(&unrestricted_plan.cluster, unrestricted_plan.arena, &options,
                                   err));
    sw_choose_kernels(&unrestricted_plan.cluster, unrestricted_plan.arena,
                      &unrestricted_plan.graph);
    SW_TRY(sw_search_best(&found, unrestricted_plan.arena, &request, err));
    unrestricted_plan.sharding = found.sharding;
    sw_plan_evaluate(&unrestricted_plan);
    plan->origin.unrestricted =
        fmin(found.fits ? unrestricted_plan.estimate.seconds : INFINITY, plan->estimate.seconds);
    sw_arena_free(unrestricted_plan.arena);
    return SW_OK;
}

static sw_status choose(bool *is_refused, sw_plan *plan, const sw_plan_options *options,
                        sw_error *err)
{
    sw_request request;
    sw_findings found;
    *is_refused = false;
    SW_TRY(sw_plan_request(&request, plan->arena, &plan->graph, &plan->cluster, options, err));
    if (options->top && (options->has_recipe || options->mesh.count || options->method != SW_BEST))
        return sw_fail(
            err, SW_EINPUT,
            "--top compares meshes, so it goes with none of --mesh, --recipe and --search");
    plan->origin.framework = options->framework;
    request.time_limit /= options->framework ? 2 : 1; /* there are two searches */
    if (options->has_recipe)
        return follow_recipe(plan, &request, options, err);
    SW_TRY(sw_run_search(&found, plan->arena, &request, options, err));
    plan->origin.method = sw_method_names[options->method];
    plan->sharding = found.sharding;
    plan->origin.bound = found.bound * (1 - SW_BOUND_ALLOWANCE);
    plan->origin.top = found.top;
    plan->origin.baselines = found.baselines;
    sw_plan_evaluate(plan);
    if (found.fits && options->framework && options->method == SW_BEST &&
        !plan->origin.is_cut_short)
        return estimate_restriction(plan, request, *options, err);
    *is_refused = !found.fits;
    return SW_OK;
}

typedef struct {
    sw_plan *plan;
    const sw_plan_options *options;
} watched_search;

static bool report_and_note_stop(void *context, const sw_progress *progress)
{
    const watched_search *w = context;
    w->plan->origin.is_cut_short =
        w->plan->origin.is_cut_short || !w->options->report(w->options->context, progress);
    return !w->plan->origin.is_cut_short;
}

sw_status sw_plan_choose(bool *is_refused, sw_plan *plan, const sw_plan_options *options,
                         sw_error *err)
{
    sw_plan_options watched = *options;
    watched.report = options->report ? report_and_note_stop : NULL;
    watched.context = &(watched_search){plan, options};
    return choose(is_refused, plan, &watched, err);
}
