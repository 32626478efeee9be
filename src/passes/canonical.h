/* canonical.h - a copy of a graph, in an order that depends only on what it computes. */
#ifndef SW_PASSES_CANONICAL_H
#define SW_PASSES_CANONICAL_H

#include "graph/graph.h"

/* Depth first from the outputs, by operand; leaves that nothing reads come last. Returns each
 * node's copy, by id. */
sw_node **sw_graph_canonical(sw_graph *out, sw_arena *arena, const sw_graph *graph);

#endif
