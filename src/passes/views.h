/* views.h - folds reshapes, transposes and broadcasts into the rules of their neighbours, so that
 * they need neither a choice in the search nor a kernel. */
#ifndef SW_PASSES_VIEWS_H
#define SW_PASSES_VIEWS_H

#include "graph/graph.h"

/* The graph must be compact, and is left so. */
void sw_fold_views(sw_graph *graph);

#endif
