#include "report/resharding.h"

#include "base/units.h"
#include "layout/notation.h"
#include "layout/resharding.h"

static void write_state(sw_text *out, const sw_tensor_spec *spec, const sw_layout *layout,
                        const sw_mesh *mesh)
{
    sw_text_add(out, "%s\t\r%s", sw_layout_text(out->arena, layout, spec->shape, mesh),
                sw_show_bytes(out->arena, sw_tensor_spec_bytes(spec, layout)));
}

/* Moves *layout to the resharding's end, and returns the bytes sent. */
static double write_steps(sw_text *out, const sw_resharding *resharding, const sw_tensor_spec *spec,
                          sw_layout *layout, const sw_mesh *mesh)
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

void sw_write_resharding(sw_text *out, const sw_resharding_case *c)
{
    sw_arena *arena = out->arena;
    const sw_mesh *mesh = c->mesh;
    sw_layout layout = *c->from;
    sw_tensor_spec spec = {&c->cluster->network, c->shape, sw_dtype_bytes(c->dtype)};
    sw_resharding before, after = {0};
    if (c->to_shape)
        sw_resharding_across_reshape(&before, &after, &spec, &layout, c->to_shape, c->to);
    else
        sw_resharding_find(&before, &spec, &layout, c->to);
    sw_text_add(out, "%s %s on %s\n\nStep\tOver\tLayout\t\rShard\t\rSent\t\rTime\nstart\t\t",
                sw_shape_text(arena, c->shape), sw_dtype_name(c->dtype),
                sw_cluster_text(arena, c->cluster));
    write_state(out, &spec, &layout, mesh);
    sw_text_add(out, "\n");
    double bytes = write_steps(out, &before, &spec, &layout, mesh);
    if (c->to_shape) {
        sw_layout_reshape(&layout, &layout, c->shape, c->to_shape);
        spec.shape = c->to_shape;
        sw_text_add(out, "reshape to %s\t\t", sw_shape_text(arena, c->to_shape));
        write_state(out, &spec, &layout, mesh);
        sw_text_add(out, "\n");
        bytes += write_steps(out, &after, &spec, &layout, mesh);
    }
    sw_text_add(out, "total\t\t\t\t\r%s\t\r%s\n", sw_show_bytes(arena, bytes),
                sw_show_seconds(arena, before.seconds + after.seconds));
}
