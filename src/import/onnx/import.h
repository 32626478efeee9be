/* import.h - an ONNX file becomes a graph.
 *
 * 1. Sizes are bound and shape arithmetic is folded. Compounds and views are left as written.
 * 2. Each output is a distinct operator. Inputs keep the file's order.
 * 3. Weights are not copied or read: the graph borrows the model, which can be imported again.
 */
#ifndef SW_IMPORT_ONNX_IMPORT_H
#define SW_IMPORT_ONNX_IMPORT_H

#include "graph/graph.h"
#include "graph/job.h"

typedef struct sw_onnx_model sw_onnx_model;

sw_status sw_onnx_read(const sw_onnx_model **out, sw_arena *arena, const char *path, sw_error *err);

/* The name of a size of the first input; NULL unless it is symbolic and has one. */
const char *sw_onnx_size_name(const sw_onnx_model *model, int axis);

/* Fills an empty graph, and compacts it. */
sw_status sw_onnx_import(sw_graph *graph, const sw_onnx_model *model, const sw_job *job,
                         sw_error *err);

/* Reads a tensor file, as in ONNX test data, into a new constant of `graph`. */
sw_status sw_onnx_read_tensor(sw_node **out, sw_graph *graph, const char *path, sw_error *err);

#endif
