/* assemble.h - an ONNX file, put together from named operators.
 *
 * 1. Each addition is checked by building it, and one that is refused leaves the file as it was.
 * 2. An operator is written in its standard form if that says all of it, and otherwise in our own
 *    domain, with its settings as one string.
 *
 * A standard form is an ONNX type, and then any of these:
 *
 *     axis=int:dim    an attribute (int, ints, float, text or type), from a setting or a literal
 *     +shape          a further input, from a setting of whole numbers; left out if it is "all"
 *     *               it has all the results, where otherwise it has only the first
 *
 * It says all of an operator whose other settings have their defaults.
 */
#ifndef SW_IMPORT_ONNX_WRITE_ASSEMBLE_H
#define SW_IMPORT_ONNX_WRITE_ASSEMBLE_H

#include "ops/catalog/catalog.h"

typedef struct sw_assembly sw_assembly;

sw_assembly *sw_assembly_make(sw_arena *arena);

/* `elements` are copied. Only a constant needs them, and an input takes none. */
sw_status sw_assemble_leaf(sw_assembly *a, sw_node_kind kind, const char *name, sw_dtype dtype,
                           const sw_shape *shape, const void *elements, sw_error *err);

/* `results` names the first few of the operator's. */
sw_status sw_assemble_operator(sw_assembly *a, const char *type, const sw_strings *results,
                               const sw_strings *inputs, const char *settings, sw_error *err);

sw_status sw_assembly_save(const sw_assembly *a, sw_arena *scratch, const sw_strings *outputs,
                           const char *path, sw_error *err);

#endif
