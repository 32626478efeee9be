/* kernel.h - the one header that a generated kernel includes: maths, reductions and index
 * checks. */
#ifndef SW_CPU_ROUTINES_KERNEL_H
#define SW_CPU_ROUTINES_KERNEL_H

#include "abi.h"
#include "functions.h"
#include "vector.h"

#include "formulas.h"

/* In float32, the formulas that models spend most time in have versions of their own. */
static inline double sw_logistic(double x)
{
    return logistic(x);
}

static inline double sw_normal_cdf(double x)
{
    return normal_cdf(x);
}

static inline double sw_exp_below(double x, double largest)
{
    return exp_below(x, largest);
}

#undef logistic
#undef normal_cdf
#undef exp_below
#define logistic(x) SW_BY_TYPE(x, sw_logisticf, sw_logistic)(x)
#define normal_cdf(x) SW_BY_TYPE(x, sw_normal_cdff, sw_normal_cdf)(x)
#define exp_below(x, largest) SW_BY_TYPE(x, sw_exp_belowf, sw_exp_below)(x, largest)

/* How many accumulators a tiled reduction keeps side by side. */
enum { SW_TILE = 256 };

/* A row is reduced in strips, with an accumulator for each lane, so that no step waits for the one
 * before. GCC keeps those in registers only if told to unroll, which OpenMP does not allow. */
enum { SW_STRIP = 32 };

#ifdef __clang__
#define SW_PART_OF_STRIP _Pragma("clang loop vectorize(assume_safety)")
#define SW_WHOLE_STRIP SW_PART_OF_STRIP
#else
#define SW_PART_OF_STRIP _Pragma("GCC ivdep")
#define SW_WHOLE_STRIP SW_PART_OF_STRIP _Pragma("GCC unroll 8")
#endif

/* How many lanes to run for a row's last few terms: whole vectors, where loads have masks. */
SW_INLINE int sw_strip_part(int terms)
{
    return SW_LANES >= 8 ? (terms + SW_LANES - 1) & -SW_LANES : terms;
}

SW_INLINE void sw_strip_fill(float *strip, float value)
{
    SW_UNROLL
    for (int i = 0; i < SW_STRIP; i += SW_LANES)
        SW_VECTOR_AT(strip + i) = sw_splat(value);
}

SW_INLINE float sw_strip_sum(const float *strip)
{
    sw_vector sum = SW_VECTOR_AT(strip);
    SW_UNROLL
    for (int i = SW_LANES; i < SW_STRIP; i += SW_LANES)
        sum += SW_VECTOR_AT(strip + i);
    return sw_vector_sum(sum);
}

SW_INLINE float sw_strip_extreme(const float *strip, float sign)
{
    sw_vector most = sign * SW_VECTOR_AT(strip);
    SW_UNROLL
    for (int i = SW_LANES; i < SW_STRIP; i += SW_LANES)
        most = sw_vector_max(most, sign * SW_VECTOR_AT(strip + i));
    return sign * sw_vector_greatest(most);
}

#define sw_strip_greatest(strip) sw_strip_extreme(strip, 1)
#define sw_strip_least(strip) sw_strip_extreme(strip, -1)

/* A non-temporal prefetch for streamed data: asks for as many bytes as these, some way further on,
 * without evicting other things from the cache. */
SW_INLINE void sw_fetch_beyond(const void *first, int64_t bytes)
{
    enum { DISTANCE = 3 << 10 };
    for (int64_t at = 0; at < bytes;
         at += SW_CACHE_LINE) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        __builtin_prefetch((const void *)((uintptr_t)first + (uintptr_t)(DISTANCE + at)), 0, 0);
}

/* An int64_t needs no saturation. */
#define sw_to_i64(x) _Generic((x), int64_t : (x), default : sw_to_i64(x))

/* The index, counted from the end if it is negative; or 0, with a fault, if it is out of range. */
SW_INLINE int64_t sw_checked(const sw_kernel_call *call, int site, double index, double least,
                             double bound)
{
    if (__builtin_expect(index >= least && index < bound, 1))
        return (int64_t)(index <= -1 ? index + bound : index);
#pragma omp critical
    *call->fault = (sw_fault){1, site, index, (int64_t)bound};
    return 0;
}

static inline double sw_clamp(double x, double least, double most)
{
    return x > most ? most : x >= least ? x : x < least ? least : 0;
}

/* SplitMix64, in [0, 1), from the two halves of a seed. */
static inline double sw_uniform(double high, double low, int64_t position)
{
    uint64_t x = ((uint64_t)high << 32 | (uint64_t)low) + (uint64_t)position + 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return (double)((x ^ x >> 31) >> 11) * 0x1p-53;
}

#endif
