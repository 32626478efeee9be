/* optimizer.h - the table of optimizers. A row gives one's state and its update.
 *
 * A parameter's state is planes, each the size of its shard: a master copy if the weights are
 * narrower than float32, and then the optimizer's moments. They are float32, or float64 for float64
 * weights.
 */
#ifndef SW_GRAPH_OPTIMIZER_H
#define SW_GRAPH_OPTIMIZER_H

#include "graph/dtype.h"

/* One optimizer step on a run of elements. Moment m of element i is moments[m * plane + i]. */
typedef struct {
    int64_t count, plane;
    double rate;
    int64_t step; /* from 1 */
} sw_descent;

typedef struct {
    const char *name;
    int moments; /* for each element */
    void (*step_f32)(float *weights, float *moments, const float *gradient,
                     const sw_descent *descent);
    void (*step_f64)(double *weights, double *moments, const double *gradient,
                     const sw_descent *descent);
} sw_optimizer_spec;

/* The optimizer itself, or AdamW for NULL. */
const sw_optimizer_spec *sw_optimizer_or_default(const sw_optimizer_spec *optimizer);
sw_status sw_optimizer_find(const sw_optimizer_spec **out, const char *name, sw_error *err);

static inline bool sw_has_master_copy(sw_dtype weights)
{
    return sw_dtype_precise(weights) != weights;
}

/* For one element of the weights: the bytes of its state, and those that an update moves. */
int sw_optimizer_state_bytes(const sw_optimizer_spec *optimizer, sw_dtype weights);
int sw_optimizer_update_bytes(const sw_optimizer_spec *optimizer, sw_dtype weights);

#endif
