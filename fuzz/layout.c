/* Fuzzes the layout notation of pins and plans, and resharding. The input's lines are a mesh, a
 * shape and two layouts. */
/* Seeds: fuzz/seeds/layout-* */
#include "base/units.h"
#include "fuzz.h"
#include "layout/notation.h"
#include "layout/resharding.h"

static sw_status parse_shape(sw_shape *out, sw_arena *arena, const char *text, sw_error *err)
{
    const sw_strings sizes = sw_split(arena, text, ',');
    *out = (sw_shape){SW_MIN(sizes.count, SW_MAX_RANK)};
    for (int i = 0; i < out->rank; i++)
        SW_TRY(sw_parse_integer(&out->dim[i], sizes.at[i], 1, SW_MAX_ELEMENTS, err));
    return sw_shape_valid(out) ? SW_OK : sw_fail(err, SW_EINPUT, "too many elements");
}

static sw_status read_layouts(sw_arena *arena, void *text, sw_error *err)
{
    const sw_strings lines = sw_split(arena, text, '\n');
    sw_mesh mesh;
    sw_shape shape;
    sw_layout layout[2], again;
    sw_resharding resharding;
    if (lines.count < 4)
        return SW_OK;
    SW_TRY(sw_mesh_parse(&mesh, arena, lines.at[0], err));
    SW_TRY(parse_shape(&shape, arena, lines.at[1], err));
    for (int i = 0; i < 2; i++) {
        SW_TRY(sw_layout_parse(&layout[i], arena, lines.at[2 + i], &shape, &mesh, err));
        const char *written = sw_layout_text(arena, &layout[i], &shape, &mesh);
        require(sw_layout_parse(&again, arena, written, &shape, &mesh, err) == SW_OK, err->message);
        require(sw_layout_equal(&again, &layout[i]), written);
    }
    const sw_network network = {1, {{sw_mesh_devices(&mesh), 1e9, 1e-6}}, 1e10, 1e-6};
    if (sw_mesh_devices(&mesh) <= 64 && !sw_layout_combiner(&layout[1]) &&
        !sw_layout_has_halo(&layout[0]) && !sw_layout_has_halo(&layout[1]))
        sw_resharding_find(&resharding, &(sw_tensor_spec){&network, &shape, 4}, &layout[0],
                           &layout[1]);
    return SW_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_arena *arena = sw_arena_root();
    sw_error err = {0};
    char *text = input_text(data, size);
    accepted(sw_arena_guard(arena, read_layouts, text, &err), &err);
    free(text);
    sw_arena_free(arena);
    return 0;
}
