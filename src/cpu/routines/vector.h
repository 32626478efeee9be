/* vector.h - the CPU's widest SIMD vector of floats, and the GEMM tile that fills its registers. */
#ifndef SW_CPU_ROUTINES_VECTOR_H
#define SW_CPU_ROUTINES_VECTOR_H

#include "elements.h"

#if defined __AVX512F__
#define SW_LANES 16
#define SW_TILE_VECTORS 4
#elif defined __AVX2__
#define SW_LANES 8
#define SW_TILE_VECTORS 2
#elif defined __aarch64__
#define SW_LANES 4
#define SW_TILE_VECTORS 4
#else
#define SW_LANES 4
#define SW_TILE_VECTORS 2
#endif

enum { SW_TILE_ROWS = 6, SW_PANEL = SW_LANES * SW_TILE_VECTORS };

/* sw_vector and sw_quad may point anywhere into an array of floats. */
typedef float sw_vector __attribute__((vector_size(4 * SW_LANES), aligned(4), may_alias));
typedef float sw_quad __attribute__((vector_size(16), aligned(4), may_alias));

typedef int32_t sw_lanes __attribute__((vector_size(4 * SW_LANES)));

#define SW_VECTOR_AT(floats) (*(sw_vector *)(floats))

/* Unrolls a loop whose length is known once it is inlined. */
#ifdef __clang__
#define SW_UNROLL _Pragma("clang loop unroll(full)")
#else
#define SW_UNROLL _Pragma("GCC unroll 24")
#endif

/* Keeps a value in its register and in its place, where compilers would reorder and then spill. */
#if defined __x86_64__
#define SW_PIN(vector) __asm__ volatile("" : "+v"(vector))
#elif defined __aarch64__
#define SW_PIN(vector) __asm__ volatile("" : "+w"(vector))
#else
#define SW_PIN(vector) (void)(vector)
#endif

enum { SW_CACHE_LINE = 64 };

/* Prefetches a cache line. The address is an integer, so that it may lie past the end of its
 * array. */
SW_INLINE void sw_fetch_line(uintptr_t place)
{
    __builtin_prefetch((const void *)place, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

SW_INLINE sw_vector sw_splat(float value)
{
    return value - (sw_vector){0};
}

SW_INLINE sw_lanes sw_lane_numbers(void)
{
    sw_lanes numbers = {0};
    SW_UNROLL
    for (int i = 0; i < SW_LANES; i++)
        numbers[i] = i;
    return numbers;
}

SW_INLINE sw_vector sw_vector_choose(sw_lanes condition, sw_vector yes, sw_vector no)
{
    return (sw_vector)((condition & (sw_lanes)yes) | (~condition & (sw_lanes)no));
}

/* Gives `b` where either is NaN. */
SW_INLINE sw_vector sw_vector_max(sw_vector a, sw_vector b)
{
#if SW_LANES == 16
    __asm__("vmaxps %1, %0, %0" : "+v"(a) : "v"(b)); /* GCC and Clang differ on the builtin */
    return a;
#elif SW_LANES == 8
    return __builtin_ia32_maxps256(a, b);
#elif SW_LANES == 4 && defined __x86_64__
    return __builtin_ia32_maxps(a, b);
#else
    return sw_vector_choose(a > b, a, b);
#endif
}

/* For short lengths, where a call to memcpy would cost more than the copy. */
SW_INLINE void sw_copy_floats(float *into, const float *from, int64_t count)
{
    if (count >= SW_LANES) {
        for (int64_t i = 0; i < count - SW_LANES; i += SW_LANES) {
            sw_vector part = SW_VECTOR_AT(from + i);
            SW_PIN(part);
            SW_VECTOR_AT(into + i) = part;
        }
        SW_VECTOR_AT(into + count - SW_LANES) = SW_VECTOR_AT(from + count - SW_LANES);
    } else if (count >= 4) {
        SW_UNROLL
        for (int i = 0; i < SW_LANES; i += 4) {
            int64_t at = i < count - 4 ? i : count - 4;
            *(sw_quad *)(into + at) = *(const sw_quad *)(from + at);
        }
    } else if (count) {
        into[0] = from[0];
        into[count / 2] = from[count / 2];
        into[count - 1] = from[count - 1];
    }
}

/* Nothing past the last element is read, so the last vector starts one early, and overlaps. */
SW_INLINE void sw_copy_every_other(float *into, const float *from, int64_t count)
{
#ifndef __clang__
    if (count > SW_LANES) {
        const sw_lanes even = 2 * sw_lane_numbers();
        const int64_t last = count - SW_LANES;
        for (int64_t i = 0; i < last; i += SW_LANES)
            SW_VECTOR_AT(into + i) = __builtin_shuffle(SW_VECTOR_AT(from + 2 * i),
                                                       SW_VECTOR_AT(from + 2 * i + SW_LANES), even);
        from += 2 * last - 1;
        SW_VECTOR_AT(into + last) =
            __builtin_shuffle(SW_VECTOR_AT(from), SW_VECTOR_AT(from + SW_LANES), even + 1);
        return;
    }
#endif
    if (count <= 4) {
        for (int64_t i = 0; i < count; i++)
            into[i] = from[2 * i];
        return;
    }
    for (int64_t i = 0; i < count - 4; i += 4) {
        const sw_quad *pair = (const sw_quad *)(from + 2 * i);
        *(sw_quad *)(into + i) = (sw_quad){pair[0][0], pair[0][2], pair[1][0], pair[1][2]};
    }
    const sw_quad *pair = (const sw_quad *)(from + 2 * count - 9);
    *(sw_quad *)(into + count - 4) = (sw_quad){pair[0][1], pair[0][3], pair[1][1], pair[1][3]};
}

typedef union {
    sw_vector whole;
    sw_quad quad[SW_LANES / 4];
} sw_quads;

SW_INLINE float sw_vector_sum(sw_vector vector)
{
    sw_quads parts = {vector};
    sw_quad sum = parts.quad[0];
    SW_UNROLL
    for (int i = 1; i < SW_LANES / 4; i++)
        sum += parts.quad[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

SW_INLINE float sw_vector_greatest(sw_vector vector)
{
    SW_UNROLL
    for (int apart = SW_LANES / 2; apart; apart /= 2) {
        sw_vector other = vector;
        SW_UNROLL
        for (int i = 0; i < SW_LANES; i++)
            other[i] = vector[i ^ apart];
        vector = sw_vector_max(other, vector);
    }
    return vector[0];
}

#endif
