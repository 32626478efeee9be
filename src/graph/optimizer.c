#include "graph/optimizer.h"

#include <math.h>

#include "base/arena.h"

/* PyTorch's defaults. */
#define BETA_1 0.9
#define BETA_2 0.999
#define EPSILON 1e-8
#define DECAY 0.01

/* Each loop is defined once, for both precisions. */
#define DEFINE_STEPS(suffix, real, root)                                                           \
    static void adamw_##suffix(real *restrict weights, real *restrict moments,                     \
                               const real *restrict gradient, const sw_descent *d)                 \
    {                                                                                              \
        /* The two scales undo the moments' start at zero. */                                      \
        const real stride = (real)(d->rate * (1 / (1 - pow(BETA_1, (double)d->step)))),            \
                   root_scale = (real)(1 / sqrt(1 - pow(BETA_2, (double)d->step))),                \
                   kept = (real)(1 - d->rate * DECAY);                                             \
        real *restrict mean = moments, *restrict square = moments + d->plane;                      \
        for (int64_t i = 0, count = d->count; i < count; i++) {                                    \
            mean[i] += (real)(1 - BETA_1) * (gradient[i] - mean[i]);                               \
            square[i] += (real)(1 - BETA_2) * (gradient[i] * gradient[i] - square[i]);             \
            weights[i] = kept * weights[i] -                                                       \
                         stride * mean[i] / (root_scale * root(square[i]) + (real)EPSILON);        \
        }                                                                                          \
    }                                                                                              \
    static void sgd_##suffix(real *restrict weights, real *moments, const real *restrict gradient, \
                             const sw_descent *d)                                                  \
    {                                                                                              \
        const real rate = (real)d->rate;                                                           \
        (void)moments;                                                                             \
        for (int64_t i = 0, count = d->count; i < count; i++)                                      \
            weights[i] -= rate * gradient[i];                                                      \
    }

DEFINE_STEPS(f32, float, sqrtf)
DEFINE_STEPS(f64, double, sqrt)

#define AS_ADAMW .arithmetic = "adamw", 2, adamw_f32, adamw_f64

/* The first is the default. In 8 bits, bitsandbytes has a float32 scale for each 256 elements. */
static const sw_optimizer_spec optimizers[] = {
    {"adamw", 2, AS_ADAMW},
    {"adamw-bf16", 2, .has_no_master = true, AS_ADAMW},
    {"adamw-8bit", 2, 1 + 4.0 / 256, AS_ADAMW},
    {"sgd", 0, .arithmetic = "sgd", 0, sgd_f32, sgd_f64},
    {"adafactor", 1, .form = SW_FACTORED, AS_ADAMW},
    {"muon", 1, .form = SW_ORTHOGONALISED, AS_ADAMW},
};

const sw_optimizer_spec *sw_optimizer_or_default(const sw_optimizer_spec *optimizer)
{
    return optimizer ? optimizer : optimizers;
}

sw_status sw_optimizer_find(const sw_optimizer_spec **out, const char *name, sw_error *err)
{
    const char *names[SW_COUNT(optimizers) + 1] = {0};
    for (int i = 0; i < SW_COUNT(optimizers); i++)
        names[i] = optimizers[i].name;
    const int found = sw_word_index(name, names);
    if (found < 0)
        return sw_fail_unknown(err, "optimizer", name, names);
    *out = &optimizers[found];
    return SW_OK;
}

int sw_optimizer_plane_bytes(const sw_optimizer_spec *optimizer, sw_dtype weights)
{
    return (sw_has_master_copy(weights) + optimizer->moments) *
           sw_dtype_bytes(sw_dtype_precise(weights));
}
