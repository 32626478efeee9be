/* doubts.h - what in a prepared graph makes its estimate doubtful, as sentences for the user. Each
 * names a node or a setting, and says what to do. Repeated layers share one sentence. */
#ifndef SW_PASSES_DOUBTS_H
#define SW_PASSES_DOUBTS_H

#include "graph/graph.h"

/* The sentences lie in `arena`. `stores_scores` says that attention was written out on purpose. */
sw_strings sw_graph_doubts(sw_arena *arena, const sw_graph *graph, bool stores_scores);

#endif
