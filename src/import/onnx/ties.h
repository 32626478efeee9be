/* ties.h - finds tied matrices that an exporter stored as two copies, one of them transposed. */
#ifndef SW_IMPORT_ONNX_TIES_H
#define SW_IMPORT_ONNX_TIES_H

#include "graph/graph.h"

void sw_find_ties(sw_graph *graph, sw_arena *scratch);

#endif
