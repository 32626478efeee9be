/* stored.h - decides which weights are stored narrow: those of hidden linear layers and of experts,
 * if they are not trained. */
#ifndef SW_PASSES_STORED_H
#define SW_PASSES_STORED_H

#include "graph/graph.h"

/* With no `type`, each weight has the storage that the importer gave it, if any. The graph's hidden
 * matrices must be marked. */
sw_status sw_store_weights(sw_graph *graph, const sw_storage_type *type, sw_error *err);

#endif
