/* modules.h - the framework's dotted module path of each node, from whatever trace it left. */
#ifndef SW_IMPORT_ONNX_MODULES_H
#define SW_IMPORT_ONNX_MODULES_H

#include "import/onnx/survey.h"

/* Sets the `module` of every node, in strings that live in `arena` or in the model. */
void sw_find_modules(sw_onnx_survey *survey, sw_arena *arena);

/* "layers.0.up" for "layers.0.up.weight"; "" for a name without a dot. */
const char *sw_parent_module(sw_arena *arena, const char *name);

/* Whether a name reads as a path of attributes, unlike "val_3", "input.1" or "/fc.0/Gemm". */
bool sw_is_dotted_path(const char *name);

#endif
