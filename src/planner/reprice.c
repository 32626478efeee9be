/* Carries a saved plan over to other sizes or device counts, for the `price` command. */
#include "planner/reprice.h"

#include <inttypes.h>
#include <string.h>

#include "cost/anticipate.h"
#include "passes/microbatch.h"
#include "plan/resize.h"

static sw_status bind_anew(sw_job *job, sw_arena *arena, const sw_bindings *given, sw_error *err)
{
    for (const sw_binding *at = given->at; at < given->at + given->count; at++) {
        int own = 0;
        while (own < job->dims.count && strcmp(job->dims.at[own].name, at->name) != 0)
            own++;
        if (own == job->dims.count)
            return sw_fail(err, SW_EINPUT, "--dim %s: the plan's sizes are %s", at->name,
                           own ? sw_bindings_text(arena, &job->dims, "") : "fixed by its model");
        job->dims.at[own].size = at->size;
    }
    return SW_OK;
}

static sw_status grow_first_axis(sw_resizing *resizing, const sw_plan *saved, const sw_plan *plan,
                                 sw_error *err)
{
    const sw_mesh *mesh = resizing->mesh = &saved->sharding.mesh;
    const int before = sw_sharding_devices(&saved->sharding), others = before / mesh->size[0],
              now = sw_network_devices(&plan->cluster.network);
    resizing->first_axis = now / others;
    if (now == before || (mesh->size[0] > 1 && now % others == 0))
        return SW_OK;
    return sw_fail(err, SW_EINPUT,
                   "the plan has %d devices, but the cluster has %d. The mesh's first axis, %s, "
                   "would take the change, but %s; plan again",
                   before, now, mesh->name[0],
                   mesh->size[0] == 1
                       ? "it splits nothing"
                       : sw_format(plan->arena, "that needs a multiple of %d devices", others));
}

/* The new count of micro-batches: each device keeps its share of one, where the new batch allows
 * that. */
static int count_microbatches(const sw_plan *saved, const sw_plan *plan,
                              const sw_resizing *resizing)
{
    const int count = sw_graph_microbatches(saved->sharding.sgraph->graph);
    const int64_t before = sw_graph_batch(&saved->graph), now = sw_graph_batch(&plan->graph);
    const int64_t size = before / count / resizing->mesh->size[0] * resizing->first_axis;
    bool keeps_share = count > 1 && before / count % resizing->mesh->size[0] == 0 &&
                       now % size == 0 && now / size <= SW_MAX_DEVICES;
    return keeps_share ? (int)(now / size) : count;
}

/* Lists the old and new sizes. The batch comes first, and is that of one micro-batch. */
static void list_sizes(sw_resizing *resizing, const sw_plan *saved, const sw_plan *plan,
                       int microbatches)
{
    const char *batch = sw_source_size_name(&plan->source, 0);
    const int before = sw_graph_microbatches(saved->sharding.sgraph->graph);
    for (int is_batch = 1; is_batch >= 0; is_batch--)
        for (int i = 0; i < plan->job.dims.count && resizing->count < SW_MAX_RESIZED; i++)
            if ((batch && !strcmp(plan->job.dims.at[i].name, batch)) == is_batch) {
                resizing->from[resizing->count] =
                    SW_MAX(saved->job.dims.at[i].size / (is_batch ? before : 1), 1);
                resizing->to[resizing->count++] =
                    SW_MAX(plan->job.dims.at[i].size / (is_batch ? microbatches : 1), 1);
            }
}

sw_status sw_plan_resize(sw_plan *plan, const sw_plan *saved, const sw_plan_options *options,
                         sw_error *err)
{
    sw_arena *arena = plan->arena;
    sw_resizing resizing = {0};
    const sw_graph *graph;
    plan->job = sw_job_copy(arena, &saved->job);
    SW_TRY(bind_anew(&plan->job, arena, &options->job.dims, err));
    plan->cluster = sw_cluster_copy(arena, &saved->cluster);
    if (options->cluster)
        SW_TRY(sw_plan_options_cluster(&plan->cluster, arena, options, err));
    SW_TRY(grow_first_axis(&resizing, saved, plan, err));
    SW_TRY(sw_plan_open_model(plan, saved->source.path, err));
    const int microbatches = count_microbatches(saved, plan, &resizing);
    SW_TRY(sw_pipeline_check_step(&saved->sharding.pipeline, microbatches, plan->job.train, err));
    SW_TRY(sw_graph_microbatch(&graph, arena, &plan->graph, microbatches, err));
    list_sizes(&resizing, saved, plan, microbatches);
    SW_TRY(sw_sharding_resize(&plan->sharding, arena, &saved->sharding, graph, &resizing, err));
    if (sw_sharding_offloads(&plan->sharding))
        SW_TRY(sw_check_host(&plan->cluster, err));
    for (int i = 0; i < plan->sharding.mesh.count; i++)
        plan->sharding.mesh.name[i] = sw_format(arena, "%s", plan->sharding.mesh.name[i]);
    plan->origin.method = "file";
    plan->sharding.sgraph = sw_anticipate_fusion(arena, plan->sharding.sgraph, &plan->cluster);
    sw_plan_evaluate(plan);
    return SW_OK;
}
