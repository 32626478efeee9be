/* parameters.h - which leaves are parameters, and what the framework calls them. */
#ifndef SW_IMPORT_ONNX_PARAMETERS_H
#define SW_IMPORT_ONNX_PARAMETERS_H

#include "import/onnx/survey.h"

/* Settles the kind and names of a value's node: a new constant, or an input. */
void sw_classify_leaf(const sw_onnx_survey *survey, sw_arena *arena, const sw_onnx_value *value,
                      int pass_set);

/* Whether the node is a Constant that stores a weight, and so stands for an initializer. */
bool sw_onnx_op_stores_weight(const sw_onnx_survey *survey, const sw_onnx_op *op);

/* Whether the value's leaf holds quantised weights. */
bool sw_onnx_holds_levels(const sw_onnx_value *value);

/* Whether the node's result stands for an initializer that the file does not store. */
bool sw_onnx_op_repeats_initializer(const sw_onnx_survey *survey, const sw_onnx_op *op);
bool sw_onnx_op_fills_initializer(const sw_onnx_survey *survey, const sw_onnx_op *op);

#endif
