/* measure.h - calibrates a cluster's rates, by timing the runtime's own kernels and collectives.
 *
 * All ranks work at once, as in a run, and the slowest sets each rate. */
#ifndef SW_CPU_RUNTIME_MEASURE_H
#define SW_CPU_RUNTIME_MEASURE_H

#include "cost/cluster.h"
#include "cpu/runtime/world.h"

/* All ranks call it, and get the same status and cluster. */
sw_status sw_measure_cluster(sw_cluster *out, sw_arena *arena, sw_world *world, int threads,
                             sw_error *err);

/* The median of the times. It sorts them in place. */
double sw_median_seconds(double *seconds, int64_t count);

#endif
