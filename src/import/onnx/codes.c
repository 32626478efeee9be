#include "import/onnx/codes.h"

#include <math.h>

#include "import/onnx/compose.h"

enum { BYTE_BITS = 8 };

static const sw_code codes[] = {
    [17] = {"f8e4m3fn", 8, SW_NAN_AT_TOP, 3, 7},
    [18] = {"f8e4m3fnuz", 8, SW_NAN_FOR_NEGATIVE_ZERO, 3, 8},
    [19] = {"f8e5m2", 8, SW_IEEE, 2, 15},
    [20] = {"f8e5m2fnuz", 8, SW_NAN_FOR_NEGATIVE_ZERO, 2, 16},
    [21] = {"u4", 4, SW_UNSIGNED},
    [22] = {"i4", 4, SW_SIGNED},
    [23] = {"f4e2m1", 4, SW_ALL_FINITE, 1, 1},
    [24] = {"f8e8m0", 8, SW_POWER_OF_TWO, 0, 127},
    [25] = {"u2", 2, SW_UNSIGNED},
    [26] = {"i2", 2, SW_SIGNED},
};

const sw_code *sw_code_of(int64_t element_type)
{
    return element_type >= 0 && element_type < SW_COUNT(codes) && codes[element_type].name
               ? &codes[element_type]
               : NULL;
}

/* Rows that end on a byte keep their axes, and so can be split along them. */
sw_shape sw_packed_shape(const sw_code *code, const sw_shape *shape)
{
    const int each = code ? BYTE_BITS / code->bits : 1;
    sw_shape packed = *shape;
    if (each > 1 && (!shape->rank || shape->dim[shape->rank - 1] % each))
        return (sw_shape){1, {(sw_shape_elements(shape) + each - 1) / each}};
    if (each > 1)
        packed.dim[packed.rank - 1] /= each;
    return packed;
}

const uint8_t *sw_pack_codes(sw_arena *arena, const sw_code *code, const uint8_t *elements,
                             const sw_shape *shape)
{
    const int64_t count = sw_shape_elements(shape), each = BYTE_BITS / code->bits;
    uint8_t *bytes = SW_NEW(arena, uint8_t, (count + each - 1) / each);
    for (int64_t i = 0; i < count; i++)
        bytes[i / each] |= (uint8_t)(elements[i] << i % each * code->bits);
    return bytes;
}

sw_node *sw_call_spread_bits(sw_call *c, sw_node *bytes, int bits)
{
    if (sw_call_failed(c))
        return NULL;
    sw_shape shape = bytes->shape;
    shape.dim[shape.rank - 1] *= BYTE_BITS / bits;
    sw_node *x = sw_call_new_axis(c, bytes, shape.rank);
    x = SW_MAP(c->b, "shift_right", x, sw_build_iota(c->b, SW_U8, BYTE_BITS / bits, 0, bits));
    x = sw_call_with(c, "bitwise_and", x, (1 << bits) - 1);
    return sw_call_reshape(c, x, shape.dim, shape.rank);
}

sw_node *sw_call_unpack(sw_call *c, sw_node *leaf, const sw_code *code, const sw_shape *shape)
{
    if (!code || code->bits == BYTE_BITS)
        return leaf;
    sw_node *all = sw_call_spread_bits(c, leaf, code->bits);
    if (all && !sw_shape_equal(&all->shape, shape))
        all = sw_build_slice(c->b, all, 0, 0, sw_shape_elements(shape), 1);
    return sw_build_reshape(c->b, all, shape);
}

static int sign_bit(const sw_code *code)
{
    return 1 << (code->bits - 1);
}

/* The code of the largest finite float. */
static int largest_code(const sw_code *code)
{
    return sign_bit(code) - 1 -
           (code->form == SW_IEEE ? 1 << code->fraction_bits : code->form == SW_NAN_AT_TOP);
}

static double float_of(const sw_code *code, int bits)
{
    const int magnitude = bits & (sign_bit(code) - 1), unit = 1 << code->fraction_bits;
    if (code->form == SW_POWER_OF_TWO)
        return bits == UINT8_MAX ? NAN : ldexp(1, bits - code->bias);
    if (code->form == SW_NAN_FOR_NEGATIVE_ZERO && bits == sign_bit(code))
        return NAN;
    double value = ldexp(magnitude < unit ? magnitude : unit + magnitude % unit,
                         SW_MAX(magnitude / unit, 1) - code->bias - code->fraction_bits);
    if (magnitude > largest_code(code))
        value = code->form == SW_IEEE && magnitude % unit == 0 ? INFINITY : NAN;
    return bits == magnitude ? value : -value;
}

sw_node *sw_call_decoded(sw_call *c, int input, sw_dtype dtype)
{
    const sw_code *code = c->code[input];
    sw_node *x = c->input[input];
    if (code && code->form == SW_SIGNED) {
        x = sw_build_cast(c->b, sw_call_with(c, "bitwise_xor", x, sign_bit(code)), SW_I8);
        x = sw_call_with(c, "sub", x, sign_bit(code));
    } else if (code && code->form != SW_UNSIGNED) {
        double values[UINT8_MAX + 1];
        for (int bits = 0; bits < 1 << code->bits; bits++)
            values[bits] = float_of(code, bits);
        sw_node *table = sw_build_constant(c->b, SW_F32, &(sw_shape){1, {1 << code->bits}}, values);
        x = sw_build_gather(c->b, table, x, 0);
    }
    return sw_build_cast(c->b, x, dtype);
}

/* The code of a finite magnitude, as if exponents had no end. Rounding up carries into the
 * exponent, so it does no harm if the logarithm errs beside a power of two. */
static sw_node *magnitude_code(sw_call *c, sw_node *magnitude, const sw_code *code)
{
    sw_node *scaled = sw_call_with(c, "mul", magnitude, ldexp(1, code->bias - 1));
    sw_node *logarithm = SW_MAP(c->b, "log", sw_call_with(c, "max", scaled, 1));
    sw_node *exponent = SW_MAP(c->b, "floor", sw_call_with(c, "div", logarithm, M_LN2));
    sw_node *power = sw_call_onto(c, "shift_left", 1, sw_build_cast(c->b, exponent, SW_I64));
    sw_node *units = SW_MAP(c->b, "div", sw_call_with(c, "mul", scaled, 1 << code->fraction_bits),
                            sw_build_cast(c->b, power, SW_F64));
    return SW_MAP(c->b, "add", sw_call_with(c, "mul", exponent, 1 << code->fraction_bits),
                  SW_MAP(c->b, "round", units));
}

static sw_node *encode_float(sw_call *c, sw_node *x, const sw_code *code)
{
    const int largest = largest_code(code), sign = sign_bit(code);
    const bool saturates = sw_call_int(c, "saturate", 1) || code->form == SW_ALL_FINITE;
    const bool has_one_zero = code->form == SW_NAN_FOR_NEGATIVE_ZERO;
    const int nan = has_one_zero || code->form == SW_ALL_FINITE ? sign : sign - 1;
    sw_node *is_number = SW_MAP(c->b, "equal", x, x);
    sw_node *magnitude = sw_call_keep(c, is_number, SW_MAP(c->b, "abs", x), 0);
    sw_node *bits =
        magnitude_code(c, sw_call_with(c, "min", magnitude, 2 * float_of(code, largest)), code);
    bits = sw_call_with(c, "min", bits, saturates ? largest : largest + 1);

    /* The reciprocal tells the two zeros apart. */
    sw_node *is_negative = sw_call_with(c, "less", x, 0);
    is_negative = has_one_zero
                      ? SW_MAP(c->b, "and", is_negative,
                               SW_MAP(c->b, "nonzero", sw_call_with(c, "fmod", bits, sign)))
                      : SW_MAP(c->b, "or", is_negative,
                               sw_call_with(c, "less", SW_MAP(c->b, "reciprocal", x), 0));
    bits = SW_MAP(c->b, "where", is_negative, sw_call_with(c, "add", bits, sign), bits);
    return sw_call_keep(c, is_number, bits, nan);
}

/* ONNX leaves a float that is out of range undefined, and its reference makes it zero. */
static sw_node *encode_integer(sw_call *c, sw_node *x, const sw_code *code)
{
    const int levels = 1 << code->bits, least = code->form == SW_SIGNED ? -levels / 2 : 0;
    sw_node *whole = sw_build_cast(c->b, x, SW_I32);
    if (whole && sw_dtype_is_float(x->dtype))
        whole = sw_call_keep(
            c, SW_MAP(c->b, "equal", whole, sw_call_clip(c, whole, least, least + levels - 1)),
            whole, 0);
    return sw_call_with(c, "bitwise_and", whole, levels - 1);
}

sw_node *sw_call_encode(sw_call *c, sw_node *x, const sw_code *code)
{
    if (code->form == SW_POWER_OF_TWO)
        return sw_call_unsupported(c, "rounding to %s is not supported", code->name);
    c->result_code = code;
    x = code->form <= SW_SIGNED ? encode_integer(c, x, code)
                                : encode_float(c, sw_build_cast(c->b, x, SW_F64), code);
    return sw_build_cast(c->b, x, SW_U8);
}
