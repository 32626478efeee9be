/* adapters.h - LoRA: adds B (A x) to linear layers, and freezes every other parameter.
 *
 * The matrices have PEFT's names and shapes: MODULE.lora_A.weight is [rank, inputs], and
 * MODULE.lora_B.weight is [outputs, rank]. Their product is not scaled, as when PEFT's alpha is the
 * rank.
 */
#ifndef SW_PASSES_ADAPTERS_H
#define SW_PASSES_ADAPTERS_H

#include "graph/graph.h"
#include "graph/job.h"

/* The graph's hidden matrices must be marked. */
sw_status sw_add_adapters(sw_graph *graph, const sw_lora *lora, sw_error *err);

/* Whether a parameter is a part of an adapter: one of these, or one of PEFT's own. */
bool sw_is_adapter(const sw_node *parameter);

#endif
