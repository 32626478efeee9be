/* aten.h - one call of an ATen operator, as the function that translates it sees it; and the table
 * of those.
 *
 * 1. Arguments go by their position in the operator's schema.
 * 2. A reader of arguments records a failure in the builder, and then returns a harmless value.
 * 3. A translation need not give its result's type: the importer casts to it, and checks the shape.
 * 4. The Python package asks for this table, and has PyTorch decompose any operator that it lacks.
 */
#ifndef SW_IMPORT_TORCH_ATEN_H
#define SW_IMPORT_TORCH_ATEN_H

#include "base/json.h"
#include "import/onnx/compose.h"

#define SW_ATEN_PREFIX "aten::"

enum { SW_MOST_RESULTS = 4 };

typedef struct sw_aten sw_aten;

typedef struct {
    const char *names; /* between spaces; with a namespace only if that is not ATen's */
    sw_node *(*translate)(sw_aten *a); /* returns the first result */
    const char *text;                  /* these two tell apart rows that share a translation */
    int variant;
} sw_aten_row;

/* Each table ends with an empty row. */
extern const sw_aten_row sw_aten_map_rows[], sw_aten_view_rows[], sw_aten_index_rows[],
    sw_aten_reduce_rows[], sw_aten_layer_rows[];

/* Every operator's full name, as "aten::add.Tensor"; and the row of each. */
typedef struct {
    sw_strings names;
    SW_VEC(const sw_aten_row *) rows;
} sw_aten_table;

sw_aten_table sw_aten_list(sw_arena *arena);

struct sw_aten {
    sw_call *c; /* for the compositions of onnx/compose.h; it has no ONNX node */
    sw_builder *b;
    const sw_job *job;
    const sw_aten_row *row;
    const json_t *args;
    const sw_nodes *tensors; /* by their numbers in the file */
    sw_dtype dtype;          /* these two are of the first result that is read */
    sw_shape shape;
    sw_node *result[SW_MOST_RESULTS];
    const json_t *rule; /* the user's, for an operator without a translation; or NULL */
};

bool sw_aten_given(const sw_aten *a, int place);
bool sw_aten_is_tensor(const sw_aten *a, int place);

/* The first is never NULL; the second is, for None. A list has NULL for each None. */
sw_node *sw_aten_tensor(sw_aten *a, int place);
sw_node *sw_aten_optional(sw_aten *a, int place);
sw_nodes sw_aten_tensors(sw_aten *a, int place);

/* Every tensor among the arguments. */
sw_nodes sw_aten_all_tensors(sw_aten *a);

/* A tensor or a number, as a tensor of `dtype`. */
sw_node *sw_aten_operand(sw_aten *a, int place, sw_dtype dtype);

/* A number, a flag or a size; `otherwise` stands for None. */
double sw_aten_number(sw_aten *a, int place, double otherwise);
int64_t sw_aten_integer(sw_aten *a, int place, int64_t otherwise);
bool sw_aten_flag(sw_aten *a, int place);
const char *sw_aten_text(const sw_aten *a, int place); /* "" for None */

/* One integer counts as a list of one. */
sw_integers sw_aten_integers(sw_aten *a, int place);

/* An axis of x, counted from the front. An empty list of axes, or None, stands for all. */
int sw_aten_axis(sw_aten *a, int place, const sw_node *x);
unsigned sw_aten_axes(sw_aten *a, int place, const sw_node *x);

/* Adds a warning: "Node 'NAME' " and then the sentence. */
void sw_aten_warn(const sw_aten *a, const char *sentence);

#endif
