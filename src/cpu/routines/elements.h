/* elements.h - conversions between element types, without branches so that loops vectorise. */
#ifndef SW_CPU_ROUTINES_ELEMENTS_H
#define SW_CPU_ROUTINES_ELEMENTS_H

#include <stdint.h>

#define SW_INLINE static inline __attribute__((always_inline))

SW_INLINE uint32_t sw_float_bits(float value)
{
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

SW_INLINE float sw_bits_float(uint32_t bits)
{
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

/* Selects with bit masks: a compiler may turn ?: into a branch that it then cannot vectorise. */
SW_INLINE uint32_t sw_choose_bits(int condition, uint32_t yes, uint32_t no)
{
    uint32_t mask = -(uint32_t)condition;
    return (yes & mask) | (no & ~mask);
}

SW_INLINE float sw_from_bf16(uint16_t half)
{
    return sw_bits_float((uint32_t)half << 16);
}

/* sw_to_bf16 and sw_to_f16 round to nearest, ties to even. */
SW_INLINE uint16_t sw_to_bf16(float value)
{
    uint32_t bits = sw_float_bits(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (uint16_t)(sw_choose_bits(__builtin_isnan(value) != 0, bits | 0x400000, rounded) >> 16);
}

SW_INLINE float sw_from_f16(uint16_t half)
{
    const uint32_t bias_gap = (127 - 15) << 23;
    int32_t size = half & 0x7fff;
    uint32_t normal =
        ((uint32_t)size << 13) + bias_gap + sw_choose_bits(size >= 0x7c00, bias_gap, 0);
    uint32_t subnormal = sw_float_bits((float)size * 0x1p-24f);
    return sw_bits_float(sw_choose_bits(size < 0x400, subnormal, normal) | (uint32_t)(half & 0x8000)
                                                                               << 16);
}

SW_INLINE uint16_t sw_to_f16(float value)
{
    const uint32_t bias_gap = (127 - 15) << 23;
    float size = __builtin_fabsf(value);
    uint32_t bits = sw_float_bits(size);
    uint32_t half = (bits - bias_gap + 0xfff + (bits >> 13 & 1)) >> 13;
    /* Floats just above 0.5 are as far apart as subnormal halves. */
    half = sw_choose_bits(size < 0x1p-14f, sw_float_bits(size + 0.5f) - sw_float_bits(0.5f), half);
    half = sw_choose_bits(size >= 0x1p16f, 0x7c00, half);
    half = sw_choose_bits(__builtin_isnan(size) != 0, 0x7e00, half);
    return (uint16_t)(half | (sw_float_bits(value) >> 16 & 0x8000));
}

/* sw_to_i64 and sw_to_u64 round towards zero and saturate. NaN gives 0. */
SW_INLINE int64_t sw_to_i64(double value)
{
    int64_t inside = (int64_t)(__builtin_fabs(value) < 0x1p63 ? value : 0);
    return value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : inside;
}

SW_INLINE uint64_t sw_to_u64(double value)
{
    uint64_t inside = (uint64_t)(value > 0 && value < 0x1p64 ? value : 0);
    return value >= 0x1p64 ? UINT64_MAX : inside;
}

#endif
