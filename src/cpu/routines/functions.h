/* functions.h - exp, log, erf and others in float, without branches, so that the loops around them
 * vectorise.
 *
 * Each is right on infinities, NaN and subnormals. Its error is given in units in the last place
 * (ULP). The polynomials are minimax fits. At the end, libm's names become macros that take the
 * float or the double version, by the type of the first argument. */
#ifndef SW_CPU_ROUTINES_FUNCTIONS_H
#define SW_CPU_ROUTINES_FUNCTIONS_H

#include <float.h>
#include <math.h>

#include "elements.h"

/* The high part has few bits, so that small multiples of it are exact. */
#define SW_LN2_HIGH 0x1.62ep-1f
#define SW_LN2_LOW 3.19461833e-5f

#define SW_LOG2_E 1.44269502f

/* Adding this rounds to a whole number, and leaves it in the low bits. */
#define SW_ROUNDER 0x1.8p23f

SW_INLINE float sw_choose(int condition, float yes, float no)
{
    return sw_bits_float(sw_choose_bits(condition, sw_float_bits(yes), sw_float_bits(no)));
}

/* -127 and 128. Given a number that it can see, GCC makes a clamp of several blends. */
extern const float sw_exponent_range[2] __attribute__((visibility("hidden")));

/* Both clamps keep a NaN. */
SW_INLINE float sw_at_least(float x, float least)
{
    return least > x ? least : x;
}

SW_INLINE float sw_at_most(float x, float most)
{
    return most < x ? most : x;
}

/* A polynomial, from the constant term up. Horner's form would be one long dependency chain. */
SW_INLINE float sw_quartic(float x, float c0, float c1, float c2, float c3, float c4)
{
    float square = x * x;
    return (c4 * square + (c3 * x + c2)) * square + (c1 * x + c0);
}

/* e^x as 2^power * (1 + fraction). */
typedef struct {
    int32_t power;
    float fraction;
} sw_exponential;

/* Splits e^(x - small), for |x| up to a few hundred. */
SW_INLINE sw_exponential sw_exponential_of(float x, float small)
{
    float shifted = x * SW_LOG2_E + SW_ROUNDER, n = shifted - SW_ROUNDER;
    float r = x - n * SW_LN2_HIGH - n * SW_LN2_LOW - small;
    float p =
        sw_quartic(r, 0.49999997f, 0.16666542f, 0.0416674279f, 0.00836687349f, 0.00138721941f);
    return (sw_exponential){(int32_t)(sw_float_bits(shifted) - sw_float_bits(SW_ROUNDER)),
                            r * r * p + r};
}

SW_INLINE float sw_two_to(int32_t power)
{
    return sw_bits_float(((uint32_t)power + 127) << 23);
}

/* e^x - 1, for |x| up to 80. */
SW_INLINE float sw_moderate_expm1f(float x)
{
    sw_exponential e = sw_exponential_of(x, 0);
    float scale = sw_two_to(e.power);
    return scale * e.fraction + (scale - 1);
}

/* e^x, to 1.5 ULP. It scales in two steps, which reach the subnormals and infinity. */
SW_INLINE float sw_expf(float x)
{
    sw_exponential e = sw_exponential_of(x, 0);
    /* Masked scores are common, and underflow is slow on some CPUs. */
    float half = sw_choose(x < -104, 0, sw_two_to(e.power >> 1));
    float result = (e.fraction * half + half) * sw_two_to(e.power - (e.power >> 1));
    return sw_choose(x < -104, 0, sw_choose(x > 89, INFINITY, result));
}

/* log(x) + small. */
SW_INLINE float sw_log_plus(float x, float small)
{
    const uint32_t root_half = 0x3f3504f3;
    int subnormal = x < 0x1p-126f;
    uint32_t bits = sw_float_bits(x * sw_choose(subnormal, 0x1p23f, 1)) - root_half;
    float n = (float)((int32_t)bits >> 23) - sw_choose(subnormal, 23, 0);
    float f = sw_bits_float((bits & 0x7fffff) + root_half) - 1;
    float p =
        sw_quartic(f, 0.199620545f, -0.165696934f, 0.149174452f, -0.143128365f, 0.0874257162f);
    p = (p * f - 0.250017941f) * (f * f) + (0.333339512f * f - 0.499999911f);
    float result = f * f * p + (n * SW_LN2_LOW + small) + f + n * SW_LN2_HIGH;
    result = sw_choose(x < INFINITY, result, x);
    return sw_choose(x <= 0, sw_choose(x == 0, -INFINITY, NAN), result);
}

/* log(x), to 2 ULP. */
SW_INLINE float sw_logf(float x)
{
    return sw_log_plus(x, 0);
}

/* log(1 + x), to 2 ULP. */
SW_INLINE float sw_log1pf(float x)
{
    float sum = 1 + x, lost = x - (sum - 1);
    return __builtin_copysignf(sw_log_plus(sum, lost / sum), x);
}

SW_INLINE float sw_size_up_to(float x, float most)
{
    float size = __builtin_fabsf(x);
    return sw_choose(size > most, most, size);
}

/* tanh(x), to 3 ULP. */
SW_INLINE float sw_tanhf(float x)
{
    float e = sw_moderate_expm1f(2 * sw_size_up_to(x, 10));
    return __builtin_copysignf(e / (e + 2), x);
}

/* erf(x), to 4 ULP. The polynomial is -log(erfc(a)) / a. */
SW_INLINE float sw_erff(float x)
{
    float a = sw_size_up_to(x, 4);
    float p = sw_quartic(a, 0.000382667524f, 0.00105344807f, -0.000262130983f, 4.79679738e-6f,
                         4.27433224e-6f);
    p = (p * a - 0.0194042884f) * (a * a) + (0.102832578f * a + 0.636615038f);
    return __builtin_copysignf(sw_moderate_expm1f(-a * (p * a + 1.12837923f)), x);
}

/* erfc(x), to 6 ULP, in the tail too. The polynomial is erfc(a) * e^(a^2) * (a + 2). */
SW_INLINE float sw_erfcf(float x)
{
    float a = sw_size_up_to(x, 10.1f), t = 1 / (a + 2), u = (a - 2) * t, square = a * a;
#if defined __FMA__ || defined __aarch64__
    float lost = __builtin_fmaf(a, a, -square);
#else
    float high = sw_bits_float(sw_float_bits(a) & 0xfffff000);
    float lost = (high * high - square) + (a - high) * (a + high);
#endif
    float p = sw_quartic(u, -0.0214851815f, 0.00643952051f, 0.00298226159f, -0.000756798254f,
                         -0.000463950506f);
    p = sw_quartic(u, 1.02158272f, -0.687160909f, 0.279469967f, -0.0364359021f, p) * (t * 0x1p-32f);
    sw_exponential e = sw_exponential_of(-square, lost);
    float tail = (p * e.fraction + p) * sw_two_to(e.power + 32);
    return sw_choose(x < 0, 2 - tail, tail);
}

/* 2^x, to 2 ULP, for x up to 128, which gives infinity. Below -126.5 it gives 0: subnormals are
 * slow. */
SW_INLINE float sw_quick_exp2f(float x)
{
    const float rounder = SW_ROUNDER + 127;
    x = sw_at_least(x, sw_exponent_range[0]);
    float shifted = x + rounder, r = x - (shifted - rounder);
    float p = (((0.00132696179f * r + 0.0096714953f) * r + 0.055507116f) * r + 0.240222439f) * r +
              0.693147004f;
    return (p * r + 1) * sw_bits_float(sw_float_bits(shifted) << 23);
}

/* sw_exp_belowf, sw_logisticf and sw_normal_cdff lose about as much as the rounding of x does. Each
 * has an absolute error within 2^-22. */
SW_INLINE float sw_exp_belowf(float x, float largest)
{
    return sw_quick_exp2f((x - sw_at_least(largest, -FLT_MAX)) * SW_LOG2_E);
}

SW_INLINE float sw_logisticf(float x)
{
    return 1 / (1 + sw_quick_exp2f(sw_at_most(x * -SW_LOG2_E, sw_exponent_range[1])));
}

/* The polynomial is the logarithm of the tail, and falls without end. */
SW_INLINE float sw_normal_cdff(float x)
{
    float a = __builtin_fabsf(x);
    float p = ((-9.36962023e-7f * a + 1.74165912e-5f) * a - 8.78823172e-5f) * a - 0.000354671637f;
    p = (((p * a + 0.00731625161f) * a - 0.0526456916f) * a - 0.459168377f) * a - 1.1511086f;
    float tail = sw_quick_exp2f(p * a - 1);
    return x < 0 ? tail : 1 - tail;
}

/* As in libm, a NaN loses to a number. */
SW_INLINE float sw_fminf(float x, float y)
{
    return sw_choose((x < y) | (__builtin_isnan(y) != 0), x, y);
}

SW_INLINE float sw_fmaxf(float x, float y)
{
    return sw_choose((x > y) | (__builtin_isnan(y) != 0), x, y);
}

#define SW_BY_TYPE(x, single, otherwise) _Generic((x), float : single, default : otherwise)

#define exp(x) SW_BY_TYPE(x, sw_expf, exp)(x)
#define log(x) SW_BY_TYPE(x, sw_logf, log)(x)
#define log1p(x) SW_BY_TYPE(x, sw_log1pf, log1p)(x)
#define tanh(x) SW_BY_TYPE(x, sw_tanhf, tanh)(x)
#define erf(x) SW_BY_TYPE(x, sw_erff, erf)(x)
#define erfc(x) SW_BY_TYPE(x, sw_erfcf, erfc)(x)
#define sqrt(x) SW_BY_TYPE(x, sqrtf, sqrt)(x)
#define fabs(x) SW_BY_TYPE(x, fabsf, fabs)(x)
#define floor(x) SW_BY_TYPE(x, floorf, floor)(x)
#define ceil(x) SW_BY_TYPE(x, ceilf, ceil)(x)
#define trunc(x) SW_BY_TYPE(x, truncf, trunc)(x)
#define nearbyint(x) SW_BY_TYPE(x, nearbyintf, nearbyint)(x)
#define sin(x) SW_BY_TYPE(x, sinf, sin)(x)
#define cos(x) SW_BY_TYPE(x, cosf, cos)(x)
#define pow(x, y) SW_BY_TYPE(x, powf, pow)(x, y)
#define fmod(x, y) SW_BY_TYPE(x, fmodf, fmod)(x, y)
#define fmin(x, y) SW_BY_TYPE(x, sw_fminf, fmin)(x, y)
#define fmax(x, y) SW_BY_TYPE(x, sw_fmaxf, fmax)(x, y)

/* isnan and isinf give 0 or 1, where libm's may give any other number for true. */
#undef isnan
#undef isinf
#define isnan(x) (__builtin_isnan(fabs(x)) != 0)
#define isinf(x) (fabs(x) == INFINITY)

#endif
