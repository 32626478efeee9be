/* optimizer.h - the table of optimizers. A row gives one's state, for graph/footprint.h, and the
 * arithmetic that `run` and `verify` use for it.
 *
 * For that arithmetic, a parameter's state is planes, each the size of its shard: a master copy if
 * the weights are narrower than float32, and then the moments. They are float32, or float64 for
 * float64 weights.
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

/* The last two need a matrix whole: for its rows' and columns' means, or to multiply it by itself.
 */
typedef enum { SW_ELEMENTWISE_UPDATE, SW_FACTORED, SW_ORTHOGONALISED } sw_update_form;

typedef struct {
    const char *name;
    int kept_moments;    /* for each element; a factored matrix has only its rows' and columns' */
    double moment_bytes; /* of each, with its share of the scales; 0 for the master's type */
    bool has_no_master;
    sw_update_form form;

    /* The row whose arithmetic this is. For any other, it only stands in. */
    const char *arithmetic;
    int moments;
    void (*step_f32)(float *weights, float *moments, const float *gradient,
                     const sw_descent *descent);
    void (*step_f64)(double *weights, double *moments, const double *gradient,
                     const sw_descent *descent);
} sw_optimizer_spec;

/* The optimizer itself, or AdamW for NULL. */
const sw_optimizer_spec *sw_optimizer_or_default(const sw_optimizer_spec *optimizer);
sw_status sw_optimizer_find(const sw_optimizer_spec **out, const char *name, sw_error *err);

/* Only these have a kernel for the host that keeps up with its memory. */
static inline bool sw_updates_on_host(const sw_optimizer_spec *optimizer)
{
    return optimizer->form == SW_ELEMENTWISE_UPDATE && optimizer->moment_bytes == 0;
}

static inline bool sw_has_master_copy(sw_dtype weights)
{
    return sw_dtype_precise(weights) != weights;
}

/* The bytes of the planes, for one element of the weights. */
int sw_optimizer_plane_bytes(const sw_optimizer_spec *optimizer, sw_dtype weights);

#endif
