/* tiles.h - one dimension of a layout as tiles, which is how other sharding formats describe it: a
 * list of factors, each split into a number of pieces. */
#ifndef SW_LAYOUT_TILES_H
#define SW_LAYOUT_TILES_H

#include "layout/layout.h"

/* The cuts of one dimension, from major to minor and from outer to nested. Returns their count. */
int sw_dimension_cuts(const sw_cut **cuts, const sw_layout *layout, int dim);

/* The tiling of one dimension. Factors and axes run from major to minor. A device's coordinates on
 * the axes are the digits of the number of its tile. */
typedef struct {
    int factor_count, axis_count;
    struct {
        int64_t size;
        int pieces;
    } factor[2 * SW_MAX_CUTS + 1];
    sw_axis axis[SW_MAX_CUTS];
    int tiles;
} sw_tiling;

/* The tiling with the fewest factors and axes. An unsharded dimension has no factors. */
sw_tiling sw_dimension_tiling(const sw_layout *layout, int dim, int64_t size);

int sw_tiling_tile(const sw_tiling *tiling, int device);

#endif
