/* program.h - a torch.export program, as the Python package writes it out: an .aten file.
 *
 * The file holds "SW-ATEN1"; two little-endian 64-bit sizes, of the JSON deflated and inflated; the
 * deflated JSON; and then the stored tensors' bytes. The JSON has these lists:
 *
 *     inputs      {name, dtype, shape}
 *     stored      {name, dtype, shape, kind, frozen?, offset?, crc32?}: parameter, buffer or
 * constant operators   {name, op, module, args, results} outputs     {name, dtype, tensor} guards
 * [size, relation, size]: the sizes that the trace holds for warnings    sentences; or {text, if},
 * which is given only for sizes that pass the guard `if`
 *
 * Its "interface" is a text of JSON, which the library only passes on. It says how the module is
 * called: `arguments`, the names of the positional ones and then the keywords; `in_spec` and
 * `out_spec`, from pytree's treespec_dumps; and the leaves of those, `inputs` and `outputs`, each
 * {name} or {value}.
 *
 * 1. A size is a number, or an expression over the names of the inputs' sizes.
 * 2. Tensors are numbered in order: inputs, stored tensors, and then each operator's results. A
 *    result is {dtype, shape}, or null if nothing reads it.
 * 3. `args` follow the operator's schema, with defaults filled in. Each is null, a number, a flag,
 *    a text, a list, {"tensor": number}, {"size": expression} or {"float": "inf"}.
 * 4. No operator writes in place.
 */
#ifndef SW_IMPORT_TORCH_PROGRAM_H
#define SW_IMPORT_TORCH_PROGRAM_H

#include "base/json.h"
#include "import/onnx/model.h"

typedef struct {
    const char *path;
    json_t *inputs, *stored, *operators, *outputs, *guards, *warnings;
    json_t *fixed;                 /* NULL if the file has none */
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
