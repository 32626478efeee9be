/* segment_pattern.h - finds segment operators in what exporters write. */
#ifndef SW_PASSES_SEGMENT_PATTERN_H
#define SW_PASSES_SEGMENT_PATTERN_H

#include "graph/graph.h"

/* PyTorch exports index_add as a scatter of single elements, with every coordinate of each written
 * out. This makes it a scatter along one axis again, whose ids are a broadcast that folds into the
 * rule, as those of scatter_add and scatter_reduce do. Other nodes are left alone. */
void sw_recognise_segments(sw_arena *scratch, sw_node *node);

#endif
