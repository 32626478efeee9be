#include "cpu/runtime/update.h"

#include "base/arena.h"
#include "cpu/runtime/elements.h"

enum { BLOCK = 1024, PART = 16 * BLOCK };

typedef union {
    float single[BLOCK];
    double wide[BLOCK];
} block;

/* The gradient from element `first` on, in the state's precision. */
static const void *read_gradient(block *room, const sw_update *u, int64_t first, int64_t count)
{
    int width = sw_dtype_bytes(u->dtype);
    const char *own = (const char *)u->gradient + first * width;
    if (!u->tied && !sw_has_master_copy(u->dtype))
        return own;
    sw_elements_convert(room, u->dtype == SW_F64 ? SW_F64 : SW_F32, own, u->dtype, count);
    for (int64_t i = 0; u->tied && i < count; i++) {
        int64_t row = (first + i) / u->columns, column = (first + i) % u->columns;
        int64_t at = column * (u->count / u->columns) + row;
        if (u->dtype == SW_F64)
            room->wide[i] += ((const double *)u->tied)[at];
        else if (u->dtype == SW_F32)
            room->single[i] += ((const float *)u->tied)[at];
        else
            room->single[i] += (float)sw_dtype_load(u->dtype, u->tied, at);
    }
    return room;
}

int64_t sw_update_parts(const sw_update *update)
{
    return (update->count + PART - 1) / PART;
}

void sw_update_run(const sw_update *update, int64_t part, double rate, int64_t step)
{
    bool is_narrow = sw_has_master_copy(update->dtype);
    int64_t all = update->count;
    for (int64_t at = part * PART; at < SW_MIN(all, (part + 1) * PART); at += BLOCK) {
        block room;
        int64_t count = SW_MIN(all - at, BLOCK);
        const void *gradient = read_gradient(&room, update, at, count);
        const sw_descent descent = {count, all, rate, step};
        if (update->dtype == SW_F64) {
            update->optimizer->step_f64((double *)update->weights + at,
                                        (double *)update->state + at, gradient, &descent);
            continue;
        }
        float *weight = (float *)(is_narrow ? update->state : update->weights) + at;
        update->optimizer->step_f32(weight, (float *)update->state + is_narrow * all + at, gradient,
                                    &descent);
        if (is_narrow)
            sw_elements_convert((uint16_t *)update->weights + at, update->dtype, weight, SW_F32,
                                count);
    }
}
