/* program.h - a torch.export program, as the Python package writes it out: an .aten file.
 *
 * docs/reference/aten.md gives the format. Reading checks the container and the inputs; each other
 * entry is checked as the graph is built.
 */
#ifndef SW_IMPORT_TORCH_PROGRAM_H
#define SW_IMPORT_TORCH_PROGRAM_H

#include "base/json.h"
#include "import/onnx/model.h"

typedef struct {
    const char *path;
    json_t *inputs, *stored, *operators, *outputs, *guards, *warnings;
    json_t *fixed, *usual;         /* NULL if the file has none */
    const char *interface;         /* NULL if the file has none */
    int64_t data_start, data_size; /* of the stored tensors' bytes */

    /* The inputs alone, as an ONNX model: sizes are bound, and a run is fed, as for any such. */
    sw_onnx_model signature;
} sw_torch_program;

sw_status sw_torch_read(const sw_torch_program **out, sw_arena *arena, const char *path,
                        sw_error *err);

/* The "dtype" of an entry; and its "shape" at the given sizes. */
sw_status sw_torch_dtype(sw_dtype *out, const json_t *entry, sw_error *err);
sw_status sw_torch_shape(sw_shape *out, const json_t *entry, const sw_bindings *dims,
                         sw_error *err);

/* A text of an entry, made printable. */
sw_status sw_torch_text(const char **out, sw_arena *arena, const json_t *entry, const char *key,
                        sw_error *err);

/* Fills an empty graph, and compacts it. The graph borrows the program. */
sw_status sw_torch_import(sw_graph *graph, const sw_torch_program *program, const sw_job *job,
                          sw_error *err);

#endif
