/* update.h - runs the optimizer's step on one device's shard of a parameter, in blocks that stay in
 * the cache. */
#ifndef SW_CPU_RUNTIME_UPDATE_H
#define SW_CPU_RUNTIME_UPDATE_H

#include "graph/optimizer.h"

typedef struct {
    const sw_optimizer_spec *optimizer;
    sw_dtype dtype;
    int64_t count, columns;
    void *state, *weights; /* 16-bit weights are only written, from the master copy */
    const void *gradient;
    const void *tied; /* a matrix's second gradient, transposed; or NULL */
} sw_update;

/* An update is cut into parts, which threads can run at the same time. Steps count from 1. */
int64_t sw_update_parts(const sw_update *update);
void sw_update_run(const sw_update *update, int64_t part, double rate, int64_t step);

#endif
