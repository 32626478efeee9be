/* dtype.h - element types. They are numbered as in ONNX. */
#ifndef SW_GRAPH_DTYPE_H
#define SW_GRAPH_DTYPE_H

#include <stdint.h>

#include "base/error.h"

typedef enum {
    SW_NO_DTYPE = 0,
    SW_F32 = 1,
    SW_U8 = 2,
    SW_I8 = 3,
    SW_U16 = 4,
    SW_I16 = 5,
    SW_I32 = 6,
    SW_I64 = 7,
    SW_BOOL = 9,
    SW_F16 = 10,
    SW_F64 = 11,
    SW_U32 = 12,
    SW_U64 = 13,
    SW_BF16 = 16,
    /* The numbers between are those of types that only files have: see import/onnx/codes.h. */
    SW_FP8 = 32, /* of jobs only: the linear layers' products in 8 bits, and all tensors in bf16 */
    SW_DTYPE_COUNT
} sw_dtype;

bool sw_dtype_known(int64_t code);
const char *sw_dtype_name(sw_dtype dtype);
int sw_dtype_bytes(sw_dtype dtype);
bool sw_dtype_is_float(sw_dtype dtype);
bool sw_dtype_is_signed(sw_dtype dtype);

/* The type of the statistics and optimizer state of a tensor of `dtype`: at least float32. */
sw_dtype sw_dtype_precise(sw_dtype dtype);

/* Parse the name of a tensor's type; and that of a job's, which is a float of at most 32 bits. */
sw_status sw_dtype_parse(sw_dtype *out, const char *name, sw_error *err);
sw_status sw_dtype_parse_float(sw_dtype *out, const char *name, sw_error *err);

/* Element `index` of little-endian storage, which need not be aligned. */
double sw_dtype_load(sw_dtype dtype, const void *storage, int64_t index);

/* The value as the type would hold it. */
double sw_dtype_round(sw_dtype dtype, double value);

/* Whether an integer that was read as this float64 has kept all its bits. */
static inline bool sw_is_exact_integer(double value)
{
    return value > -0x1p53 && value < 0x1p53;
}

/* Rounds towards zero, and saturates, so that the INT64_MAX with which ONNX says "to the end"
 * survives a trip through double. */
int64_t sw_to_integer(double value);

#endif
