/* sw_reshard: the collectives that take a tensor from one layout to another, as a table. */
#include "api/entry.h"
#include "api/options.h"
#include "base/units.h"
#include "layout/notation.h"
#include "report/resharding.h"

typedef struct {
    const char *shape, *from, *to_shape, *to;
    const sw_options *options;
} reshard_args;

static sw_status parse_shape(sw_shape *out, sw_arena *arena, const char *text, sw_error *err)
{
    sw_strings sizes = sw_split(arena, text, ',');
    *out = (sw_shape){0};
    for (int i = 0; i < sizes.count; i++) {
        int64_t size;
        SW_TRY_AT(sw_parse_integer(&size, sizes.at[i], 1, SW_MAX_ELEMENTS, err), err, "shape '%s'",
                  text);
        if (!sw_shape_append(out, size) || !sw_shape_valid(out))
            return sw_fail(err, SW_EINPUT, "shape '%s' is too large", text);
    }
    return SW_OK;
}

static sw_status find_cluster(sw_cluster *out, sw_arena *arena, sw_plan_options options,
                              sw_error *err)
{
    int devices = sw_mesh_devices(&options.mesh);
    if (!options.mesh.count)
        return sw_fail(err, SW_EINPUT, "give a mesh, such as --mesh dp=2,tp=4");
    options.cluster = options.cluster ? options.cluster : sw_format(arena, "h100:%d", devices);
    SW_TRY(sw_plan_options_cluster(out, arena, &options, err));
    if (sw_network_devices(&out->network) != devices)
        return sw_fail(err, SW_EINPUT, "--mesh has %d devices, but the cluster has %d", devices,
                       sw_network_devices(&out->network));
    return SW_OK;
}

static sw_status write_reshard(sw_text *out, const void *context, sw_error *err)
{
    const reshard_args *args = context;
    const sw_mesh *mesh = &args->options->plan.mesh;
    sw_arena *arena = out->arena;
    sw_cluster cluster;
    sw_shape shape, to_shape;
    sw_layout layout, goal;
    SW_TRY(find_cluster(&cluster, arena, args->options->plan, err));
    SW_TRY(parse_shape(&shape, arena, args->shape, err));
    SW_TRY(parse_shape(&to_shape, arena, args->to_shape ? args->to_shape : args->shape, err));
    if (sw_shape_elements(&shape) != sw_shape_elements(&to_shape))
        return sw_fail(err, SW_EINPUT, "%s cannot be reshaped to %s", sw_shape_text(arena, &shape),
                       sw_shape_text(arena, &to_shape));
    SW_TRY(sw_layout_parse(&layout, arena, args->from, &shape, mesh, err));
    SW_TRY(sw_layout_parse(&goal, arena, args->to, &to_shape, mesh, err));
    sw_dtype dtype =
        args->options->plan.job.dtype ? sw_job_tensor_dtype(&args->options->plan.job) : SW_F32;
    sw_write_resharding(out,
                        &(sw_resharding_case){&cluster, mesh, dtype, &shape,
                                              args->to_shape ? &to_shape : NULL, &layout, &goal});
    return SW_OK;
}

sw_status sw_reshard(char **out, const char *shape, const char *from, const char *to_shape,
                     const char *to, const sw_options *options, sw_error *err)
{
    return sw_return_text(out, write_reshard, &(reshard_args){shape, from, to_shape, to, options},
                          err);
}
