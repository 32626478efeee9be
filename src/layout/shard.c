#include "layout/shard.h"

int64_t sw_halo_width(const sw_cut *cut, int width)
{
    return width == SW_ENDLESS_HALO ? cut->digit.extent * 2 + cut->axis.size : width;
}

static void add_ranges(sw_holding *held, const sw_layout *layout, int dim, int device)
{
    int own = held->count;
    SW_EACH_CUT (cut, layout) {
        if (cut->combiner || cut->dim != dim)
            continue;
        sw_digit_range *range = &held->range[own];
        while (range < held->range + held->count && range->digit.stride != cut->digit.stride)
            range++;
        if (range == held->range + held->count) /* otherwise the cut nests in an earlier one */
            held->range[held->count++] = (sw_digit_range){cut->digit, 0, cut->digit.extent};
        int64_t piece = (range->end - range->first + cut->axis.size - 1) / cut->axis.size;
        int64_t first = range->first + piece * sw_axis_coordinate(cut->axis, device);
        range->first = SW_MIN(SW_MAX(first - sw_halo_width(cut, cut->before), 0), range->end);
        range->end = SW_MIN(first + piece + sw_halo_width(cut, cut->after), range->end);
    }
}

sw_holding sw_shard_holding(const sw_layout *layout, int dim, int device)
{
    sw_holding held;
    held.count = 0;
    add_ranges(&held, layout, dim, device);
    return held;
}

/* Moves *at to the next index held, and returns where that run of indices ends. */
static int64_t next_run(const sw_holding *held, int64_t *at, int64_t size)
{
    int64_t end = size;
    for (int i = 0; i < held->count && *at < size; i++) {
        const sw_digit_range *range = &held->range[i];
        int64_t period = sw_digit_top(range->digit), base = *at / period * period;
        int64_t low = base + range->first * range->digit.stride;
        int64_t high = base + range->end * range->digit.stride;
        if (*at >= low && *at < high) {
            end = SW_MIN(end, high);
        } else {
            *at = low == high ? size : *at < low ? low : low + period;
            end = size;
            i = -1;
        }
    }
    *at = SW_MIN(*at, size);
    return end;
}

sw_shape sw_shard_shape(const sw_layout *layout, const sw_shape *shape, int device)
{
    sw_shape local = *shape;
    for (int d = 0; d < shape->rank; d++) {
        sw_holding held;
        held.count = 0;
        add_ranges(&held, layout, d, device);
        for (const sw_digit_range *range = held.range; range < held.range + held.count; range++)
            local.dim[d] = local.dim[d] / range->digit.extent * (range->end - range->first);
    }
    return local;
}

int64_t sw_shard_elements(const sw_layout *layout, const sw_shape *shape)
{
    int64_t elements = sw_shape_elements(shape), even_parts = 1;
    SW_EACH_CUT (cut, layout) {
        if (cut->combiner || cut->depth)
            continue;
        if (sw_cut_is_even(cut)) { /* the usual case, and divisions are slow */
            even_parts *= cut->axis.size;
            continue;
        }
        int64_t parts = cut->axis.size;
        SW_EACH_CUT (inner, layout)
            if (inner->depth && inner->dim == cut->dim && inner->digit.stride == cut->digit.stride)
                parts *= inner->axis.size;
        int64_t piece = (cut->digit.extent + parts - 1) / parts;
        if (sw_cut_has_halo(cut)) {
            int64_t before = sw_halo_width(cut, cut->before),
                    after = sw_halo_width(cut, cut->after);
            piece += parts > 2 ? before + after : SW_MAX(before, after);
        }
        elements = elements / cut->digit.extent * SW_MIN(piece, cut->digit.extent);
    }
    return elements / even_parts;
}

int64_t sw_shard_overlap(const sw_layout *a, const sw_layout *b, const sw_shape *shape, int device)
{
    int64_t elements = 1;
    for (int d = 0; d < shape->rank && elements; d++) {
        sw_holding held = {0};
        int64_t count = 0, period = 1;
        add_ranges(&held, a, d, device);
        add_ranges(&held, b, d, device);
        for (int i = 0; i < held.count; i++) {
            int64_t top = sw_digit_top(held.range[i].digit);
            period = period / sw_gcd(period, top) * top;
        }
        for (int64_t at = 0, end; at < period; at = end) {
            end = next_run(&held, &at, period);
            count += end - at;
        }
        elements *= count * (shape->dim[d] / period);
    }
    return elements;
}

sw_shard sw_shard_of(sw_arena *arena, const sw_layout *layout, const sw_shape *shape, int device)
{
    sw_shard shard = {.shape = sw_shard_shape(layout, shape, device)};
    for (int d = 0; d < shape->rank; d++) {
        sw_holding held = {0};
        int64_t *index = SW_NEW(arena, int64_t, shard.shape.dim[d]);
        shard.index[d] = index;
        add_ranges(&held, layout, d, device);
        for (int64_t at = 0; at < shape->dim[d];)
            for (int64_t end = next_run(&held, &at, shape->dim[d]); at < end; at++)
                *index++ = at;
    }
    return shard;
}

static sw_shared_elements intersect_dimension(sw_arena *arena, const sw_shard *a, const sw_shard *b,
                                              int d)
{
    int64_t most = SW_MIN(a->shape.dim[d], b->shape.dim[d]);
    sw_shared_elements both = {0, SW_NEW(arena, int64_t, most), SW_NEW(arena, int64_t, most)};
    for (int64_t i = 0, j = 0; i < a->shape.dim[d] && j < b->shape.dim[d];) {
        int64_t left = a->index[d][i], right = b->index[d][j];
        if (left == right) {
            both.in_a[both.count] = i;
            both.in_b[both.count++] = j;
        }
        i += left <= right;
        j += right <= left;
    }
    return both;
}

sw_shared_elements sw_shard_intersect(sw_arena *arena, const sw_shard *a, const sw_shard *b)
{
    sw_shared_elements along[SW_MAX_RANK], all = {.count = 1};
    int rank = a->shape.rank;
    for (int d = 0; d < rank; d++) {
        along[d] = intersect_dimension(arena, a, b, d);
        all.count *= along[d].count;
    }
    all.in_a = SW_NEW(arena, int64_t, all.count);
    all.in_b = SW_NEW(arena, int64_t, all.count);
    /* Builds the Cartesian product of the dimensions' lists in place, from the back. */
    for (int64_t d = 0, filled = 1; d < rank && all.count; filled *= along[d++].count)
        for (int64_t i = filled - 1; i >= 0; i--)
            for (int64_t j = along[d].count - 1; j >= 0; j--) {
                all.in_a[i * along[d].count + j] = all.in_a[i] * a->shape.dim[d] + along[d].in_a[j];
                all.in_b[i * along[d].count + j] = all.in_b[i] * b->shape.dim[d] + along[d].in_b[j];
            }
    return all;
}
