/* update.h - the optimizer's step on one device's shard of a parameter.
 *
 * The state is whole planes: a master copy if the weights are narrow, then Adam's two moments.
 * They are float32, or float64 for float64 weights.
 */
#ifndef SW_CPU_RUNTIME_UPDATE_H
#define SW_CPU_RUNTIME_UPDATE_H

#include "graph/dtype.h"

typedef enum { SW_ADAMW, SW_SGD } sw_optimizer_kind;

typedef struct {
    sw_optimizer_kind kind;
    double rate;
} sw_optimizer;

typedef struct {
    sw_dtype dtype;
    int64_t count, columns;
    void *state, *weights; /* narrow weights are only written */
    const void *gradient;
    const void *tied; /* a matrix's second gradient, transposed; or NULL */
} sw_update;

bool sw_has_master_copy(sw_dtype dtype);

/* The parts can run at the same time. Steps count from 1. */
int64_t sw_update_parts(const sw_update *update);
void sw_update_run(const sw_update *update, int64_t part, const sw_optimizer *optimizer,
                   int64_t step);

#endif
