/* serving.h - rewrites a decoder that was exported for whole sequences into its prefill or its
 * decode step, with KV caches.
 *
 * 1. The first output is [batch, positions, ...]. Both steps keep only its last position, and drop
 *    the other outputs. The inputs stay as they are.
 * 2. A cache holds the keys or the values of one attention, from before any repeating of heads.
 * 3. The prefill has the caches as further outputs. The decode step has them as further inputs,
 *    without the last position, and gives that position as further outputs. Both list them in the
 *    same order, so a prefill of n - 1 positions feeds a decode step of n.
 * 4. Under a sliding window or chunks, the decode step takes only the prefill's latest positions.
 */
#ifndef SW_PASSES_SERVING_H
#define SW_PASSES_SERVING_H

#include "graph/graph.h"

typedef enum { SW_PREFILL, SW_DECODE } sw_serving_step;

/* Recognises the compounds of a graph that is just imported, and drops all outputs but the first.
 */
sw_status sw_keep_logits(sw_graph *graph, sw_error *err);

/* For an attention whose cache is counted as whole keys and values. */
void sw_warn_if_latent(sw_graph *graph, const sw_node *attention);

/* Rewrites a graph that is imported and not yet prepared. Fails unless positions meet only in
 * causal attention. */
sw_status sw_graph_serve(sw_nodes *caches, sw_graph *graph, sw_serving_step step, sw_error *err);

#endif
