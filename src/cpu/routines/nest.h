/* nest.h - how the routines index a loop nest, access elements of any type, and use threads. */
#ifndef SW_CPU_ROUTINES_NEST_H
#define SW_CPU_ROUTINES_NEST_H

#include "abi.h"
#include "elements.h"

SW_INLINE int64_t sw_least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

SW_INLINE int64_t sw_most(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

SW_INLINE int64_t sw_parts(int64_t size, int64_t part)
{
    return (size + part - 1) / part;
}

SW_INLINE int64_t sw_round_up(int64_t size, int64_t unit)
{
    return sw_parts(size, unit) * unit;
}

typedef struct {
    int64_t first, count;
} sw_range;

/* At most `most` steps from `first`, stopping at `end`. */
SW_INLINE sw_range sw_range_from(int64_t first, int64_t most, int64_t end)
{
    return (sw_range){first, sw_least(most, end - first)};
}

/* A length of at most about `most`, in whole units, that cuts `size` into equal blocks. */
int64_t sw_even_block(int64_t size, int64_t most, int64_t unit);

/* A position in a tensor, before its windows are applied. */
typedef struct {
    int64_t offset, coordinate[SW_NEST_WINDOWS];
} sw_place;

SW_INLINE sw_place sw_place_plus(sw_place place, const sw_place *step, int64_t times)
{
    _Static_assert(SW_NEST_WINDOWS == 3, "written out, so that places stay in registers");
    return (sw_place){place.offset + step->offset * times,
                      {place.coordinate[0] + step->coordinate[0] * times,
                       place.coordinate[1] + step->coordinate[1] * times,
                       place.coordinate[2] + step->coordinate[2] * times}};
}

SW_INLINE bool sw_place_slides(const sw_place *step)
{
    return step->coordinate[0] | step->coordinate[1] | step->coordinate[2];
}

/* One loop as one tensor sees it: at least one axis, with neighbours merged where they can be. */
typedef struct {
    int count;
    int64_t size;
    struct {
        int64_t extent;
        sw_place step;
    } axis[SW_NEST_AXES];
} sw_walk;

void sw_walk_make(sw_walk *walk, const sw_nest *nest, int loop, int tensor);
sw_place sw_walk_place(const sw_walk *walk, int64_t index);

SW_INLINE int64_t sw_walk_offset(const sw_walk *walk, int64_t index)
{
    return walk->count == 1 ? index * walk->axis[0].step.offset : sw_walk_place(walk, index).offset;
}

int64_t sw_loop_size(const sw_nest *nest, int loop);

SW_INLINE bool sw_fits_float(int element)
{
    return element == SW_ELEMENT_F32 || element == SW_ELEMENT_F16 || element == SW_ELEMENT_BF16;
}

SW_INLINE bool sw_is_integer(int element)
{
    return !sw_fits_float(element) && element != SW_ELEMENT_F64;
}

/* An integer of any type, as 64 bits in two's complement. Narrow ones wrap when stored. */
uint64_t sw_integer_load(int element, const void *data, int64_t offset);
void sw_integer_store(int element, void *data, int64_t offset, uint64_t value);

double sw_element_load(int element, const void *data, int64_t offset);
void sw_element_store(int element, void *data, int64_t offset, double value);
void sw_tensor_clear(const sw_nest *nest, int tensor);

/* Sets every element of a tensor, if that is wanted. */
void sw_tensor_store(const sw_nest *nest, int tensor, const double *values);

/* Adds room for `count` floats to the size in *bytes, and returns where it starts. */
SW_INLINE size_t sw_reserve(size_t *bytes, int64_t count)
{
    size_t start = *bytes;
    *bytes += (size_t)sw_round_up(count, 16) * sizeof(float);
    return start;
}

SW_INLINE size_t sw_reserve_doubles(size_t *bytes, int64_t count)
{
    return sw_reserve(bytes, 2 * count);
}

/* How many of the threads are worth waking for about that many multiplications. */
int sw_workers_for(double work, int threads);

#endif
