#include "layout/layout.h"

#include <assert.h>
#include <string.h>

bool sw_digit_within(sw_digit inner, sw_digit outer)
{
    return inner.stride % outer.stride == 0 && sw_digit_top(outer) % sw_digit_top(inner) == 0;
}

static bool same_factor(const sw_cut *a, const sw_cut *b)
{
    return a->dim == b->dim && a->digit.stride == b->digit.stride &&
           a->digit.extent == b->digit.extent;
}

bool sw_cuts_independent(const sw_cut *a, const sw_cut *b)
{
    if (a->combiner || b->combiner || a->dim != b->dim)
        return true;
    assert(sw_digit_top(a->digit) > 0 && sw_digit_top(b->digit) > 0);
    return a->digit.stride > b->digit.stride ? a->digit.stride % sw_digit_top(b->digit) == 0
                                             : b->digit.stride % sw_digit_top(a->digit) == 0;
}

bool sw_layout_equal(const sw_layout *a, const sw_layout *b)
{
    return a->count == b->count && !memcmp(a, b, sw_layout_key_size(a));
}

bool sw_layout_axis_free(const sw_layout *layout, sw_axis axis)
{
    SW_EACH_CUT (cut, layout)
        if (!sw_axes_independent(cut->axis, axis))
            return false;
    return true;
}

bool sw_layout_append(sw_layout *layout, sw_cut cut)
{
    int nested_in = 0;
    if (layout->count == SW_MAX_CUTS || !sw_layout_axis_free(layout, cut.axis))
        return false;
    SW_EACH_CUT (held, layout) {
        if (held->combiner && cut.combiner && held->combiner != cut.combiner)
            return false;
        if (sw_cuts_independent(held, &cut))
            continue;
        if (!same_factor(held, &cut) || sw_cut_is_even(held))
            return false;
        nested_in++;
    }
    if (nested_in != cut.depth)
        return false;
    layout->cut[layout->count++] = cut;
    return true;
}

static bool continues(const sw_cut *major, const sw_cut *minor)
{
    if (major->axis.step != minor->axis.step * minor->axis.size)
        return false;
    if (major->combiner || minor->combiner)
        return major->combiner == minor->combiner;
    return sw_cut_is_even(major) && sw_cut_is_even(minor) && major->dim == minor->dim &&
           major->digit.stride == sw_digit_top(minor->digit);
}

/* Outer cuts come before those nested in them, so that copying in order builds a valid layout. */
static bool precedes(const sw_cut *a, const sw_cut *b)
{
    return a->depth != b->depth ? a->depth < b->depth : a->axis.step > b->axis.step;
}

void sw_layout_tidy(sw_layout *layout)
{
    sw_cut *cuts = layout->cut;
    int kept = 0;
    for (int i = 1; i < layout->count; i++) {
        sw_cut moving = cuts[i];
        int at = i;
        for (; at && precedes(&moving, &cuts[at - 1]); at--)
            cuts[at] = cuts[at - 1];
        cuts[at] = moving;
    }
    for (int i = 0; i < layout->count; i++) {
        sw_cut cut = cuts[i];
        if (kept && continues(&cuts[kept - 1], &cut)) {
            kept--;
            cut.axis.size *= cuts[kept].axis.size;
            cut.digit.extent *= cuts[kept].digit.extent;
        }
        cuts[kept++] = cut;
    }
    layout->count = kept;
}

bool sw_layout_add(sw_layout *layout, sw_cut cut)
{
    if (cut.axis.size == 1)
        return true;
    if (!sw_layout_append(layout, cut))
        return false;
    sw_layout_tidy(layout);
    return true;
}

bool sw_layout_split(sw_layout *layout, int dim, sw_digit factor, sw_axis axis)
{
    sw_cut cut = {.axis = axis, .dim = (int16_t)dim, .digit = factor};
    if (axis.size == 1)
        return true;
    for (int i = 0; i < layout->count; i++) {
        const sw_cut *held = &layout->cut[i];
        int64_t top = sw_digit_top(cut.digit);
        /* An even cut may have merged with one on the factor before this one. */
        if (sw_cut_is_even(held) && held->dim == dim && held->digit.stride < top &&
            held->digit.stride % factor.stride == 0 && top % held->digit.stride == 0 &&
            sw_digit_top(held->digit) % top == 0) {
            cut.digit.extent = held->digit.stride / factor.stride;
            i = -1;
        }
    }
    SW_EACH_CUT (held, layout)
        if (same_factor(held, &cut))
            cut.depth++;
    if (cut.digit.extent < 2)
        return false;
    return sw_layout_add(layout, cut.depth ? cut : sw_cut_of_factor(dim, cut.digit, axis, 0, 0));
}

sw_cut sw_cut_of_factor(int dim, sw_digit factor, sw_axis axis, int64_t before, int64_t after)
{
    if (!before && !after && factor.extent % axis.size == 0)
        factor = (sw_digit){sw_digit_top(factor) / axis.size, axis.size};
    return (sw_cut){.axis = axis,
                    .dim = (int16_t)dim,
                    .before = (uint16_t)SW_MIN(before, SW_ENDLESS_HALO),
                    .after = (uint16_t)SW_MIN(after, SW_ENDLESS_HALO),
                    .digit = factor};
}

bool sw_layout_has_halo(const sw_layout *layout)
{
    SW_EACH_CUT (cut, layout)
        if (sw_cut_has_halo(cut))
            return true;
    return false;
}

sw_layout sw_layout_without_halos(const sw_layout *layout)
{
    sw_layout plain = *layout;
    for (sw_cut *cut = plain.cut; cut < plain.cut + plain.count; cut++)
        if (sw_cut_has_halo(cut))
            *cut = sw_cut_of_factor(cut->dim, cut->digit, cut->axis, 0, 0);
    sw_layout_tidy(&plain);
    return plain;
}

bool sw_layout_pend(sw_layout *layout, sw_axis axis, sw_combiner combiner)
{
    return sw_layout_add(layout, (sw_cut){.axis = axis, .combiner = (uint8_t)combiner});
}

sw_layout sw_layout_completed(const sw_layout *layout)
{
    sw_layout result = {0};
    SW_EACH_CUT (cut, layout)
        if (!cut->combiner)
            result.cut[result.count++] = *cut;
    return result;
}

sw_combiner sw_layout_combiner(const sw_layout *layout)
{
    SW_EACH_CUT (cut, layout)
        if (cut->combiner)
            return (sw_combiner)cut->combiner;
    return SW_NO_COMBINER;
}

sw_group sw_layout_partial_group(const sw_layout *layout)
{
    sw_group group = {0};
    SW_EACH_CUT (cut, layout)
        if (cut->combiner)
            sw_group_add(&group, cut->axis);
    return group;
}

sw_group sw_layout_group(const sw_layout *layout)
{
    sw_group group = {0};
    SW_EACH_CUT (cut, layout)
        sw_group_add(&group, cut->axis);
    return group;
}

sw_layout sw_layout_renumber(const sw_layout *layout, const int *order)
{
    sw_layout result = {0};
    SW_EACH_CUT (cut, layout) {
        sw_cut moved = *cut;
        if (!cut->combiner)
            moved.dim = (int16_t)order[cut->dim];
        if (moved.dim >= 0)
            result.cut[result.count++] = moved;
    }
    return result;
}

/* Adds a cut whose digit is one of the tensor's flat index. An even cut may span several
 * dimensions. */
static bool place_flat(sw_layout *layout, sw_cut cut, const sw_shape *shape)
{
    int64_t inner = 1;
    if (!sw_shape_elements(shape)) /* an empty tensor has no flat index */
        return false;
    for (int d = shape->rank - 1; d >= 0; inner *= shape->dim[d--]) {
        sw_digit dimension = {inner, shape->dim[d]};
        if (cut.digit.stride >= sw_digit_top(dimension))
            continue;
        sw_cut piece = cut;
        bool spans = sw_digit_top(cut.digit) > sw_digit_top(dimension);
        if (spans) {
            piece.digit.extent = sw_digit_top(dimension) / cut.digit.stride;
            if (!sw_cut_is_even(&cut) || cut.digit.extent % piece.digit.extent ||
                sw_digit_top(piece.digit) != sw_digit_top(dimension))
                return false;
            piece.axis.size = (int32_t)piece.digit.extent;
            cut.axis = (sw_axis){cut.axis.step * piece.axis.size, cut.axis.size / piece.axis.size};
            cut.digit = (sw_digit){sw_digit_top(dimension), cut.axis.size};
        }
        if (!sw_digit_within(piece.digit, dimension))
            return false;
        piece.dim = (int16_t)d;
        piece.digit.stride /= inner;
        if (!sw_layout_append(layout, piece))
            return false;
        if (!spans)
            return true;
    }
    return false;
}

static bool place_whole(sw_layout *layout, sw_cut cut, const sw_shape *shape)
{
    const int before = layout->count;
    if (cut.combiner ? sw_layout_append(layout, cut) : place_flat(layout, cut, shape))
        return true;
    layout->count = before;
    return false;
}

/* Adds the major sub-axis of an even cut that does not fit `shape` whole. The cut may be several
 * merged axes, of which the major ones do fit. */
static void place_major_part(sw_layout *layout, sw_cut cut, const sw_shape *shape)
{
    int64_t inner = 1;
    for (int d = shape->rank - 1; d > 0 && sw_cut_is_even(&cut); d--) {
        inner *= SW_MAX(shape->dim[d], 1);
        int64_t minor = inner / sw_gcd(inner, cut.digit.stride);
        if (minor < 2 || minor >= cut.axis.size || cut.axis.size % minor)
            continue;
        sw_cut major = cut;
        major.axis = (sw_axis){cut.axis.step * (int32_t)minor, cut.axis.size / (int32_t)minor};
        major.digit = (sw_digit){cut.digit.stride * minor, major.axis.size};
        if (place_whole(layout, major, shape))
            return;
    }
}

bool sw_layout_reshape(sw_layout *out, const sw_layout *layout, const sw_shape *from,
                       const sw_shape *to)
{
    sw_layout flat = *layout, result = {0};
    bool carried = true;
    for (sw_cut *cut = flat.cut; cut < flat.cut + flat.count; cut++) {
        cut->digit.stride *= sw_shape_span(from, cut->dim + 1, from->rank);
        cut->dim = 0;
    }
    SW_EACH_CUT (cut, &flat)
        if (!place_whole(&result, *cut, to)) {
            place_major_part(&result, *cut, to);
            carried = false;
        }
    sw_layout_tidy(&result);
    *out = result;
    return carried;
}
