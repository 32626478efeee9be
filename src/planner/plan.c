#include "planner/plan.h"

#include <math.h>
#include <string.h>

#include "api/entry.h"
#include "base/file.h"
#include "frameworks/conform.h"
#include "passes/prepare.h"
#include "planner/recipe_search.h"
#include "planner/within.h"
#include "search/propagate.h"
#include "search/recursive.h"
#include "space/pins.h"

typedef struct {
    sw_plan *plan;
    sw_plan_filler *fill;
    const void *context;
} creation;

static sw_status create(sw_arena *arena, void *context, sw_error *err)
{
    creation *c = context;
    c->plan = SW_NEW(arena, sw_plan, 1);
    c->plan->arena = arena;
    c->plan->bound = NAN;
    return c->fill(c->plan, c->context, err);
}

sw_status sw_return_plan(sw_plan **out, sw_plan_filler *fill, const void *context, sw_error *err)
{
    creation c = {NULL, fill, context};
    sw_status status = sw_enter_keeping(create, &c, err);
    *out = status == SW_OK ? c.plan : NULL;
    return status;
}

void sw_plan_free(sw_plan *plan)
{
    if (plan)
        sw_arena_free(plan->arena);
}

sw_status sw_plan_make_graph(sw_graph *out, sw_arena *arena, const sw_plan *plan, const sw_job *job,
                             sw_error *err)
{
    *out = (sw_graph){.arena = arena};
    SW_TRY(sw_onnx_import(out, plan->model, &job->dims, err));
    SW_TRY_AT(sw_graph_prepare(out, job, err), err, "%s", plan->model_path);
    return SW_OK;
}

sw_status sw_plan_open_model(sw_plan *plan, const char *path, sw_error *err)
{
    plan->model_path = sw_format(plan->arena, "%s", path);
    SW_TRY(sw_onnx_read(&plan->model, plan->arena, plan->model_path, err));
    return sw_plan_make_graph(&plan->graph, plan->arena, plan, &plan->job, err);
}

sw_status sw_plan_start(sw_plan *plan, const char *model_path, const sw_options *options,
                        sw_error *err)
{
    SW_TRY(sw_job_check(&options->job, err));
    plan->job = sw_job_copy(plan->arena, &options->job);
    SW_TRY(sw_options_cluster(&plan->cluster, plan->arena, options, err));
    plan->cluster_path = sw_format(plan->arena, "%s", options->cluster);
    return sw_plan_open_model(plan, model_path, err);
}

sw_status sw_plan_check_output(const sw_plan *plan, const char *path, sw_error *err)
{
    const bool is_model = sw_file_same(path, plan->model_path);
    if (is_model || (plan->cluster_path && sw_file_same(path, plan->cluster_path)))
        return sw_fail(err, SW_EINPUT, "%s is the %s; write to another file", path,
                       is_model ? "model" : "cluster");
    return SW_OK;
}

/* An axis pp gives the stages, and the others the mesh of each. */
static sw_status take_mesh(sw_request *request, sw_arena *arena, const sw_mesh *given,
                           sw_error *err)
{
    sw_mesh *mesh = SW_NEW(arena, sw_mesh, 1);
    for (int i = 0; i < given->count; i++) {
        if (strcmp(given->name[i], "pp") != 0) {
            mesh->name[mesh->count] = sw_format(arena, "%s", given->name[i]);
            mesh->size[mesh->count++] = given->size[i];
        } else if (i) {
            return sw_fail(err, SW_EINPUT, "--mesh: pp gives the stages, so it must come first");
        } else {
            request->stages = given->size[i];
        }
    }
    if (!mesh->count)
        *mesh = (sw_mesh){1, {"dp"}, {1}};
    request->mesh = mesh;
    return SW_OK;
}

sw_status sw_plan_request(sw_request *out, sw_arena *arena, const sw_graph *graph,
                          const sw_cluster *cluster, const sw_options *options, sw_error *err)
{
    sw_space *space = SW_NEW(arena, sw_space, 1);
    *out = (sw_request){.space = space,
                        .cluster = cluster,
                        .time_limit = options->time_limit,
                        .report = options->report,
                        .context = options->context,
                        .stages = 1,
                        .framework = options->framework};
    if (options->mesh.count)
        SW_TRY(take_mesh(out, arena, &options->mesh, err));
    SW_TRY(sw_space_with_pins(space, arena, graph, &options->pins, out->mesh, err));
    return options->framework
               ? sw_check_model(options->framework,
                                sw_model_structure_make(arena, space->sgraph, options->framework),
                                graph, err)
               : SW_OK;
}

sw_status sw_run_search(sw_findings *out, sw_arena *arena, const sw_request *request,
                        const sw_options *options, sw_error *err)
{
    if (request->stages > 1 && (options->method == SW_RECURSIVE || options->method == SW_PROPAGATE))
        return sw_fail(err, SW_EINPUT,
                       "--search %s makes no pipelines, so its --mesh can have no axis pp",
                       sw_method_names[options->method]);
    if (request->framework && (options->method == SW_RECURSIVE || options->method == SW_PROPAGATE))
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
        return (request->framework ? sw_draw_within : sw_search_random)(
            &out->sharding, arena, request, (uint64_t)options->seed, err);
    default:
        return sw_search_best(out, arena, request, err);
    }
}

void sw_plan_evaluate(sw_plan *plan)
{
    plan->program = sw_program_make(plan->arena, &plan->sharding, &plan->cluster.network);
    plan->estimate = sw_program_estimate(plan->arena, &plan->program, &plan->cluster);
}

typedef struct {
    const char *model_path;
    const sw_options *options;
} order;

static sw_status follow_recipe(sw_plan *plan, const sw_request *request, const sw_options *options,
                               sw_error *err)
{
    sw_findings found;
    if (options->mesh.count || options->pins.count || options->method != SW_BEST)
        return sw_fail(
            err, SW_EINPUT,
            "--recipe is a whole plan, so it goes with none of --mesh, --pin and --search");
    SW_TRY_AT(sw_search_recipe(&found, plan->arena, request, &options->recipe, err), err,
              "--recipe");
    sw_plan *searched = sw_copy(plan->arena, plan, 1, sizeof *plan);
    plan->method = "recipe";
    plan->recipe = found.baselines.at->name;
    plan->sharding = found.sharding;
    sw_plan_evaluate(plan);
    sw_request without = *request;
    if (searched->job.attention) { /* that too is the recipe's */
        searched->job.attention = SW_FUSED_ATTENTION;
        SW_TRY(sw_plan_make_graph(&searched->graph, plan->arena, plan, &searched->job, err));
        SW_TRY(
            sw_plan_request(&without, plan->arena, &searched->graph, &plan->cluster, options, err));
    }
    SW_TRY(sw_search_best(&found, plan->arena, &without, err));
    plan->baselines = found.baselines;
    searched->sharding = found.sharding;
    sw_plan_evaluate(searched);
    plan->searched = found.fits ? searched : NULL;
    return SW_OK;
}

/* A search on a budget may miss what the narrower one found. */
static sw_status price_restriction(sw_plan *plan, sw_request request, sw_options options,
                                   sw_error *err)
{
    sw_plan free_plan = *plan;
    sw_findings found;
    free_plan.arena = sw_arena_child(plan->arena);
    request.framework = options.framework = NULL;
    request.cluster = &free_plan.cluster;
    SW_TRY(sw_options_cluster(&free_plan.cluster, free_plan.arena, &options, err));
    SW_TRY(sw_search_best(&found, free_plan.arena, &request, err));
    free_plan.sharding = found.sharding;
    sw_plan_evaluate(&free_plan);
    plan->unrestricted =
        fmin(found.fits ? free_plan.estimate.seconds : INFINITY, plan->estimate.seconds);
    sw_arena_free(free_plan.arena);
    return SW_OK;
}

static sw_status search(sw_plan *plan, const void *context, sw_error *err)
{
    const sw_options *options = ((const order *)context)->options;
    sw_request request;
    sw_findings found;
    SW_TRY(sw_plan_start(plan, ((const order *)context)->model_path, options, err));
    SW_TRY(sw_plan_request(&request, plan->arena, &plan->graph, &plan->cluster, options, err));
    plan->framework = options->framework;
    request.time_limit /= options->framework ? 2 : 1; /* there are two searches */
    if (options->has_recipe)
        return follow_recipe(plan, &request, options, err);
    SW_TRY(sw_run_search(&found, plan->arena, &request, options, err));
    plan->method = sw_method_names[options->method];
    plan->sharding = found.sharding;
    plan->bound = found.bound;
    plan->baselines = found.baselines;
    sw_plan_evaluate(plan);
    if (found.fits && options->framework && options->method == SW_BEST)
        return price_restriction(plan, request, *options, err);
    return found.fits ? SW_OK : sw_plan_refuse(plan, options, err);
}

sw_status sw_plan_search(sw_plan **out, const char *model_path, const sw_options *options,
                         sw_error *err)
{
    return sw_return_plan(out, search, &(order){model_path, options}, err);
}
