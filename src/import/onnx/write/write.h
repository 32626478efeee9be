/* write.h - tensors, and a model with new weights, as ONNX files.
 *
 * What would pass a file's limit of 2 GiB goes into a second file, whose name adds ".data".
 */
#ifndef SW_IMPORT_ONNX_WRITE_WRITE_H
#define SW_IMPORT_ONNX_WRITE_WRITE_H

#include "import/onnx/import.h"

typedef struct {
    const char *name;
    sw_dtype dtype;
    const sw_shape *shape;
    const void *elements;
    sw_dtype declared; /* of an output, whose bytes may be the codes of a narrower type */
} sw_named_tensor;

sw_status sw_onnx_write_tensor(sw_arena *scratch, const char *path, const sw_named_tensor *tensor,
                               sw_error *err);

int sw_onnx_output_count(const sw_onnx_model *model);

/* What the file declares for an output; or SW_NO_DTYPE. */
sw_dtype sw_onnx_output_type(const sw_onnx_model *model, int output);

/* The initializer that stores a parameter. An exporter may store equal parameters only once. */
const char *sw_onnx_stored_name(const sw_onnx_model *model, const char *tensor);

/* A copy of a model's file, which keeps all but the weights that are replaced. It needs no file of
 * the original's, and holds external weights in memory only one at a time. Tensors that an exporter
 * merged, and that the imported graph has apart, are stored apart. */
typedef struct sw_onnx_copy sw_onnx_copy;

sw_status sw_onnx_copy_start(sw_onnx_copy **out, sw_arena *arena, const sw_onnx_model *model,
                             const sw_graph *imported, const char *path, sw_error *err);
sw_status sw_onnx_copy_replace(sw_onnx_copy *copy, const sw_named_tensor *weights, sw_error *err);
sw_status sw_onnx_copy_finish(sw_onnx_copy *copy, sw_error *err);

#endif
