#include "layout/notation.h"

#include <inttypes.h>
#include <string.h>

#include "base/units.h"
#include "layout/tiles.h"

typedef struct {
    sw_layout *layout;
    sw_arena *arena;
    const sw_mesh *mesh;
    sw_error *err;
} parser;

static sw_status parse_axis(sw_axis *out, const parser *p, const char *text)
{
    const char *names[SW_MAX_AXES + 1] = {0};
    const char *name = sw_format(p->arena, "%.*s", (int)strcspn(text, "("), text);
    int index = -1;
    for (int i = 0; i < p->mesh->count; i++) {
        names[i] = p->mesh->name[i];
        index = strcmp(name, names[i]) ? index : i;
    }
    if (index < 0)
        return sw_fail_unknown(p->err, "mesh axis", name, names);
    *out = sw_mesh_axis(p->mesh, index);
    if (text[strlen(name)]) {
        sw_strings numbers = sw_split(p->arena, text + strlen(name) + 1, ')');
        int64_t before, size;
        if (numbers.count != 2 || sw_parse_integer(&before, numbers.at[0], 1, out->size, p->err) ||
            sw_parse_integer(&size, numbers.at[1], 1, out->size, p->err) ||
            out->size % (before * size))
            return sw_fail(p->err, SW_EINPUT, "'%s' is not a sub-axis %s(M)K whose M*K divides %d",
                           text, name, out->size);
        *out = (sw_axis){out->step * (int32_t)(out->size / (before * size)), (int32_t)size};
    }
    if (out->size > 1 && !sw_layout_axis_free(p->layout, *out))
        return sw_fail(p->err, SW_EINPUT, "axis '%s' is used twice", text);
    return SW_OK;
}

static sw_status parse_splits(const parser *p, const char *text, int dim, sw_digit factor)
{
    sw_strings names = sw_split(p->arena, text, '+');
    if (!names.count)
        return sw_fail(p->err, SW_EINPUT, "the entry is empty; write '_' for a whole dimension");
    for (int i = 0; i < names.count && strcmp(text, "_") != 0; i++) {
        sw_axis axis;
        SW_TRY(parse_axis(&axis, p, names.at[i]));
        if (!sw_layout_split(p->layout, dim, factor, axis))
            return sw_fail(p->err, SW_EINPUT,
                           "a size of %" PRId64 " leaves nothing for '%s' to split", factor.extent,
                           names.at[i]);
    }
    return SW_OK;
}

static sw_status parse_dimension(const parser *p, const char *text, int dim, int64_t size)
{
    if (!strpbrk(text, "*:"))
        return parse_splits(p, text, dim, (sw_digit){1, size});
    sw_strings factors = sw_split(p->arena, text, '*');
    int64_t left = size;
    for (int i = 0; i < factors.count && left; i++) {
        sw_strings parts = sw_split(p->arena, factors.at[i], ':');
        int64_t extent;
        if (parts.count < 1 || parts.count > 2)
            return sw_fail(p->err, SW_EINPUT, "factor '%s' is neither SIZE nor AXES:SIZE",
                           factors.at[i]);
        SW_TRY(sw_parse_integer(&extent, parts.at[parts.count - 1], 1, size, p->err));
        left = left % extent ? 0 : left / extent;
        if (left && parts.count == 2)
            SW_TRY(parse_splits(p, parts.at[0], dim, (sw_digit){left, extent}));
    }
    if (left != 1)
        return sw_fail(p->err, SW_EINPUT, "the factors of '%s' do not multiply to %" PRId64, text,
                       size);
    return SW_OK;
}

static sw_status parse_partial(const parser *p, const char *text)
{
    const char *names[SW_MAXIMUM + 1] = {0};
    sw_strings sides = sw_split(p->arena, text, '=');
    if (sides.count != 2 || !*sides.at[1])
        return sw_fail(p->err, SW_EINPUT, "'%s' after ';' is not a partial result such as sum=tp",
                       text);
    for (int c = SW_SUM; c <= SW_MAXIMUM; c++)
        names[c - SW_SUM] = sw_combiners[c].name;
    int index = sw_word_index(sides.at[0], names);
    if (index < 0)
        return sw_fail_unknown(p->err, "combiner", sides.at[0], names);
    sw_strings axes = sw_split(p->arena, sides.at[1], '+');
    for (int i = 0; i < axes.count; i++) {
        sw_axis axis;
        SW_TRY(parse_axis(&axis, p, axes.at[i]));
        if (!sw_layout_pend(p->layout, axis, (sw_combiner)(SW_SUM + index)))
            return sw_fail(p->err, SW_EINPUT, "a layout uses at most %d axes", SW_MAX_CUTS);
    }
    return SW_OK;
}

sw_status sw_layout_parse(sw_layout *out, sw_arena *scratch, const char *text,
                          const sw_shape *shape, const sw_mesh *mesh, sw_error *err)
{
    parser p = {out, scratch, mesh, err};
    int length = (int)strcspn(text, ";");
    sw_strings entries = sw_split(scratch, sw_format(scratch, "%.*s", length, text), ',');
    *out = (sw_layout){0};
    if (entries.count != shape->rank)
        return sw_fail(err, SW_EINPUT, "layout '%s' has %d entries, but the shape %s needs %d",
                       text, entries.count, sw_shape_text(scratch, shape), shape->rank);
    for (int d = 0; d < shape->rank; d++)
        SW_TRY_AT(parse_dimension(&p, entries.at[d], d, shape->dim[d]), err,
                  "layout '%s', dimension %d", text, d);
    if (text[length])
        SW_TRY_AT(parse_partial(&p, text + length + 1), err, "layout '%s'", text);
    return SW_OK;
}

/* Names the parts of the mesh's axes that `axis` covers. */
static void name_axis(sw_strings *names, sw_arena *arena, sw_axis axis, const sw_mesh *mesh)
{
    for (int i = 0; i < mesh->count; i++) {
        sw_axis named = sw_mesh_axis(mesh, i);
        int top = named.step * named.size;
        int low = SW_MAX(axis.step, named.step), high = SW_MIN(axis.step * axis.size, top);
        if (low >= high)
            continue;
        SW_PUSH(arena, *names,
                high / low == named.size
                    ? mesh->name[i]
                    : sw_format(arena, "%s(%d)%d", mesh->name[i], top / high, high / low));
    }
}

const char *sw_group_text(sw_arena *arena, const sw_group *group, const sw_mesh *mesh)
{
    sw_strings names = {0};
    for (int i = group->count - 1; i >= 0; i--)
        name_axis(&names, arena, group->axis[i], mesh);
    return sw_join(arena, &names, "+");
}

static const char *dimension_text(sw_arena *arena, const sw_layout *layout, int dim, int64_t size,
                                  const sw_mesh *mesh)
{
    const sw_cut *cuts[SW_MAX_CUTS];
    int count = sw_dimension_cuts(cuts, layout, dim);
    sw_strings factors = {0};
    int64_t left = size;
    for (int i = 0; i < count;) {
        int64_t top = sw_digit_top(cuts[i]->digit);
        sw_strings names = {0};
        if (top < left)
            SW_PUSH(arena, factors, sw_format(arena, "%" PRId64, left / top));
        do
            name_axis(&names, arena, cuts[i++]->axis, mesh);
        while (i < count &&
               (cuts[i]->depth || (sw_cut_is_even(cuts[i - 1]) &&
                                   sw_digit_top(cuts[i]->digit) == cuts[i - 1]->digit.stride)));
        /* An even cut reads the same on any factor whose major part it is, so take the longest. */
        left = !sw_cut_is_even(cuts[i - 1]) ? cuts[i - 1]->digit.stride
               : i < count                  ? sw_digit_top(cuts[i]->digit)
                                            : 1;
        const char *axes = sw_join(arena, &names, "+");
        if (top / left == size)
            return axes;
        SW_PUSH(arena, factors, sw_format(arena, "%s:%" PRId64, axes, top / left));
    }
    if (count && left > 1)
        SW_PUSH(arena, factors, sw_format(arena, "%" PRId64, left));
    return count ? sw_join(arena, &factors, "*") : "_";
}

const char *sw_layout_text(sw_arena *arena, const sw_layout *layout, const sw_shape *shape,
                           const sw_mesh *mesh)
{
    sw_text text = {.arena = arena};
    sw_group partial = sw_layout_partial_group(layout);
    for (int d = 0; d < shape->rank; d++)
        sw_text_add(&text, "%s%s", d ? "," : "",
                    dimension_text(arena, layout, d, shape->dim[d], mesh));
    if (partial.count)
        sw_text_add(&text, ";%s=%s", sw_combiners[sw_layout_combiner(layout)].name,
                    sw_group_text(arena, &partial, mesh));
    return sw_text_string(&text);
}
