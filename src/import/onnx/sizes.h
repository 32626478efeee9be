/* sizes.h - symbolic sizes: their names, the user's bindings, and expressions over them. */
#ifndef SW_IMPORT_ONNX_SIZES_H
#define SW_IMPORT_ONNX_SIZES_H

#include "import/onnx/survey.h"

/* An expression as SymPy prints it; NaN if it cannot be worked out. */
double sw_size_value(const char *text, const sw_bindings *dims);

/* Requires `dims` to bind every size that the inputs name, and no other. */
sw_status sw_check_bindings(const sw_onnx_survey *survey, const sw_bindings *dims, sw_error *err);

/* Binds the sizes of an input that are still unbound, from the shape of its value. False if it
 * has such sizes and `shape` is NULL. */
bool sw_bind_sizes(sw_bindings *dims, sw_arena *arena, const sw_onnx_survey *survey,
                   const sw_onnx_value *input, const sw_shape *shape);

/* The type and shape that the file declares for a value. Fails if it leaves either open. */
sw_status sw_declared_type(sw_dtype *dtype, sw_shape *shape, sw_arena *scratch,
                           const sw_onnx_value *value, const sw_bindings *dims, sw_error *err);

#endif
