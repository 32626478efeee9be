#include "verify/coverage.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"

void sw_flat_add(sw_flat_layout *flat, sw_cut cut, int64_t stride)
{
    cut.dim = 0;
    cut.digit.stride *= cut.combiner ? 0 : stride;
    flat->cut[flat->count++] = cut;
}

sw_flat_layout sw_flat_of(const sw_layout *layout, const sw_shape *shape)
{
    sw_flat_layout flat = {0};
    SW_EACH_CUT (cut, layout)
        sw_flat_add(&flat, *cut, sw_shape_span(shape, cut->dim + 1, shape->rank));
    return flat;
}

static int by_axis(const void *left, const void *right)
{
    return ((const sw_cut *)left)->axis.step - ((const sw_cut *)right)->axis.step;
}

static bool continues(const sw_cut *minor, const sw_cut *major)
{
    return minor->axis.step * minor->axis.size == major->axis.step &&
           minor->combiner == major->combiner &&
           (minor->combiner || (sw_cut_is_even(minor) && sw_cut_is_even(major) &&
                                sw_digit_top(minor->digit) == major->digit.stride));
}

static void normalise(sw_flat_layout *flat)
{
    int kept = 0;
    qsort(flat->cut, (size_t)flat->count, sizeof *flat->cut, by_axis);
    for (const sw_cut *cut = flat->cut; cut < flat->cut + flat->count; cut++) {
        if (!kept || !continues(&flat->cut[kept - 1], cut)) {
            flat->cut[kept++] = *cut;
            continue;
        }
        flat->cut[kept - 1].axis.size *= cut->axis.size;
        flat->cut[kept - 1].digit.extent *= cut->digit.extent;
    }
    flat->count = kept;
}

bool sw_flat_equal(sw_flat_layout a, sw_flat_layout b)
{
    normalise(&a);
    normalise(&b);
    return a.count == b.count && !memcmp(a.cut, b.cut, (size_t)a.count * sizeof *a.cut);
}

bool sw_group_within(const sw_group *inner, const sw_group *outer)
{
    sw_group both = *outer;
    for (int i = 0; i < inner->count; i++)
        sw_group_add(&both, inner->axis[i]);
    return sw_group_size(&both) == sw_group_size(outer);
}

/* The indices below `size` that lie in every range. It walks runs, and stops after one period. */
static int64_t count_held(const sw_digit_range *ranges, int count, int64_t size)
{
    int64_t period = 1, held = 0;
    for (int i = 0; i < count; i++) {
        if (ranges[i].first >= ranges[i].end)
            return 0;
        period =
            period / sw_gcd(period, sw_digit_top(ranges[i].digit)) * sw_digit_top(ranges[i].digit);
    }
    for (int64_t at = 0; at < period;) {
        int64_t start = at, end = period;
        for (const sw_digit_range *range = ranges; range < ranges + count; range++) {
            const int64_t top = sw_digit_top(range->digit), high = range->end * range->digit.stride;
            const int64_t base = at / top * top + (at % top < high ? 0 : top);
            start = SW_MAX(start, base + range->first * range->digit.stride);
            end = SW_MIN(end, base + high);
        }
        held += SW_MAX(end - start, 0);
        at = SW_MAX(start, end);
    }
    return held * (size / period);
}

static int64_t count_shared(const sw_holding *a, const sw_holding *b, int64_t size)
{
    sw_digit_range both[4 * SW_MAX_CUTS];
    memcpy(both, a->range, (size_t)a->count * sizeof *both);
    memcpy(both + a->count, b->range, (size_t)b->count * sizeof *both);
    return count_held(both, a->count + b->count, size);
}

static void add_axes(sw_group *group, const sw_layout *layout, int dim)
{
    SW_EACH_CUT (cut, layout)
        if (!cut->combiner && cut->dim == dim)
            sw_group_add(group, cut->axis);
}

/* The digits of a device's number that both groups have; all of an axis of `a` that meets one of
 * `b` out of step. */
static sw_group intersect(const sw_group *a, const sw_group *b)
{
    sw_group both = {0};
    for (const sw_axis *x = a->axis; x < a->axis + a->count; x++)
        for (const sw_axis *y = b->axis; y < b->axis + b->count; y++) {
            const int low = SW_MAX(x->step, y->step),
                      high = SW_MIN(x->step * x->size, y->step * y->size);
            if (sw_axes_independent(*x, *y))
                continue;
            sw_group_add(&both, high > low && high % low == 0 && low % x->step == 0 &&
                                        x->step * x->size % high == 0
                                    ? (sw_axis){low, high / low}
                                    : *x);
        }
    return both;
}

static bool is_new_holding(sw_key *key, sw_map *seen, const sw_holding *holding)
{
    bool is_new;
    sw_key_add_bytes(key, holding->range, (size_t)holding->count * sizeof *holding->range);
    sw_key_finish(key, seen, &is_new);
    return is_new;
}

/* A shard is a product over dimensions, and so is the union of a group's shards, since each axis
 * cuts one dimension. Members' holdings are equal or disjoint, so their sizes add. */
static bool covers_dimension(sw_arena *arena, const sw_group *group, const sw_layout *from,
                             const sw_layout *to, int dim, int64_t size)
{
    sw_group cutting = {0};
    add_axes(&cutting, from, dim);
    const sw_group senders = intersect(group, &cutting);
    sw_key key = {.arena = arena};
    sw_map checked = {.arena = arena};
    add_axes(&cutting, to, dim);
    for (int i = 0; i < sw_group_size(&cutting); i++) {
        const int device = sw_group_member(&cutting, 0, i);
        const sw_holding wanted = sw_shard_holding(to, dim, device);
        sw_key_add(&key, sw_group_member(&senders, device, 0));
        if (!is_new_holding(&key, &checked, &wanted))
            continue;
        sw_map counted = {.arena = sw_arena_child(arena)};
        int64_t missing = count_held(wanted.range, wanted.count, size);
        for (int member = 0; member < sw_group_size(&senders) && missing > 0; member++) {
            const sw_holding held =
                sw_shard_holding(from, dim, sw_group_member(&senders, device, member));
            const int64_t shared = count_shared(&wanted, &held, size);
            missing -= shared && is_new_holding(&key, &counted, &held) ? shared : 0;
        }
        sw_arena_free(counted.arena);
        if (missing > 0)
            return false;
    }
    return true;
}

bool sw_group_covers(sw_arena *scratch, const sw_group *group, const sw_layout *from,
                     const sw_layout *to, const sw_shape *shape)
{
    sw_arena *arena = sw_arena_child(scratch);
    bool covers = true;
    for (int d = 0; d < shape->rank && covers; d++)
        covers = covers_dimension(arena, group, from, to, d, shape->dim[d]);
    sw_arena_free(arena);
    return covers;
}
