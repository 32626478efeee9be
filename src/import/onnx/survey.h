/* survey.h - what a model's file says of each node and value, gathered before any is translated.
 *
 * A survey that succeeds has checked that each value is defined once, before it is read.
 */
#ifndef SW_IMPORT_ONNX_SURVEY_H
#define SW_IMPORT_ONNX_SURVEY_H

#include "base/map.h"
#include "import/onnx/call.h"

typedef struct sw_onnx_op sw_onnx_op;

typedef struct {
    const char *name;
    const sw_pb_info *info;

    /* Its source is one of these three. */
    const sw_pb_tensor *initializer;
    const sw_onnx_op *producer;
    bool is_input;

    const sw_onnx_op *first_reader;
    int first_read_as; /* which of that reader's inputs */
    int reads;
    bool is_output;
    bool is_data; /* it reaches an output other than as a shape, an axis or a stored statistic */

    const char *mark;        /* the exporter's: PARAMETER, BUFFER, USER_INPUT...; or NULL */
    const char *folded_from; /* a Python list of the values that it was computed from; or NULL */

    sw_node *node;         /* once imported */
    const sw_code *code;   /* the type, if the node holds its codes */
    const sw_nodes *parts; /* if it is a list of tensors; its node then means nothing */
} sw_onnx_value;

struct sw_onnx_op {
    const sw_pb_node *node;
    const sw_onnx_row *row;          /* NULL for an operator that we do not know */
    sw_onnx_value **input, **output; /* NULL where one is left out */
    int input_count, output_count;
    const char *module;
};

typedef SW_VEC(sw_onnx_value *) sw_onnx_values;

typedef struct {
    const sw_onnx_model *model;
    sw_arena *arena;
    sw_map names; /* numbers the `values` */
    sw_onnx_values values;
    sw_onnx_values inputs, initializers, outputs; /* an input with a default is an initializer */
    sw_onnx_op *ops;
    int op_count;
    bool has_marks; /* the exporter said which values are parameters */
} sw_onnx_survey;

sw_status sw_onnx_survey_make(sw_onnx_survey *out, sw_arena *arena, const sw_onnx_model *model,
                              sw_error *err);

/* NULL if the model does not mention the name. */
sw_onnx_value *sw_onnx_find_value(const sw_onnx_survey *survey, const char *name);

bool sw_onnx_step_is(const sw_onnx_op *op, const char *type);

#endif
