#include "export/pytorch/kernels.h"

#include <inttypes.h>
#include <string.h>

#include "export/python/source.h"

static const char *source_of(sw_declarations *d, const sw_triton_kernel *kernel)
{
    static const char *const forms[] = {"map", "rows", "sums"};
    return sw_declare(&d->file, sw_format(d->arena, "triton_%s", kernel->name),
                      sw_format(d->arena, "Source(\n    '''\n%s''',\n    \"%s\", sums=%d%s%s,\n)",
                                kernel->source, forms[kernel->form], kernel->sums,
                                kernel->is_across ? ", is_across=True" : "",
                                kernel->checks ? ", checks=True" : ""));
}

static const char *call_of(sw_arena *arena, const sw_triton_kernel *kernel)
{
    sw_strings elements = {0};
    for (int i = 0; i < kernel->results.count; i++)
        SW_PUSH(arena, elements, sw_format(arena, "%" PRId64, kernel->results.at[i].elements));
    return sw_format(arena, "Call(%" PRId64 ", %" PRId64 ", %s, %s)", kernel->rows, kernel->columns,
                     sw_python_tuple(arena, &elements), sw_python_tuple(arena, &kernel->numbers));
}

/* The types of the results, and how each is scattered. */
static const char *results_of(sw_declarations *d, const sw_instruction *at,
                              const sw_triton_kernel *kernel)
{
    sw_strings dtypes = {0}, scatters = {0};
    for (int i = 0; i < kernel->results.count; i++) {
        const sw_triton_result *own = &kernel->results.at[i];
        const sw_value *value = sw_use_value(d->program, at, kernel->reads.count + i);
        SW_PUSH(d->arena, dtypes,
                value->part == SW_SUMMARY ? sw_dtype_expression(d->arena, own->tensor->dtype)
                                          : sw_running_dtype(d, value->node));
        if (own->scatter)
            SW_PUSH(d->arena, scatters,
                    sw_format(d->arena, "%d: \"%s\"", i, sw_combiners[own->scatter].name));
    }
    const char *text = sw_python_tuple(d->arena, &dtypes);
    return scatters.count
               ? sw_format(d->arena, "%s, scatters={%s}", text, sw_join(d->arena, &scatters, ", "))
               : text;
}

/* Equal layers are written for all their devices only once. */
static const char *calls_of(sw_declarations *d, const sw_fusion_group *group, const sw_group *axes,
                            const char *first)
{
    sw_text key = {.arena = d->arena};
    sw_strings calls = {0};
    bool is_new;
    sw_text_add(&key, "%s", first);
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++) {
        const sw_frame *frame = m->primitive->frame;
        sw_text_add(&key, " %s", sw_declare_layout(d, frame->split, &frame->factors));
    }
    const int number = sw_map_add(&d->uneven_kernels, key.at, key.length, &is_new);
    for (int i = 0; is_new && i < sw_group_size(axes); i++) {
        const sw_triton_kernel own =
            sw_triton_kernel_of(d->arena, group, d->gpu->numbers, sw_group_member(axes, 0, i));
        SW_PUSH(d->arena, calls, call_of(d->arena, &own));
    }
    if (is_new)
        SW_PUSH(d->arena, d->uneven_calls,
                sw_declare(&d->file, "calls", sw_python_tuple(d->arena, &calls)));
    return sw_format(d->arena, "own_call(rank, %s, %s)", sw_declare_axes(d, axes),
                     d->uneven_calls.at[number]);
}

const char *sw_declare_fused(sw_declarations *d, const sw_instruction *at)
{
    sw_arena *scratch = sw_arena_child(d->arena);
    const sw_triton_kernel kernel = sw_triton_kernel_of(scratch, at->kernel, d->gpu->numbers, 0);
    const sw_group axes = sw_triton_varying_axes(at->kernel);
    const char *source = source_of(d, &kernel), *call = call_of(scratch, &kernel);
    if (axes.count)
        call = calls_of(d, at->kernel, &axes, sw_format(scratch, "%s %s", source, call));
    const char *name = sw_declare(
        &d->stage, kernel.name,
        sw_format(scratch, "Fused(rank, %s, %s, %s)", source, call, results_of(d, at, &kernel)));
    sw_arena_free(scratch);
    return name;
}
