/* survey.h - what a model's file says of each node and value, gathered before any is translated.
 *
 * A survey that succeeds has checked that each value is defined once, before it is read.
 */
#ifndef SW_IMPORT_ONNX_SURVEY_H
#define SW_IMPORT_ONNX_SURVEY_H

#include "base/map.h"
#include "import/onnx/call.h"

typedef struct sw_onnx_op sw_onnx_op;

/* How a value is read, directly or through views. A later role overrides an earlier one. */
typedef enum {
    SW_NOT_QUANTISED,
    SW_FACTOR, /* by a product of floats, perhaps after a cast and a scale */
    SW_SCALE,  /* as a scale or a zero point */
    SW_LEVELS, /* as quantised numbers */
} sw_quantised_role;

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
    bool is_data;    /* it reaches an output other than as a shape, an axis or a stored statistic */
    bool is_setting; /* its elements, not just its shape, decide a shape, an axis or a branch */
    sw_quantised_role quantised;
    int64_t packed_count; /* how many numbers its reader unpacks from it; or 0 */

    const char *mark;        /* the exporter's: PARAMETER, BUFFER, USER_INPUT...; or NULL */
    const char *folded_from; /* a Python list of the values that it was computed from; or NULL */

    sw_node *node;         /* once imported */
    const sw_code *code;   /* the type, if the node holds its codes */
    const sw_nodes *parts; /* if it is a list of tensors; its node then means nothing */
    const char *cut_short; /* of a Slice that it comes from, and that ran past a stored tensor */
} sw_onnx_value;

struct sw_onnx_op {
    const sw_pb_node *node;
    const sw_onnx_row *row;          /* NULL for an operator that we do not know */
    sw_onnx_value **input, **output; /* NULL where one is left out */
    int input_count, output_count;
    const char *module;
    bool *is_detached; /* by input; or NULL for none */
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

/* Puts back what the model's traces show: merged tensors get values of their own, and inputs are
 * marked as detached. */
void sw_onnx_survey_restore(sw_onnx_survey *survey);

/* The tensor that stores a value: an initializer, or a Constant's; or NULL. */
const sw_pb_tensor *sw_onnx_stored_tensor(const sw_onnx_value *value);

/* Whether the value is stored with two or more axes, in a type of at most 8 bits other than bool.
 */
bool sw_onnx_is_narrow_matrix(const sw_onnx_value *value);

/* NULL if the model does not mention the name. */
sw_onnx_value *sw_onnx_find_value(const sw_onnx_survey *survey, const char *name);

bool sw_onnx_step_is(const sw_onnx_op *op, const char *type);

#endif
