/* shard.h - the elements that one device holds under a layout. */
#ifndef SW_LAYOUT_SHARD_H
#define SW_LAYOUT_SHARD_H

#include "layout/layout.h"

/* The values of one digit that a device holds. */
typedef struct {
    sw_digit digit;
    int64_t first, end;
} sw_digit_range;

typedef struct {
    int count;
    sw_digit_range range[2 * SW_MAX_CUTS];
} sw_holding;

/* A cut's `before` or `after`, as a count of indices. */
int64_t sw_halo_width(const sw_cut *cut, int width);

sw_holding sw_shard_holding(const sw_layout *layout, int dim, int device);

sw_shape sw_shard_shape(const sw_layout *layout, const sw_shape *shape, int device);

/* The elements of the largest shard. */
int64_t sw_shard_elements(const sw_layout *layout, const sw_shape *shape);

/* How many elements the device holds under both layouts. */
int64_t sw_shard_overlap(const sw_layout *a, const sw_layout *b, const sw_shape *shape, int device);

typedef struct {
    sw_shape shape;
    const int64_t *index[SW_MAX_RANK]; /* per dimension, the indices held, ascending */
} sw_shard;

sw_shard sw_shard_of(sw_arena *arena, const sw_layout *layout, const sw_shape *shape, int device);

/* The elements that two shards have in common, as flat offsets into each. */
typedef struct {
    int64_t count;
    int64_t *in_a, *in_b;
} sw_shared_elements;

sw_shared_elements sw_shard_intersect(sw_arena *arena, const sw_shard *a, const sw_shard *b);

#endif
