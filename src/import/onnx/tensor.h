/* tensor.h - a stored tensor becomes a leaf, which points at the data where it lies. */
#ifndef SW_IMPORT_ONNX_TENSOR_H
#define SW_IMPORT_ONNX_TENSOR_H

#include "import/onnx/model.h"

/* A new constant, which holds the packed bytes of a coded type. External data is looked for beside
 * `file`. */
sw_status sw_tensor_leaf(sw_node **out, sw_graph *graph, const sw_pb_tensor *tensor,
                         const char *file, sw_error *err);

/* One element of a leaf. False if its values cannot be read. */
bool sw_leaf_element(double *out, const sw_node *leaf, int64_t index);

/* Refuses an element type that we cannot hold. Coded types pass. */
sw_status sw_check_element_type(int64_t code, sw_error *err);

/* The type of the node that holds such elements. */
sw_dtype sw_held_type(int64_t code);

/* Refuses too many dimensions, a negative size, and too many elements. */
sw_status sw_shape_from_sizes(sw_shape *out, const int64_t *sizes, size_t rank, sw_error *err);

#endif
