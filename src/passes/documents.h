/* documents.h - packed documents: causal attention that stays within runs of so many positions. */
#ifndef SW_PASSES_DOCUMENTS_H
#define SW_PASSES_DOCUMENTS_H

#include "graph/graph.h"

/* Attention must have been recognised. */
sw_status sw_pack_documents(sw_graph *graph, int64_t length, sw_error *err);

#endif
