#include "cpu/runtime/update.h"

#include <math.h>

#include "base/arena.h"
#include "cpu/runtime/elements.h"

/* PyTorch's defaults. */
#define BETA_1 0.9
#define BETA_2 0.999
#define EPSILON 1e-8
#define DECAY 0.01

enum { BLOCK = 1024, PART = 16 * BLOCK };

typedef struct {
    bool is_plain;
    double rate, kept, mean_scale, root_scale; /* the scales undo the moments' start at zero */
} coefficients;

/* The same loop, in each precision. */
#define DEFINE_DESCENT(name, real, root)                                                           \
    static void name(real *restrict weight, real *restrict mean, real *restrict square,            \
                     const real *restrict gradient, int64_t count, const coefficients *c)          \
    {                                                                                              \
        real rate = (real)c->rate, kept = (real)c->kept, root_scale = (real)c->root_scale;         \
        real stride = (real)(c->rate * c->mean_scale);                                             \
        if (c->is_plain) {                                                                         \
            for (int64_t i = 0; i < count; i++)                                                    \
                weight[i] -= rate * gradient[i];                                                   \
            return;                                                                                \
        }                                                                                          \
        for (int64_t i = 0; i < count; i++) {                                                      \
            mean[i] += (real)(1 - BETA_1) * (gradient[i] - mean[i]);                               \
            square[i] += (real)(1 - BETA_2) * (gradient[i] * gradient[i] - square[i]);             \
            weight[i] = kept * weight[i] -                                                         \
                        stride * mean[i] / (root_scale * root(square[i]) + (real)EPSILON);         \
        }                                                                                          \
    }

DEFINE_DESCENT(descend_single, float, sqrtf)
DEFINE_DESCENT(descend_double, double, sqrt)

bool sw_has_master_copy(sw_dtype dtype)
{
    return sw_dtype_bytes(dtype) < (int)sizeof(float);
}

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

void sw_update_run(const sw_update *update, int64_t part, const sw_optimizer *optimizer,
                   int64_t step)
{
    const coefficients c = {optimizer->kind == SW_SGD, optimizer->rate, 1 - optimizer->rate * DECAY,
                            1 / (1 - pow(BETA_1, (double)step)),
                            1 / sqrt(1 - pow(BETA_2, (double)step))};
    bool is_narrow = sw_has_master_copy(update->dtype);
    int64_t all = update->count;
    for (int64_t at = part * PART; at < SW_MIN(all, (part + 1) * PART); at += BLOCK) {
        block room;
        int64_t count = SW_MIN(all - at, BLOCK);
        const void *gradient = read_gradient(&room, update, at, count);
        if (update->dtype == SW_F64) {
            double *mean = (double *)update->state + at;
            descend_double((double *)update->weights + at, mean, mean + all, gradient, count, &c);
            continue;
        }
        float *weight = (float *)(is_narrow ? update->state : update->weights) + at;
        float *mean = (float *)update->state + is_narrow * all + at;
        descend_single(weight, mean, mean + all, gradient, count, &c);
        if (is_narrow)
            sw_elements_convert((uint16_t *)update->weights + at, update->dtype, weight, SW_F32,
                                count);
    }
}
