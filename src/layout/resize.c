#include "layout/resize.h"

/* The factors of one dimension, major first. The last is the constant. */
typedef struct {
    int count;
    sw_digit from[SW_MAX_RESIZED + 1], to[SW_MAX_RESIZED + 1];
} factoring;

static bool divide_into(factoring *out, const sw_resizing *resizing, unsigned sizes, int64_t from,
                        int64_t to)
{
    out->count = 0;
    for (int i = 0; i < resizing->count; i++) {
        if (!(sizes >> i & 1))
            continue;
        if (from % resizing->from[i] || to % resizing->to[i])
            return false;
        out->from[out->count] = (sw_digit){from /= resizing->from[i], resizing->from[i]};
        out->to[out->count++] = (sw_digit){to /= resizing->to[i], resizing->to[i]};
    }
    out->from[out->count] = out->to[out->count] = (sw_digit){1, from};
    out->count++;
    return from == to;
}

/* Factors a dimension by the symbolic sizes that explain its change. Sets of more sizes are tried
 * first, so that [batch * sequence] has both even if only one changes. */
static factoring find_factoring(const sw_resizing *resizing, int64_t from, int64_t to)
{
    factoring found;
    for (unsigned sizes = (1U << resizing->count) - 1; sizes && from != to; sizes--)
        if (divide_into(&found, resizing, sizes, from, to))
            return found;
    return (factoring){1, {{1, from}}, {{1, to}}};
}

static sw_axis resized_axis(const sw_resizing *resizing, sw_axis axis)
{
    if (axis.step * axis.size == sw_mesh_devices(resizing->mesh)) {
        int64_t size = (int64_t)axis.size * resizing->first_axis;
        axis.size = size % resizing->mesh->size[0] ? 1 : (int32_t)(size / resizing->mesh->size[0]);
    }
    return axis;
}

/* The size of an even cut's major sub-axis that lies within one factor and one mesh axis. */
static int32_t major_part(const sw_cut *cut, sw_digit factor, const sw_mesh *mesh)
{
    int64_t size = sw_gcd(cut->axis.size, sw_digit_top(cut->digit) / factor.stride);
    for (int i = 0; i < mesh->count; i++) {
        int step = sw_mesh_axis(mesh, i).step, top = cut->axis.step * cut->axis.size;
        if (step < top && top % step == 0)
            size = sw_gcd(size, top / step);
    }
    return size > 1 ? (int32_t)size : cut->axis.size;
}

/* Adds a cut to `out`, on the resized factor that it sharded before. Consecutive cuts shard one
 * factor together, whose top is `run_top`. */
static void resize_cut(sw_layout *out, sw_cut cut, int64_t run_top, const factoring *all,
                       const sw_resizing *resizing)
{
    const bool is_even = sw_cut_is_even(&cut);
    while (cut.axis.size > 1) {
        int r = 0;
        while (r + 1 < all->count && sw_digit_top(cut.digit) <= all->from[r].stride)
            r++;
        int32_t size = is_even ? major_part(&cut, all->from[r], resizing->mesh) : cut.axis.size;
        cut.axis.size /= size;
        sw_axis axis = resized_axis(resizing, (sw_axis){cut.axis.step * cut.axis.size, size});
        sw_digit factor = all->to[r];
        if (r + 1 == all->count && all->from[r].extent == factor.extent)
            factor = is_even ? (sw_digit){1, SW_MIN(run_top, factor.extent)} : cut.digit;
        if (axis.size > 1 && factor.extent > 1)
            (void)sw_layout_split(out, cut.dim, factor, axis);
        cut.digit.extent = cut.axis.size;
    }
}

static const sw_cut *most_major(const sw_layout *layout, int dim, unsigned taken)
{
    const sw_cut *best = NULL;
    SW_EACH_CUT (cut, layout)
        if (!cut->combiner && cut->dim == dim && !(taken >> (cut - layout->cut) & 1) &&
            (!best || sw_digit_top(cut->digit) > sw_digit_top(best->digit) ||
             (sw_digit_top(cut->digit) == sw_digit_top(best->digit) && cut->depth < best->depth)))
            best = cut;
    return best;
}

sw_layout sw_layout_resize(const sw_layout *layout, const sw_shape *from, const sw_shape *to,
                           const sw_resizing *resizing)
{
    sw_layout out = {0};
    for (int dim = 0; dim < from->rank; dim++) {
        factoring all = find_factoring(resizing, from->dim[dim], to->dim[dim]);
        int64_t run_top = 0, run_end = 0;
        unsigned taken = 0;
        for (const sw_cut *cut; (cut = most_major(layout, dim, taken));) {
            taken |= 1U << (cut - layout->cut);
            run_top = sw_digit_top(cut->digit) == run_end ? run_top : sw_digit_top(cut->digit);
            run_end = cut->digit.stride;
            resize_cut(&out, *cut, run_top, &all, resizing);
        }
    }
    SW_EACH_CUT (cut, layout)
        if (cut->combiner && resized_axis(resizing, cut->axis).size > 1)
            (void)sw_layout_pend(&out, resized_axis(resizing, cut->axis),
                                 (sw_combiner)cut->combiner);
    return out;
}
