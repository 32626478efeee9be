/* The reshard command: a route between two layouts, as a table. */
#include "api/entry.h"
#include "api/options.h"
#include "base/units.h"
#include "layout/notation.h"
#include "layout/resharding.h"
#include "layout/shard.h"

typedef struct {
    const char *shape, *from, *to_shape, *to;
    const sw_options *options;
} question;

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

static void write_state(sw_text *out, const sw_tensor_spec *spec, const sw_layout *layout,
                        const sw_mesh *mesh)
{
    sw_text_add(out, "%s\t\r%s", sw_layout_text(out->arena, layout, spec->shape, mesh),
                sw_show_bytes(out->arena, sw_tensor_spec_bytes(spec, layout)));
}

/* Moves *layout to the route's end, and returns the bytes sent. */
static double write_resharding(sw_text *out, const sw_resharding *resharding,
                               const sw_tensor_spec *spec, sw_layout *layout, const sw_mesh *mesh)
{
    double total = 0;
    for (const sw_reshard_step *step = resharding->step;
         step < resharding->step + resharding->count; step++) {
        double bytes = sw_reshard_step_bytes(step, spec, layout);
        *layout = step->to;
        sw_text_add(out, "%s\t%s\t", sw_reshard_step_names[step->kind],
                    step->group.count ? sw_group_text(out->arena, &step->group, mesh) : "");
        write_state(out, spec, layout, mesh);
        sw_text_add(out, "\t\r%s\t\r%s\n", sw_show_bytes(out->arena, bytes),
                    sw_show_seconds(out->arena, step->seconds));
        total += bytes;
    }
    return total;
}

static sw_status find_cluster(sw_cluster *out, sw_arena *arena, sw_options options, sw_error *err)
{
    int devices = sw_mesh_devices(&options.mesh);
    if (!options.mesh.count)
        return sw_fail(err, SW_EINPUT, "give a mesh, such as --mesh dp=2,tp=4");
    options.cluster = options.cluster ? options.cluster : sw_format(arena, "h100:%d", devices);
    SW_TRY(sw_options_cluster(out, arena, &options, err));
    if (sw_network_devices(&out->network) != devices)
        return sw_fail(err, SW_EINPUT, "--mesh has %d devices, but the cluster has %d", devices,
                       sw_network_devices(&out->network));
    return SW_OK;
}

static sw_status write_reshard(sw_text *out, const void *context, sw_error *err)
{
    const question *q = context;
    const sw_mesh *mesh = &q->options->mesh;
    sw_arena *arena = out->arena;
    sw_cluster cluster;
    sw_shape shape, to_shape;
    sw_layout layout, goal;
    SW_TRY(find_cluster(&cluster, arena, *q->options, err));
    SW_TRY(parse_shape(&shape, arena, q->shape, err));
    SW_TRY(parse_shape(&to_shape, arena, q->to_shape ? q->to_shape : q->shape, err));
    if (sw_shape_elements(&shape) != sw_shape_elements(&to_shape))
        return sw_fail(err, SW_EINPUT, "%s cannot be reshaped to %s", sw_shape_text(arena, &shape),
                       sw_shape_text(arena, &to_shape));
    SW_TRY(sw_layout_parse(&layout, arena, q->from, &shape, mesh, err));
    SW_TRY(sw_layout_parse(&goal, arena, q->to, &to_shape, mesh, err));
    sw_dtype dtype = q->options->job.dtype ? sw_job_tensor_dtype(&q->options->job) : SW_F32;
    sw_tensor_spec spec = {&cluster.network, &shape, sw_dtype_bytes(dtype)};
    sw_resharding before, after = {0};
    if (q->to_shape)
        sw_resharding_across_reshape(&before, &after, &spec, &layout, &to_shape, &goal);
    else
        sw_resharding_find(&before, &spec, &layout, &goal);
    sw_text_add(out, "%s %s on %s\n\nStep\tOver\tLayout\t\rShard\t\rSent\t\rTime\nstart\t\t",
                sw_shape_text(arena, &shape), sw_dtype_name(dtype),
                sw_cluster_text(arena, &cluster));
    write_state(out, &spec, &layout, mesh);
    sw_text_add(out, "\n");
    double bytes = write_resharding(out, &before, &spec, &layout, mesh);
    if (q->to_shape) {
        sw_layout_reshape(&layout, &layout, &shape, &to_shape);
        spec.shape = &to_shape;
        sw_text_add(out, "reshape to %s\t\t", sw_shape_text(arena, &to_shape));
        write_state(out, &spec, &layout, mesh);
        sw_text_add(out, "\n");
        bytes += write_resharding(out, &after, &spec, &layout, mesh);
    }
    sw_text_add(out, "total\t\t\t\t\r%s\t\r%s\n", sw_show_bytes(arena, bytes),
                sw_show_seconds(arena, before.seconds + after.seconds));
    return SW_OK;
}

sw_status sw_reshard(char **out, const char *shape, const char *from, const char *to_shape,
                     const char *to, const sw_options *options, sw_error *err)
{
    return sw_return_text(out, write_reshard, &(question){shape, from, to_shape, to, options}, err);
}
