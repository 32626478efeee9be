/* functions.h - replaces each call of a model's local function by the function's body.
 *
 * What a body defines is renamed to "CALL/NAME", so it is unique and traces back to the call.
 */
#ifndef SW_IMPORT_ONNX_FUNCTIONS_H
#define SW_IMPORT_ONNX_FUNCTIONS_H

#include "import/onnx/model.h"

sw_status sw_inline_functions(SwPb__Model *file, sw_arena *arena, sw_error *err);

#endif
