/* codes.h - ONNX's types of 8, 4 and 2 bits that nothing computes in: fp8, int4 and their kin.
 *
 * 1. In the graph such a tensor is u8, with one element's bits, its code, in each byte. Only the
 *    importer knows the type.
 * 2. Leaves stay packed as the file has them, so estimates count their true size.
 */
#ifndef SW_IMPORT_ONNX_CODES_H
#define SW_IMPORT_ONNX_CODES_H

#include "import/onnx/call.h"

typedef enum {
    SW_UNSIGNED,
    SW_SIGNED,
    SW_POWER_OF_TWO, /* only an exponent; the last code is NaN */
    SW_ALL_FINITE,   /* this and the rest have a sign, an exponent and a fraction */
    SW_NAN_AT_TOP,   /* and no infinity */
    SW_NAN_FOR_NEGATIVE_ZERO,
    SW_IEEE,
} sw_code_form;

struct sw_code {
    const char *name;
    int bits;
    sw_code_form form;
    int fraction_bits, bias;
};

/* A coded type, by ONNX's number for it; NULL for every other type. */
const sw_code *sw_code_of(int64_t element_type);

/* The shape of the bytes that store a tensor. `code` may be NULL. */
sw_shape sw_packed_shape(const sw_code *code, const sw_shape *shape);
const uint8_t *sw_pack_codes(sw_arena *arena, const sw_code *code, const uint8_t *elements,
                             const sw_shape *shape);

/* Bytes that hold several numbers, the first in the low bits, with a last axis that much longer. */
sw_node *sw_call_spread_bits(sw_call *c, sw_node *bytes, int bits);

/* The codes in a leaf of the packed shape. */
sw_node *sw_call_unpack(sw_call *c, sw_node *leaf, const sw_code *code, const sw_shape *shape);

/* An input's numbers in `dtype`, whether or not it is coded. */
sw_node *sw_call_decoded(sw_call *c, int input, sw_dtype dtype);

/* Floats round to the nearest, and overflow as the attribute `saturate` says. Integers wrap. */
sw_node *sw_call_encode(sw_call *c, sw_node *x, const sw_code *code);

#endif
