#include "cpu/runtime/elements.h"

#include <string.h>

#include "base/arena.h"
#include "cpu/routines/elements.h"

static inline double load(sw_dtype dtype, const void *storage, int64_t index)
{
    const char *bytes = storage;
    float single;
    uint16_t half;
    switch (dtype) {
    case SW_F32:
        memcpy(&single, bytes + 4 * index, sizeof single);
        return single;
    case SW_F16:
    case SW_BF16:
        memcpy(&half, bytes + 2 * index, sizeof half);
        return dtype == SW_F16 ? sw_from_f16(half) : sw_from_bf16(half);
    default:
        return sw_dtype_load(dtype, storage, index);
    }
}

static inline void store(sw_dtype dtype, void *storage, int64_t index, double value)
{
    char *bytes = storage;
    if (dtype == SW_F32) {
        memcpy(bytes + 4 * index, &(float){(float)value}, 4);
    } else if (dtype == SW_F16 || dtype == SW_BF16) {
        uint16_t half = dtype == SW_F16 ? sw_to_f16((float)value) : sw_to_bf16((float)value);
        memcpy(bytes + 2 * index, &half, 2);
    } else if (dtype == SW_F64) {
        memcpy(bytes + 8 * index, &value, 8);
    } else {
        int width = sw_dtype_bytes(dtype);
        uint64_t bits = dtype == SW_BOOL               ? value != 0
                        : dtype == SW_U64 && value > 0 ? sw_to_u64(value)
                                                       : (uint64_t)sw_to_i64(value);
        memcpy(bytes + width * index, &bits, (size_t)width);
    }
}

void sw_elements_convert(void *to, sw_dtype to_type, const void *from, sw_dtype from_type,
                         int64_t count)
{
    if (to_type == from_type) {
        memmove(to, from, (size_t)count * (size_t)sw_dtype_bytes(to_type));
        return;
    }
    for (int64_t i = 0; i < count; i++)
        store(to_type, to, i, load(from_type, from, i));
}

static void repeat(char *to, const void *pattern, int64_t pattern_bytes, int64_t bytes)
{
    memcpy(to, pattern, (size_t)SW_MIN(pattern_bytes, bytes));
    for (int64_t done = pattern_bytes; done < bytes; done *= 2)
        memcpy(to + done, to, (size_t)SW_MIN(done, bytes - done));
}

void sw_elements_fill(void *to, sw_dtype dtype, int64_t count, double value)
{
    double pattern;
    store(dtype, &pattern, 0, value);
    repeat(to, &pattern, sw_dtype_bytes(dtype), count * sw_dtype_bytes(dtype));
}

void sw_elements_fill_identity(void *to, sw_dtype dtype, int64_t count, sw_combiner combiner)
{
    const sw_combiner_row *row = &sw_combiners[combiner];
    double pattern[SW_MAX_COMBINER_WIDTH];
    for (int i = 0; i < row->width; i++)
        store(dtype, pattern, i, sw_dtype_round(dtype, row->identity[i]));
    repeat(to, pattern, row->width * sw_dtype_bytes(dtype), count * sw_dtype_bytes(dtype));
}

/* A double would lose the low bits of a 64-bit integer. */
static void merge_integers(char *into, const char *other, sw_dtype dtype, int64_t count,
                           sw_combiner combiner)
{
    size_t width = (size_t)sw_dtype_bytes(dtype);
    uint64_t sign = sw_dtype_is_signed(dtype) ? UINT64_C(1) << (8 * width - 1) : 0;
    for (int64_t i = 0; i < count; i++, into += width, other += width) {
        uint64_t a = 0, b = 0;
        memcpy(&a, into, width);
        memcpy(&b, other, width);
        a = combiner == SW_SUM                                      ? a + b
            : combiner == SW_PRODUCT                                ? a * b
            : ((b ^ sign) < (a ^ sign)) == (combiner == SW_MINIMUM) ? b
                                                                    : a;
        a = dtype == SW_BOOL ? a != 0 : a;
        memcpy(into, &a, width);
    }
}

void sw_elements_merge(void *into, const void *other, sw_dtype dtype, int64_t count,
                       sw_combiner combiner)
{
    const sw_combiner_row *row = &sw_combiners[combiner];
    if (!sw_dtype_is_float(dtype)) {
        merge_integers(into, other, dtype, count, combiner);
        return;
    }
    for (int64_t at = 0; at < count; at += row->width) {
        double own[SW_MAX_COMBINER_WIDTH], theirs[SW_MAX_COMBINER_WIDTH];
        for (int i = 0; i < row->width; i++) {
            own[i] = load(dtype, into, at + i);
            theirs[i] = load(dtype, other, at + i);
        }
        row->merge(own, theirs);
        for (int i = 0; i < row->width; i++)
            store(dtype, into, at + i, own[i]);
    }
}
