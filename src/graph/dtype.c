#include "graph/dtype.h"

#include <math.h>
#include <stddef.h>

#include "base/arena.h"

static const struct {
    const char *name;
    int bytes;
    bool is_signed;
    int precision, exponent_bits; /* of floats */
} types[SW_DTYPE_COUNT] = {
    [SW_F64] = {"f64", 8, true, 53, 11},  [SW_F32] = {"f32", 4, true, 24, 8},
    [SW_F16] = {"f16", 2, true, 11, 5},   [SW_BF16] = {"bf16", 2, true, 8, 8},
    [SW_I64] = {"i64", 8, true, 0, 0},    [SW_U64] = {"u64", 8, false, 0, 0},
    [SW_I32] = {"i32", 4, true, 0, 0},    [SW_U32] = {"u32", 4, false, 0, 0},
    [SW_I16] = {"i16", 2, true, 0, 0},    [SW_U16] = {"u16", 2, false, 0, 0},
    [SW_I8] = {"i8", 1, true, 0, 0},      [SW_U8] = {"u8", 1, false, 0, 0},
    [SW_BOOL] = {"bool", 1, false, 0, 0}, [SW_FP8] = {"fp8", 1, true, 4, 4},
};

bool sw_dtype_known(int64_t code)
{
    return code > 0 && code < SW_FP8 && types[code].name;
}

const char *sw_dtype_name(sw_dtype dtype)
{
    return types[dtype].name;
}

int sw_dtype_bytes(sw_dtype dtype)
{
    return types[dtype].bytes;
}

bool sw_dtype_is_float(sw_dtype dtype)
{
    return types[dtype].precision > 0;
}

bool sw_dtype_is_signed(sw_dtype dtype)
{
    return types[dtype].is_signed;
}

sw_dtype sw_dtype_precise(sw_dtype dtype)
{
    return dtype == SW_F64 ? SW_F64 : SW_F32;
}

static sw_status parse_among(sw_dtype *out, const char *name, bool (*is_wanted)(int64_t),
                             sw_error *err)
{
    static const struct {
        const char *name;
        sw_dtype dtype;
    } aliases[] = {{"bfloat16", SW_BF16}, {"fp16", SW_F16},    {"float16", SW_F16},
                   {"fp32", SW_F32},      {"float32", SW_F32}, {"float64", SW_F64}};
    enum { MOST = SW_DTYPE_COUNT + SW_COUNT(aliases) };
    const char *names[MOST] = {0};
    sw_dtype named[MOST] = {0};
    for (int i = 0, count = 0; i < MOST; i++) {
        const sw_dtype dtype = i < SW_DTYPE_COUNT ? (sw_dtype)i : aliases[i - SW_DTYPE_COUNT].dtype;
        if (!is_wanted(dtype))
            continue;
        names[count] = i < SW_DTYPE_COUNT ? types[i].name : aliases[i - SW_DTYPE_COUNT].name;
        named[count++] = dtype;
    }
    const int index = sw_word_index(name, names);
    if (index < 0)
        return sw_fail_unknown(err, "type", name, names);
    *out = named[index];
    return SW_OK;
}

sw_status sw_dtype_parse(sw_dtype *out, const char *name, sw_error *err)
{
    return parse_among(out, name, sw_dtype_known, err);
}

static bool suits_a_job(int64_t code)
{
    return sw_dtype_is_float((sw_dtype)code) && code != SW_F64;
}

sw_status sw_dtype_parse_float(sw_dtype *out, const char *name, sw_error *err)
{
    return parse_among(out, name, suits_a_job, err);
}

static int exponent_bias(sw_dtype dtype)
{
    return (1 << (types[dtype].exponent_bits - 1)) - 1;
}

static double decode_half(sw_dtype dtype, uint64_t bits)
{
    int fraction_bits = types[dtype].precision - 1, bias = exponent_bias(dtype);
    int exponent = (int)(bits & 0x7fff) >> fraction_bits,
        fraction = (int)bits & ((1 << fraction_bits) - 1);
    double magnitude = exponent > 2 * bias
                           ? (fraction ? NAN : INFINITY)
                           : ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                                   (exponent ? exponent : 1) - bias - fraction_bits);
    return bits >> 15 ? -magnitude : magnitude;
}

static double from_bits(sw_dtype dtype, uint64_t bits)
{
    int unused = 64 - 8 * types[dtype].bytes;
    union {
        uint64_t bits;
        double value;
    } wide = {bits};
    union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)bits};
    if (sw_dtype_is_float(dtype))
        return dtype == SW_F64   ? wide.value
               : dtype == SW_F32 ? narrow.value
                                 : decode_half(dtype, bits);
    if (types[dtype].is_signed)
        return (double)((int64_t)(bits << unused) >> unused);
    return dtype == SW_BOOL ? bits != 0 : (double)(bits << unused >> unused);
}

double sw_dtype_load(sw_dtype dtype, const void *storage, int64_t index)
{
    const uint8_t *bytes = (const uint8_t *)storage + index * types[dtype].bytes;
    uint64_t bits = 0;
    for (int i = types[dtype].bytes - 1; i >= 0; i--)
        bits = bits << 8 | bytes[i];
    return from_bits(dtype, bits);
}

/* An integer type has no infinity, so its limit stands in, as for the maximum of no elements. */
static double limit_towards(sw_dtype dtype, double infinity)
{
    const double top = ldexp(1, 8 * types[dtype].bytes - types[dtype].is_signed);
    if (infinity > 0)
        return dtype == SW_BOOL ? 1 : top - 1;
    return types[dtype].is_signed ? -top : 0;
}

double sw_dtype_round(sw_dtype dtype, double value)
{
    if (!sw_dtype_is_float(dtype) && isinf(value))
        return limit_towards(dtype, value);
    if (!sw_dtype_is_float(dtype))
        return dtype == SW_BOOL ? value != 0 : from_bits(dtype, (uint64_t)sw_to_integer(value));
    if (dtype == SW_F64 || !isfinite(value) || value == 0)
        return value;
    int bias = exponent_bias(dtype), exponent = ilogb(value);
    int unit = (exponent < 1 - bias ? 1 - bias : exponent) - types[dtype].precision + 1;
    double rounded = ldexp(nearbyint(ldexp(value, -unit)), unit);
    return fabs(rounded) >= ldexp(1, bias + 1) ? copysign(INFINITY, value) : rounded;
}

int64_t sw_to_integer(double value)
{
    return value >= 0x1p63    ? INT64_MAX
           : value <= -0x1p63 ? INT64_MIN
           : isnan(value)     ? 0
                              : (int64_t)value;
}
