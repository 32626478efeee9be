/* formulas.h - what the operators' formulas may use beside C's own functions. Generated kernels
 * include this too, so each is a macro that works on float and on double alike. */
#ifndef SW_OPS_FORMULAS_H
#define SW_OPS_FORMULAS_H

#include "special.h"

#define typed_as(x, number) ((__typeof__(x))(number))

#define logistic(x) (1 / (1 + exp(-(x))))
#define erf_slope(x) (typed_as(x, 1.1283791670955126) * exp(-(x) * (x)))
#define normal_cdf(x) (erfc((x)*typed_as(x, -0.7071067811865476)) / 2)
#define normal_density(x) (typed_as(x, 0.3989422804014327) * exp(-(x) * (x) / 2))

/* The tanh form of GELU is x * logistic(gelu_cubic(x, 1)); with 3, it gives x times the slope. */
#define gelu_cubic(x, n)                                                                           \
    (typed_as(x, 1.5957691216057308) * (x) * (1 + typed_as(x, (n)*0.044715) * (x) * (x)))
#define gelu_gate(x) logistic(gelu_cubic(x, 1))

#define soft_plus(x) (fmax(x, 0) + log1p(exp(-fabs(x))))
#define sign_of(x) (((x) > 0) - ((x) < 0))

/* A Bessel function of order 1, over its argument. */
#define over_argument(y, x) ((x) == 0 ? 0.5 : (y) / (x))

/* Equal inputs share the gradient. */
#define share_of_larger(own, other)                                                                \
    ((own) == (other) ? typed_as(own, 0.5) : typed_as(own, (own) > (other)))

/* The remainder that takes the divisor's sign. */
#define floored_mod(x, y)                                                                          \
    (fmod(x, y) != 0 && (fmod(x, y) < 0) != ((y) < 0) ? fmod(x, y) + (y) : fmod(x, y))

/* Kernels keep integers as 64-bit integers under a formula that starts with "whole_" or "bits_".
 * Results wrap, and a division by zero gives 0, as in NumPy. */
#define whole_wrap(x, op, y) typed_as(x, (unsigned long long)(x)op(unsigned long long)(y))
#define whole_add(x, y) whole_wrap(x, +, y)
#define whole_sub(x, y) whole_wrap(x, -, y)
#define whole_mul(x, y) whole_wrap(x, *, y)
#define whole_neg(x) typed_as(x, -(unsigned long long)(x))
#define whole_abs(x) ((x) < 0 ? whole_neg(x) : (x))
#define is_minus_one(x) ((x) < 0 && (x) + 1 == 0)
#define whole_div(x, y) ((y) == 0 ? 0 : is_minus_one(y) ? whole_neg(x) : (x) / (y))
#define whole_fmod(x, y) ((y) == 0 || is_minus_one(y) ? 0 : (x) % (y))
#define rounds_up(x, y) (whole_fmod(x, y) != 0 && ((x) < 0) != ((y) < 0))
#define whole_div_floor(x, y) (whole_div(x, y) - rounds_up(x, y))
#define whole_mod(x, y) (whole_fmod(x, y) + (rounds_up(x, y) ? (y) : 0))
#define whole_gcd(x, y) typed_as(x, sw_whole_divisor(whole_abs(x), whole_abs(y)))
#define whole_pow(x, y)                                                                            \
    ((y) < 0 && (x) != 1 && !is_minus_one(x) ? 0 : typed_as(x, sw_whole_power(x, y)))

/* Two's complement. */
#define bits_of(x) ((x) < 0 ? (unsigned long long)(long long)(x) : (unsigned long long)(x))
#define bits_and(x, y) ((long long)(bits_of(x) & bits_of(y)))
#define bits_or(x, y) ((long long)(bits_of(x) | bits_of(y)))
#define bits_xor(x, y) ((long long)(bits_of(x) ^ bits_of(y)))
#define bits_left(x, by) ((long long)(bits_of(by) < 64 ? bits_of(x) << bits_of(by) : 0))
#define bits_sign(x) ((x) < 0 ? ~0ULL : 0)
#define bits_right(x, by)                                                                          \
    ((long long)(bits_sign(x) ^                                                                    \
                 (bits_of(by) < 64 ? (bits_sign(x) ^ bits_of(x)) >> bits_of(by) : 0)))

/* exp(x - largest), which is zero for minus infinity even if `largest` is that too. */
#define exp_below(x, largest) ((x) == -INFINITY ? 0 : exp((x) - (largest)))

#endif
