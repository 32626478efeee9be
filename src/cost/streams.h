/* streams.h - simulates a stage's kernels on one stream, and its collectives on others.
 *
 * 1. Each level of the network carries one collective at a time, the most urgent first. A
 *    collective takes the outermost level that it crosses.
 * 2. A kernel and a collective that run together slow each other, so that each second of the two
 *    saves only the cluster's `overlap` or `tensor_overlap` of a second.
 * 3. A weight's gather starts a bucket ahead of its reader. A gradient's reduction may last until a
 *    bucket more is made. Both stay within their pass.
 * 4. An activation's gather runs beside the dense products that read it, and its reduce-scatter
 *    beside those that make it. A weight pass's dispatch runs until it is read. Every other
 * collective of an activation blocks its action's kernels; but see pairs.h.
 * 5. The update's reductions start as the last micro-batch makes their gradients. Its gathers run
 *    beside the next step's first micro-batch.
 * 6. Under a named stack, a pass takes at least as long as the host needs to start its tasks.
 * 7. The host's link carries one copy each way at a time. A parameter's copies go as its
 * collectives do, and a saved tensor's while the next one is made, or the last one used.
 */
#ifndef SW_COST_STREAMS_H
#define SW_COST_STREAMS_H

#include "cost/cluster.h"
#include "cost/timeline.h"
#include "fuse/fused.h"

typedef struct sw_streams sw_streams;

/* `seconds` is by task. It comes with each kernel's time alone, and is left with the time for which
 * each holds up its stage. This does that for the micro-batches' passes. */
sw_streams *sw_run_streams(double *seconds, sw_arena *arena, const sw_fused *fused,
                           const sw_cluster *cluster);

/* What of a stage's kernels' time, in one micro-batch, is spent waiting for the host. */
double sw_host_wait(const sw_streams *streams, int stage);

/* Does the same for the update, given what sw_run_timeline returned for `costs`. */
void sw_overlap_update(sw_streams *streams, const double *action_ends, const sw_action_cost *costs);

#endif
