#include "layout/tiles.h"

int sw_dimension_cuts(const sw_cut **cuts, const sw_layout *layout, int dim)
{
    int count = 0;
    SW_EACH_CUT (cut, layout) {
        if (cut->combiner || cut->dim != dim)
            continue;
        int at = count++;
        for (; at && cuts[at - 1]->digit.stride < cut->digit.stride; at--)
            cuts[at] = cuts[at - 1];
        cuts[at] = cut;
    }
    return count;
}

/* Appends a factor; or merges it into the last one, if that is an even cut and this one is
 * unsharded or divides evenly. */
static void add_factor(sw_tiling *t, int64_t size, int pieces)
{
    const int last = t->factor_count - 1;
    if (last >= 0 && t->factor[last].size == t->factor[last].pieces && size % pieces == 0) {
        t->factor[last].size *= size;
        t->factor[last].pieces *= pieces;
    } else if (size > 1 || pieces > 1) {
        t->factor[t->factor_count].size = size;
        t->factor[t->factor_count++].pieces = pieces;
    }
}

static void add_axis(sw_tiling *t, sw_axis axis)
{
    sw_axis *last = t->axis_count ? &t->axis[t->axis_count - 1] : NULL;
    if (last && last->step == axis.step * axis.size)
        *last = (sw_axis){axis.step, last->size * axis.size};
    else
        t->axis[t->axis_count++] = axis;
    t->tiles *= axis.size;
}

sw_tiling sw_dimension_tiling(const sw_layout *layout, int dim, int64_t size)
{
    const sw_cut *cuts[SW_MAX_CUTS];
    const int count = sw_dimension_cuts(cuts, layout, dim);
    sw_tiling t = {.tiles = 1};
    for (int i = 0; i < count; i++) {
        add_axis(&t, cuts[i]->axis);
        if (cuts[i]->depth) {
            t.factor[t.factor_count - 1].pieces *= cuts[i]->axis.size;
            continue;
        }
        add_factor(&t, size / sw_digit_top(cuts[i]->digit), 1);
        add_factor(&t, cuts[i]->digit.extent, cuts[i]->axis.size);
        size = cuts[i]->digit.stride;
    }
    if (count)
        add_factor(&t, size, 1);
    return t;
}

int sw_tiling_tile(const sw_tiling *tiling, int device)
{
    int tile = 0;
    for (int i = 0; i < tiling->axis_count; i++)
        tile = tile * tiling->axis[i].size + sw_axis_coordinate(tiling->axis[i], device);
    return tile;
}
