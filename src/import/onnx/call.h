/* call.h - one ONNX node, as the function that translates it sees it; and the table of those.
 *
 * 1. The inputs that a row requires are there. Optional ones that are left out are NULL.
 * 2. Readers of attributes and settings record a failure in the builder, and then return a
 *    harmless value. A translation checks sw_call_failed before it relies on what they gave.
 */
#ifndef SW_IMPORT_ONNX_CALL_H
#define SW_IMPORT_ONNX_CALL_H

#include <limits.h>

#include "import/onnx/model.h"
#include "ops/build.h"

typedef struct sw_call sw_call;
typedef struct sw_code sw_code;

enum { SW_ANY_COUNT = INT_MAX, SW_NO_INPUT = -1, SW_MOST_PLACES = 16 };

typedef struct {
    const char *type;
    sw_node *(*translate)(sw_call *c); /* returns the first output */
    int least_inputs, most_inputs;
    const char *attributes; /* all that it knows, between spaces; any other is not supported */
    unsigned settings;      /* inputs that give shapes, axes or stored statistics: never weights */
    const char *function;   /* these two tell apart rows that share a translation */
    int variant;
    unsigned selectors; /* inputs whose values decide a result's size */
    bool reads_list;    /* its first input is a sequence of tensors */
} sw_onnx_row;

/* The tables of translations. Each ends with an empty row. The last are ONNX Runtime's, in the
 * domain com.microsoft. */
extern const sw_onnx_row sw_onnx_attention_rows[], sw_onnx_constant_rows[], sw_onnx_control_rows[],
    sw_onnx_index_rows[], sw_onnx_loss_rows[], sw_onnx_map_rows[], sw_onnx_norm_rows[],
    sw_onnx_product_rows[], sw_onnx_quantize_rows[], sw_onnx_recurrent_rows[],
    sw_onnx_reduce_rows[], sw_onnx_resize_rows[], sw_onnx_sample_rows[], sw_onnx_signal_rows[],
    sw_onnx_select_rows[], sw_onnx_sequence_rows[], sw_onnx_random_rows[], sw_onnx_view_rows[],
    sw_onnx_window_rows[];
extern const sw_onnx_row sw_onnx_fused_rows[], sw_onnx_fused_attention_rows[];

/* Our own domain: its Attention, and a row that stands for every operator of the catalog. */
extern const sw_onnx_row sw_onnx_own_attention_row, sw_onnx_named_row;

typedef struct sw_importer sw_importer;

/* The arrays have at least SW_MOST_PLACES entries. */
struct sw_call {
    sw_builder *b;
    sw_arena *scratch;
    const sw_onnx_model *model;
    int pass_set; /* a translation that a later set changed keeps its old form for earlier ones */
    const sw_pb_node *node;
    const sw_onnx_row *row;
    sw_node **input, **output;
    const sw_code **code, *result_code;   /* by input, and of all outputs; NULL for plain types */
    const sw_nodes *parts, *result_parts; /* of the first input and output, if those are lists */
    bool *wanted;                         /* by output: something reads it */
    int input_count, output_count;
    double work;           /* spent on working out constants */
    bool unsupported;      /* the failure is our lack, not the file's fault */
    bool has_body;         /* its nodes were checked as the body's */
    const char *cut_short; /* a sentence, if it is a Slice that ran past a stored tensor's end */
    sw_importer *importer;
};

/* Checks the node against its row, and fills in the wanted outputs or fails. */
void sw_call_translate(sw_call *c);

/* The subgraph in an attribute. Each run adds its operators again, but its weights are shared. */
typedef struct {
    sw_importer *importer;
    int input_count, output_count;
} sw_body;

bool sw_call_open_body(sw_call *c, sw_body *out, const char *attribute);
bool sw_call_run_body(sw_call *c, const sw_body *body, sw_node *const *inputs, sw_node **outputs);

bool sw_call_failed(const sw_call *c);

/* Fails for a valid form that we cannot express. */
sw_node *sw_call_unsupported(sw_call *c, const char *format, ...) SW_PRINTF(2, 3);

/* Takes on the failure of a function that wrote to a separate error. True if there was none. */
bool sw_call_check(sw_call *c, sw_status status, const sw_error *cause);

typedef enum {
    SW_ATTRIBUTE_FLOAT = 1,
    SW_ATTRIBUTE_INT = 2,
    SW_ATTRIBUTE_STRING = 3,
    SW_ATTRIBUTE_TENSOR = 4,
    SW_ATTRIBUTE_GRAPH = 5,
    SW_ATTRIBUTE_FLOATS = 6,
    SW_ATTRIBUTE_INTS = 7,
    SW_ATTRIBUTE_STRINGS = 8,
} sw_attribute_type;

/* An attribute by name; NULL if it is absent. */
const sw_pb_attribute *sw_call_attribute(sw_call *c, const char *name, sw_attribute_type type);
int64_t sw_call_int(sw_call *c, const char *name, int64_t otherwise);
double sw_call_float(sw_call *c, const char *name, double otherwise);

/* An attribute that names an element type. */
sw_dtype sw_call_dtype(sw_call *c, const char *name, sw_dtype otherwise);

/* The position of a string among the NULL-terminated `choices`, of which the first is the default.
 */
int sw_call_choice(sw_call *c, const char *name, const char *const *choices);

typedef struct {
    const double *at;
    int count;
    bool given;
} sw_numbers;

typedef struct {
    const int64_t *at;
    int count;
    bool given;
} sw_integers;

/* The values of x; NULL unless they follow from constants alone, and cheaply. Like the builders, it
 * takes a NULL. */
const double *sw_call_values(sw_call *c, const sw_node *x);

/* The same, for values that decide a size or a path. In a run they may follow from weights too. */
const double *sw_call_deciding_values(sw_call *c, const sw_node *x);

/* What the user can do about a value that is needed on import, but depends on data. */
const char *sw_call_way_on(const sw_call *c, const sw_node *x);

/* A setting: the values of the input if it is there, or else of the attribute `name`, which is how
 * older opsets give it. An input that depends on data is not supported. */
sw_numbers sw_call_numbers(sw_call *c, const char *name, int input);
sw_integers sw_call_integers(sw_call *c, const char *name, int input);
double sw_call_scalar(sw_call *c, const char *name, int input, double otherwise);

/* Whether `value`, read from `x`, is an integer that float64 may have rounded, so that a
 * translation must use the tensor itself. The first set of passes used the rounded value. */
static inline bool sw_call_would_round(const sw_call *c, const sw_node *x, double value)
{
    return c->pass_set >= 2 && !sw_call_failed(c) && !sw_dtype_is_float(x->dtype) &&
           !sw_is_exact_integer(value);
}

/* An axis in [-rank, rank), counted from the front. */
int sw_call_axis(sw_call *c, int64_t axis, int rank);

/* Distinct axes, in order; if none are given, all. Returns how many. */
int sw_call_axis_list(sw_call *c, int out[SW_MAX_RANK], sw_integers axes, int rank);
unsigned sw_call_axis_set(sw_call *c, sw_integers axes, int rank);
unsigned sw_axes_from(int first, int rank);

sw_shape sw_call_shape(sw_call *c, const int64_t *sizes, int rank);

/* Checks on a node's inputs. Each fails, and returns false, unless its claim holds. */
bool sw_call_has_inputs(sw_call *c, int first, int end);
bool sw_call_has_rank(sw_call *c, int input, int least, int most);
bool sw_call_has_count(sw_call *c, const char *name, int count, int needed);
bool sw_call_types_agree(sw_call *c, int first_input, int end_input);

/* Like the builders, these pass a NULL on. */
sw_node *sw_call_reshape(sw_call *c, sw_node *x, const int64_t *sizes, int rank);
#define SW_RESHAPE(c, x, ...)                                                                      \
    sw_call_reshape(c, x, (int64_t[]){__VA_ARGS__}, SW_COUNT(((int64_t[]){__VA_ARGS__})))

/* A vector, shaped to broadcast along `axis` of a tensor of `rank`. */
sw_node *sw_call_along(sw_call *c, sw_node *vector, int axis, int rank);

/* function(x, number), with the number in the type of x. */
sw_node *sw_call_with(sw_call *c, const char *function, sw_node *x, double number);

/* [rows, columns], true where column - row is at most `diagonal`. */
sw_node *sw_call_lower_triangle(sw_call *c, int64_t rows, int64_t columns, double diagonal);

#endif
