/* indices.h - finds indices that are out of range whatever the inputs hold, such as positions past
 * the end of their table. */
#ifndef SW_IMPORT_ONNX_INDICES_H
#define SW_IMPORT_ONNX_INDICES_H

#include "graph/graph.h"

/* Fails if an index of the operator follows from constants and sizes alone, and is out of range.
 * The time that this takes does not grow with the sizes. */
sw_status sw_check_indices(const sw_node *node, sw_arena *scratch, sw_error *err);

#endif
