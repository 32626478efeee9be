#include "import/onnx/call.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "graph/reference.h"
#include "import/onnx/codes.h"
#include "import/onnx/tensor.h"

/* A setting is short, but may be computed from constants that were too large to fold. */
enum { LARGEST_SETTING_SOURCE = 1 << 20 };

/* Limits on folding one constant: its operators, and their elements and points. */
enum { MOST_CONSTANT_NODES = 256, MOST_CONSTANT_WORK = 1 << 24, LARGEST_FOLDED = 4096 };

bool sw_call_failed(const sw_call *c)
{
    return c->b->status != SW_OK;
}

sw_node *sw_call_unsupported(sw_call *c, const char *format, ...)
{
    sw_error cause;
    va_list args;
    va_start(args, format);
    vsnprintf(cause.message, sizeof cause.message, format, args);
    va_end(args);
    c->unsupported |= !sw_call_failed(c);
    return sw_build_fail(c->b, "%s", cause.message);
}

bool sw_call_check(sw_call *c, sw_status status, const sw_error *cause)
{
    if (status != SW_OK && !sw_call_failed(c)) {
        sw_build_fail(c->b, "%s", cause->message);
        c->b->status = status;
    }
    return status == SW_OK;
}

static bool lists_word(const char *list, const char *word)
{
    for (const char *at = list ? list : ""; *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (!strncmp(at, word, length) && !word[length])
            return true;
        at += length;
    }
    return false;
}

bool sw_call_has_inputs(sw_call *c, int first, int end)
{
    for (int i = first; i < end; i++)
        if (i >= c->input_count || !c->input[i]) {
            sw_build_fail(c->b, "input %d is missing", i);
            return false;
        }
    return true;
}

/* Other operators' older forms either mean the same, or have attributes that no row lists. */
static const char changed_in_opset_7[] = "BatchNormalization Dropout GRU LSTM PRelu RNN Upsample";

static void check_against_row(sw_call *c)
{
    const sw_onnx_row *row = c->row;
    int needed = row->most_inputs == SW_ANY_COUNT ? SW_MAX(c->input_count, 1) : row->least_inputs;
    if (c->model->opset && c->model->opset < 7 && lists_word(changed_in_opset_7, row->type))
        sw_call_unsupported(c,
                            "its form in opset %" PRId64
                            " is not supported (onnx.version_converter can raise it to 7)",
                            c->model->opset);
    if (c->input_count > row->most_inputs)
        sw_build_fail(c->b, "it has %d inputs, but takes at most %d", c->input_count,
                      row->most_inputs);
    sw_call_has_inputs(c, 0, needed);
    for (size_t a = 0; a < c->node->n_attribute; a++) {
        const char *name = c->node->attribute[a]->name;
        /* ONNX leaves names with two underscores to tools, for their own notes. */
        if (!lists_word(row->attributes, name) && !sw_starts_with(name, "__"))
            sw_call_unsupported(c, "attribute '%s' is not supported", name);
    }
}

/* Other operators would take codes for numbers. The first kind leave them as they are. */
static const char move_codes[] = "Concat Expand Flatten Gather GatherElements GatherND Identity "
                                 "Reshape Slice Split Squeeze Tile Transpose Unsqueeze";
static const char read_codes[] = "Cast CastLike DequantizeLinear If QuantizeLinear Shape Size";

static void check_codes(sw_call *c)
{
    bool moves = lists_word(move_codes, c->row->type), is_join = !strcmp(c->row->type, "Concat");
    c->result_code = moves ? c->code[0] : NULL;
    for (int i = moves; i < c->input_count; i++)
        if (is_join && c->code[i] != c->code[0])
            sw_build_fail(c->b, "its inputs differ in type");
        else if (c->code[i] && !is_join && !lists_word(read_codes, c->row->type))
            sw_call_unsupported(c, "its input of type %s is not supported", c->code[i]->name);
}

void sw_call_translate(sw_call *c)
{
    check_against_row(c);
    check_codes(c);
    if (!sw_call_failed(c))
        c->output[0] = c->row->translate(c);
    for (int i = 0; i < c->output_count; i++)
        if (c->wanted[i] && !c->output[i])
            sw_call_unsupported(c, "output %d is not supported", i);
}

static const sw_pb_attribute *find_attribute(const sw_call *c, const char *name)
{
    for (size_t a = 0; a < c->node->n_attribute; a++)
        if (!strcmp(c->node->attribute[a]->name, name))
            return c->node->attribute[a];
    return NULL;
}

const sw_pb_attribute *sw_call_attribute(sw_call *c, const char *name, sw_attribute_type type)
{
    static const char *const types[] = {
        [SW_ATTRIBUTE_FLOAT] = "a float",           [SW_ATTRIBUTE_INT] = "an integer",
        [SW_ATTRIBUTE_STRING] = "a string",         [SW_ATTRIBUTE_TENSOR] = "a tensor",
        [SW_ATTRIBUTE_FLOATS] = "a list of floats", [SW_ATTRIBUTE_INTS] = "a list of integers",
        [SW_ATTRIBUTE_GRAPH] = "a graph",           [SW_ATTRIBUTE_STRINGS] = "a list of strings"};
    const sw_pb_attribute *attribute = find_attribute(c, name);
    if (!attribute ||
        (attribute->type == (int32_t)type && (type != SW_ATTRIBUTE_TENSOR || attribute->t)))
        return attribute;
    sw_build_fail(c->b, "attribute '%s' must be %s", name, types[type]);
    return NULL;
}

int64_t sw_call_int(sw_call *c, const char *name, int64_t otherwise)
{
    const sw_pb_attribute *attribute = sw_call_attribute(c, name, SW_ATTRIBUTE_INT);
    return attribute ? attribute->i : otherwise;
}

double sw_call_float(sw_call *c, const char *name, double otherwise)
{
    const sw_pb_attribute *attribute = sw_call_attribute(c, name, SW_ATTRIBUTE_FLOAT);
    return attribute ? attribute->f : otherwise;
}

sw_dtype sw_call_dtype(sw_call *c, const char *name, sw_dtype otherwise)
{
    sw_error cause;
    int64_t code = sw_call_int(c, name, SW_NO_DTYPE);
    code = code ? code : otherwise;
    if (sw_code_of(code))
        sw_call_unsupported(c, "a result of type %s is not supported", sw_code_of(code)->name);
    return !sw_code_of(code) && sw_call_check(c, sw_check_element_type(code, &cause), &cause)
               ? (sw_dtype)code
               : SW_F32;
}

int sw_call_choice(sw_call *c, const char *name, const char *const *choices)
{
    const sw_pb_attribute *attribute = sw_call_attribute(c, name, SW_ATTRIBUTE_STRING);
    int choice = attribute && *attribute->s ? sw_word_index(attribute->s, choices) : 0;
    if (choice < 0)
        sw_call_unsupported(c, "%s '%s' is not supported", name, attribute->s);
    return SW_MAX(choice, 0);
}

/* An upper bound on the work of folding a constant; infinite once there are too many nodes. */
static double work_of(const sw_node *node, int *nodes)
{
    double work = (double)sw_shape_elements(&node->shape);
    if (++*nodes > MOST_CONSTANT_NODES)
        return INFINITY;
    if (node->op) {
        sw_shape extents = sw_rule_shape(&node->rule);
        work = fmax(work, sw_node_points(node, &extents));
    }
    for (int i = 0; i < node->input_count && isfinite(work); i++)
        work += work_of(node->input[i], nodes);
    return work;
}

const double *sw_call_values(sw_call *c, const sw_node *x)
{
    double *values = NULL;
    sw_error cause;
    const double work = sw_call_failed(c) ? INFINITY : work_of(x, &(int){0});
    if (work > MOST_CONSTANT_WORK)
        return NULL;
    sw_status status = sw_constant_values(&values, c->scratch, x, LARGEST_SETTING_SOURCE, &cause);
    c->work += values ? work : 0;
    return sw_call_check(c, status, &cause) ? values : NULL;
}

/* Ranges, broadcasts and fills grow with the bound sizes. If small ones were folded, each size
 * would give another graph, and need other kernels. */
static bool may_grow(const sw_node *node, int *visits_left)
{
    if (sw_shape_elements(&node->shape) > LARGEST_FOLDED || node->data.counts_steps ||
        node->is_running)
        return true;
    if (node->kind != SW_OPERATOR)
        return node->data.uniform && node->shape.rank > 1 && sw_shape_elements(&node->shape) > 1;
    bool grows = --*visits_left < 0 || !node->input_count ||
                 (node->op->is_view && node->rule.operand[0].count < node->rule.count);
    for (int i = 0; i < node->input_count && !grows; i++)
        grows = may_grow(node->input[i], visits_left);
    return grows;
}

sw_status sw_call_fold(sw_call *c, sw_node **node)
{
    enum { MOST_STEPS = 64 };
    const double *values = (*node)->kind == SW_OPERATOR && !may_grow(*node, &(int){MOST_STEPS})
                               ? sw_call_values(c, *node)
                               : NULL;
    if (values && (c->pass_set < 2 || !sw_folding_would_round(c->scratch, *node, LARGEST_FOLDED)))
        *node = sw_build_constant(c->b, (*node)->dtype, &(*node)->shape, values);
    return c->b->status;
}

const char *sw_call_way_on(const sw_call *c, const sw_node *x)
{
    const sw_nodes *nodes = &c->b->graph->nodes;
    bool *is_read = SW_NEW(c->scratch, bool, nodes->count), are_scalars = true;
    sw_text flags = {.arena = c->scratch};
    for (int id = x ? x->id : -1; id >= 0; id--) {
        const sw_node *node = nodes->at[id];
        if (!is_read[id] && node != x)
            continue;
        for (int i = 0; i < node->input_count; i++)
            is_read[node->input[i]->id] = true;
        are_scalars &= node->kind != SW_PARAMETER;
        if (node->kind == SW_INPUT) {
            are_scalars &= sw_shape_elements(&node->shape) == 1;
            sw_text_add(&flags, " --value %s=NUMBER", node->tensor);
        }
    }
    return are_scalars && flags.length
               ? sw_format(c->scratch, "add%s", flags.at)
               : "`run` without --plan or --steps works it out; to plan, make it a constant or a "
                 "scalar input of the model, and give that with --value";
}

static sw_numbers input_values(sw_call *c, const char *name, int input)
{
    const sw_node *source = c->input[input];
    const double *values = sw_call_deciding_values(c, source);
    if (values)
        return (sw_numbers){values, (int)sw_shape_elements(&source->shape), true};
    if (source->kind == SW_CONSTANT && !sw_node_has_values(source))
        sw_call_unsupported(c, "it needs the values of '%s' for its %s, and they are absent",
                            c->node->input[input], name);
    else
        sw_call_unsupported(c,
                            "its %s, '%s', depends on data but must be known before running (%s)",
                            name, c->node->input[input], sw_call_way_on(c, source));
    return (sw_numbers){0};
}

sw_numbers sw_call_numbers(sw_call *c, const char *name, int input)
{
    if (input != SW_NO_INPUT && c->input[input])
        return input_values(c, name, input);
    const sw_pb_attribute *attribute = sw_call_attribute(c, name, SW_ATTRIBUTE_FLOATS);
    if (!attribute)
        return (sw_numbers){0};
    double *values = SW_NEW(c->scratch, double, attribute->n_floats);
    for (size_t i = 0; i < attribute->n_floats; i++)
        values[i] = attribute->floats[i];
    return (sw_numbers){values, (int)attribute->n_floats, true};
}

sw_integers sw_call_integers(sw_call *c, const char *name, int input)
{
    if (input == SW_NO_INPUT || !c->input[input]) {
        const sw_pb_attribute *attribute = sw_call_attribute(c, name, SW_ATTRIBUTE_INTS);
        return attribute ? (sw_integers){attribute->ints, (int)attribute->n_ints, true}
                         : (sw_integers){0};
    }
    if (sw_dtype_is_float(c->input[input]->dtype))
        sw_build_fail(c->b, "its %s, '%s', must hold integers", name, c->node->input[input]);
    sw_numbers numbers = input_values(c, name, input);
    int64_t *values = SW_NEW(c->scratch, int64_t, numbers.count);
    for (int i = 0; i < numbers.count; i++)
        values[i] = sw_to_integer(numbers.at[i]);
    return (sw_integers){values, numbers.count, numbers.given};
}

double sw_call_scalar(sw_call *c, const char *name, int input, double otherwise)
{
    if (!c->input[input])
        return otherwise;
    sw_numbers numbers = input_values(c, name, input);
    return sw_call_has_count(c, name, numbers.count, 1) && numbers.at ? numbers.at[0] : otherwise;
}

int sw_call_axis(sw_call *c, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    sw_build_fail(c->b, "axis %" PRId64 " is out of range for %d dimensions", axis, rank);
    return 0;
}

int sw_call_axis_list(sw_call *c, int out[SW_MAX_RANK], sw_integers axes, int rank)
{
    unsigned seen = 0;
    int count = axes.given ? axes.count : rank;
    for (int i = 0; i < count; i++) {
        int axis = axes.given ? sw_call_axis(c, axes.at[i], rank) : i;
        if (seen >> axis & 1)
            sw_build_fail(c->b, "axis %d is listed twice", axis);
        if (sw_call_failed(c))
            return 0;
        seen |= 1U << axis;
        out[i] = axis;
    }
    return count;
}

unsigned sw_call_axis_set(sw_call *c, sw_integers axes, int rank)
{
    int list[SW_MAX_RANK], count = sw_call_axis_list(c, list, axes, rank);
    unsigned set = 0;
    for (int i = 0; i < count; i++)
        set |= 1U << list[i];
    return set;
}

unsigned sw_axes_from(int first, int rank)
{
    return (1U << rank) - (1U << first);
}

sw_shape sw_call_shape(sw_call *c, const int64_t *sizes, int rank)
{
    sw_shape shape = {0};
    sw_error cause;
    sw_call_check(c, sw_shape_from_sizes(&shape, sizes, (size_t)rank, &cause), &cause);
    return shape;
}

bool sw_call_has_rank(sw_call *c, int input, int least, int most)
{
    int rank = c->input[input]->shape.rank;
    if (rank >= least && rank <= most)
        return true;
    sw_build_fail(c->b, "'%s' has %d dimensions, but needs %s%d", c->node->input[input], rank,
                  least == most  ? ""
                  : rank < least ? "at least "
                                 : "at most ",
                  rank < least ? least : most);
    return false;
}

bool sw_call_has_count(sw_call *c, const char *name, int count, int needed)
{
    if (count != needed)
        sw_build_fail(c->b, "'%s' has %d values, but needs %d", name, count, needed);
    return count == needed;
}

bool sw_call_types_agree(sw_call *c, int first_input, int end_input)
{
    sw_dtype dtype = c->input[first_input]->dtype;
    for (int i = first_input + 1; i < end_input; i++)
        if (c->input[i] && c->input[i]->dtype != dtype) {
            sw_build_fail(c->b, "'%s' is %s but '%s' is %s", c->node->input[first_input],
                          sw_dtype_name(dtype), c->node->input[i],
                          sw_dtype_name(c->input[i]->dtype));
            return false;
        }
    return true;
}

sw_node *sw_call_reshape(sw_call *c, sw_node *x, const int64_t *sizes, int rank)
{
    sw_shape shape = sw_call_shape(c, sizes, rank);
    return sw_call_failed(c) ? NULL : sw_build_reshape(c->b, x, &shape);
}

sw_node *sw_call_along(sw_call *c, sw_node *vector, int axis, int rank)
{
    int64_t sizes[SW_MAX_RANK];
    if (!vector)
        return NULL;
    for (int d = axis; d < rank; d++)
        sizes[d - axis] = d == axis ? sw_shape_elements(&vector->shape) : 1;
    return sw_call_reshape(c, vector, sizes, rank - axis);
}

sw_node *sw_call_with(sw_call *c, const char *function, sw_node *x, double number)
{
    return x ? SW_MAP(c->b, function, x, sw_build_scalar(c->b, x->dtype, number)) : NULL;
}

sw_node *sw_call_lower_triangle(sw_call *c, int64_t rows, int64_t columns, double diagonal)
{
    sw_node *last = sw_call_along(c, sw_build_iota(c->b, SW_I64, rows, diagonal, 1), 0, 2);
    return SW_MAP(c->b, "less_equal", sw_build_iota(c->b, SW_I64, columns, 0, 1), last);
}
