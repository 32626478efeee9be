#include "search/request.h"

#include <math.h>

#include "cost/lines_peak.h"
#include "cost/memory.h"
#include "fuse/group.h"
#include "fuse/peak.h"

sw_status sw_request_check_devices(sw_arena *arena, const sw_request *request, sw_error *err)
{
    const sw_mesh *mesh = request->mesh;
    int devices = sw_network_devices(&request->cluster->network);
    int64_t given = mesh ? (int64_t)sw_mesh_devices(mesh) * sw_request_stages(request) : devices;
    if (given != devices)
        return sw_fail(
            err, SW_EINPUT, "--mesh %s has %d devices, but the cluster has %d",
            sw_sharding_mesh_text(
                arena, &(sw_sharding){.mesh = *mesh,
                                      .pipeline = {request->stages, .stride = request->stride}}),
            (int)given, devices);
    return SW_OK;
}

sw_status sw_fail_to_stage(const sw_request *request, sw_error *err)
{
    return sw_fail(err, SW_EINPUT, "the model has too few operators for %d stages",
                   request->stages);
}

sw_status sw_request_meshes(sw_axes_list *out, sw_arena *arena, const sw_request *request,
                            sw_error *err)
{
    SW_TRY(sw_request_check_devices(arena, request, err));
    const sw_network stage =
        sw_stage_network(&request->cluster->network, &(sw_pipeline){request->stages});
    *out = sw_list_meshes(arena, &stage, request->mesh);
    if (request->mesh) { /* the coarser meshes, and then the given one and its finer ones */
        const sw_axes_list own = *out;
        *out = sw_list_coarser_meshes(arena, request->mesh, SW_SEARCHED_AXES);
        for (int i = 1; i < own.count; i++)
            SW_PUSH(arena, *out, own.at[i]);
    }
    while (request->most_axes &&
           out->at[out->count - 1].count > SW_MAX(request->most_axes, out->at->count))
        out->count--;
    return SW_OK;
}

double sw_sharding_peak(sw_arena *scratch, const sw_sharding *sharding, const sw_cluster *cluster)
{
    sw_program program = sw_program_make(scratch, sharding, &cluster->network);
    if (sw_runs_as_lines(sharding->sgraph->graph, cluster))
        return *sw_lines_bytes(scratch, &program);
    sw_fused fused = sw_fuse(scratch, &program, sw_cluster_fusion(cluster));
    return sw_stack_peaks(scratch, &fused, cluster)->bytes;
}

static bool recomputes(const sw_task *task)
{
    const sw_instruction *at = task->kernel ? task->kernel->instruction : NULL;
    return at && at->opcode == SW_COMPUTE && at->phase <= SW_FORWARD &&
           task->pass != SW_FORWARD_PASS && sw_pass_is_per_microbatch(task->pass);
}

/* Recomputation is that of the mean stage. */
sw_baseline_result sw_estimate_result(const sw_estimate *estimate)
{
    const sw_sharding *sharding = estimate->fused.program->sharding;
    sw_baseline_result result = {.seconds = estimate->seconds,
                                 .peak = estimate->peak.bytes,
                                 .limit = estimate->memory_limit,
                                 .overfills_host = estimate->host.bytes > estimate->host.limit};
    for (int task = 0; task < estimate->fused.tasks.count; task++)
        if (recomputes(&estimate->fused.tasks.at[task]))
            result.parts[SW_IN_RECOMPUTATION] += estimate->task_seconds[task] *
                                                 sw_graph_microbatches(sharding->sgraph->graph) /
                                                 sw_pipeline_stages(&sharding->pipeline);
    result.parts[SW_IN_KERNELS] = -result.parts[SW_IN_RECOMPUTATION];
    for (int pass = 0; pass < SW_PASSES; pass++) {
        result.parts[SW_IN_KERNELS] += estimate->computing[pass];
        result.parts[SW_IN_COLLECTIVES] += estimate->communicating[pass];
    }
    result.parts[SW_IN_WAITING] = estimate->idle;
    return result;
}
