/* lines_peak.h - the peak memory of a training step in PyTorch, from the lines that its program is
 * printed from.
 *
 * 1. A variable is freed after the last line that names it, unless a later pass reads it.
 * 2. A collective takes its result's memory as it starts, and keeps what it sends until a line
 *    reads that result. It needs a copy at either end that is not cut into whole blocks.
 */
#ifndef SW_COST_LINES_PEAK_H
#define SW_COST_LINES_PEAK_H

#include "cost/cluster.h"
#include "fuse/peak.h"

/* Whether a plan trains on accelerators, with no other stack named. On CPUs, `run` takes it. */
bool sw_runs_as_lines(const sw_graph *graph, const sw_cluster *cluster);

/* By stage. */
double *sw_lines_bytes(sw_arena *arena, const sw_program *program);

/* One stage's bytes, by kind. `fused` is its peak after fusion, which says where and of what kinds
 * the memory is. */
sw_peak sw_lines_peak(double bytes, sw_peak fused);

#endif
