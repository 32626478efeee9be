#include "cpu/runtime/collect.h"

#include "cpu/runtime/elements.h"
#include "cpu/runtime/selection.h"

/* Only the first replica of a shard sends it. */
static bool is_first_replica(const sw_layout *layout, int device)
{
    SW_EACH_CUT (cut, layout)
        device -= sw_axis_coordinate(cut->axis, device) * cut->axis.step;
    return !device;
}

void sw_place_shard(void *whole, sw_arena *scratch, const void *shard, sw_dtype dtype,
                    const sw_layout *layout, const sw_shape *shape, int device)
{
    int width = sw_dtype_bytes(dtype);
    sw_combiner combiner = sw_layout_combiner(layout);
    sw_shard all = sw_shard_of(scratch, &(sw_layout){0}, shape, 0);
    sw_shard own = sw_shard_of(scratch, layout, shape, device);
    sw_selection selection = sw_select(scratch, &all, &own);
    sw_cursor cursor = sw_cursor_at(whole, width, &selection);
    for (int64_t done = 0; done < selection.count;) {
        sw_run run = sw_cursor_take(&cursor, INT64_MAX);
        char *to = (char *)whole + run.start * width;
        const char *from = (const char *)shard + done * width;
        if (combiner)
            sw_elements_merge(to, from, dtype, run.length, combiner);
        else
            sw_elements_convert(to, dtype, from, dtype, run.length);
        done += run.length;
    }
}

sw_status sw_collect(void **out, sw_arena *arena, sw_world *world, int first, void *shard,
                     sw_dtype dtype, const sw_layout *layout, const sw_shape *shape, sw_error *err)
{
    int width = sw_dtype_bytes(dtype), rank = world->place.rank;
    *out = rank ? NULL : sw_alloc(arena, (size_t)sw_shape_elements(shape), (size_t)width);
    if (!rank && sw_layout_combiner(layout))
        sw_elements_fill_identity(*out, dtype, sw_shape_elements(shape),
                                  sw_layout_combiner(layout));
    for (int device = first; device < world->place.size; device++) {
        if ((rank && device != rank) || !is_first_replica(layout, device - first))
            continue;
        sw_arena *scratch = sw_arena_child(arena);
        sw_shape held = sw_shard_shape(layout, shape, device);
        int64_t bytes = sw_shape_elements(&held) * width;
        void *data = device == rank ? shard : SW_NEW(scratch, char, bytes);
        if (device)
            SW_TRY(sw_world_send_to_root(world, device, data, bytes, err));
        if (!rank)
            sw_place_shard(*out, scratch, data, dtype, layout, shape, device);
        sw_arena_free(scratch);
    }
    return SW_OK;
}
