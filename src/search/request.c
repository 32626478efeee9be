#include "search/request.h"

#include <math.h>

#include "cost/lines_peak.h"
#include "cost/memory.h"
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
                arena, &(sw_sharding){.mesh = *mesh, .pipeline.stages = request->stages}),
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
        sw_stage_network(&request->cluster->network, SW_MAX(request->stages, 1));
    *out = sw_list_meshes(arena, &stage, request->mesh);
    if (!out->count)
        return sw_fail(err, SW_EINPUT,
                       "--mesh: the search takes at most %d axes of more than one device",
                       SW_SEARCHED_AXES);
    while (request->most_axes &&
           out->at[out->count - 1].count > SW_MAX(request->most_axes, out->at->count))
        out->count--;
    return SW_OK;
}

double sw_sharding_peak(sw_arena *scratch, const sw_sharding *sharding, const sw_cluster *cluster)
{
    sw_program program = sw_program_make(scratch, sharding, &cluster->network);
    if (sw_runs_as_lines(&program, cluster))
        return sw_lines_bytes(scratch, &program);
    sw_fused fused = sw_fuse(scratch, &program, sw_cluster_fusion(cluster));
    return sw_stack_peak(scratch, &fused, cluster).bytes;
}
