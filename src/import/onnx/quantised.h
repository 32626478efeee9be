/* quantised.h - which of a file's values are quantised weights, and which are their scales. */
#ifndef SW_IMPORT_ONNX_QUANTISED_H
#define SW_IMPORT_ONNX_QUANTISED_H

#include "import/onnx/survey.h"

/* Fills in each value's `quantised` and `packed_count`. */
void sw_find_quantised(const sw_onnx_survey *survey);

#endif
