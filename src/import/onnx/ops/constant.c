/* constant.c - operators whose results are known once sizes are bound. */
#include "import/onnx/call.h"

#include <math.h>

#include "import/onnx/codes.h"
#include "import/onnx/tensor.h"

static sw_node *stored_tensor(sw_call *c, const sw_pb_attribute *attribute)
{
    sw_node *leaf;
    sw_error cause;
    if (!sw_call_check(c, sw_tensor_leaf(&leaf, c->b->graph, attribute->t, c->model->path, &cause),
                       &cause))
        return NULL;
    leaf->name = c->b->name;
    leaf->module = c->b->module;
    c->result_code = sw_code_of(attribute->t->data_type);
    return leaf;
}

/* Integers that float64 would round are kept as bytes. */
static sw_node *integer_vector(sw_call *c, const int64_t *values, int count)
{
    double *numbers = SW_NEW(c->scratch, double, count);
    bool is_exact = true;
    for (int i = 0; i < count; i++)
        is_exact &= sw_is_exact_integer(numbers[i] = (double)values[i]);
    sw_node *vector = sw_build_constant(c->b, SW_I64, &(sw_shape){1, {count}}, numbers);
    if (vector && !is_exact)
        vector->data =
            (sw_data){.bytes = sw_copy(c->b->graph->arena, values, (size_t)count, sizeof *values),
                      .stored_as = SW_I64};
    return vector;
}

static sw_node *integer_scalar(sw_call *c, int64_t value)
{
    if (sw_is_exact_integer((double)value))
        return sw_build_scalar(c->b, SW_I64, (double)value);
    sw_node *scalar = integer_vector(c, &value, 1);
    if (scalar)
        scalar->shape = (sw_shape){0};
    return scalar;
}

static sw_node *constant(sw_call *c)
{
    const sw_pb_attribute *tensor = sw_call_attribute(c, "value", SW_ATTRIBUTE_TENSOR);
    sw_numbers floats = sw_call_numbers(c, "value_floats", SW_NO_INPUT);
    sw_integers integers = sw_call_integers(c, "value_ints", SW_NO_INPUT);
    sw_shape shape =
        tensor ? sw_call_shape(c, tensor->t->dims, (int)tensor->t->n_dims) : (sw_shape){0};
    if (c->node->n_attribute != 1)
        return sw_build_fail(c->b, "it needs exactly one value");
    if (tensor)
        return sw_call_unpack(c, stored_tensor(c, tensor), sw_code_of(tensor->t->data_type),
                              &shape);
    if (floats.given)
        return sw_build_constant(c->b, SW_F32, &(sw_shape){1, {floats.count}}, floats.at);
    if (integers.given)
        return integer_vector(c, integers.at, integers.count);
    if (sw_call_attribute(c, "value_int", SW_ATTRIBUTE_INT))
        return integer_scalar(c, sw_call_int(c, "value_int", 0));
    return sw_build_scalar(c->b, SW_F32, sw_call_float(c, "value_float", 0));
}

static sw_node *constant_of_shape(sw_call *c)
{
    const sw_pb_attribute *tensor = sw_call_attribute(c, "value", SW_ATTRIBUTE_TENSOR);
    sw_node *filler = tensor ? stored_tensor(c, tensor) : NULL;
    double value = 0;
    if (filler && (sw_shape_elements(&filler->shape) != 1 || !sw_leaf_element(&value, filler, 0)))
        return sw_build_fail(c->b, "attribute 'value' must hold one element");
    if (c->result_code)
        value = fmod(value, 1 << c->result_code->bits);
    sw_integers sizes = sw_call_integers(c, "shape", 0);
    sw_shape shape = sw_call_shape(c, sizes.at, sizes.count);
    if (filler && sw_call_would_round(c, filler, value))
        return sw_build_expand(c->b, sw_call_reshape(c, filler, NULL, 0), &shape);
    return sw_call_failed(c) ? NULL
                             : sw_build_fill(c->b, filler ? filler->dtype : SW_F32, &shape, value);
}

static int clamp_axis(int64_t axis, int rank)
{
    return (int)(axis < 0 ? SW_MAX(axis + rank, 0) : SW_MIN(axis, rank));
}

static sw_node *shape_of(sw_call *c)
{
    const sw_shape *shape = &c->input[0]->shape;
    int first = clamp_axis(sw_call_int(c, "start", 0), shape->rank);
    int end = clamp_axis(sw_call_int(c, "end", shape->rank), shape->rank);
    return integer_vector(c, shape->dim + first, SW_MAX(end - first, 0));
}

static sw_node *size_of(sw_call *c)
{
    return sw_build_scalar(c->b, SW_I64, (double)sw_shape_elements(&c->input[0]->shape));
}

/* A range of 64-bit integers that float64 would round. Its length comes from the exact bits. */
static sw_node *wide_range(sw_call *c, bool descends)
{
    enum { START, LIMIT, DELTA };
    const sw_dtype dtype = c->input[START]->dtype;
    const uint64_t sign = sw_dtype_is_signed(dtype) ? UINT64_C(1) << 63 : 0;
    uint64_t bits[DELTA + 1];
    for (int i = START; i <= DELTA; i++)
        if (!sw_constant_bits(&bits[i], c->input[i], 0))
            return sw_call_unsupported(c, "'%s' is computed from integers beyond 2^53",
                                       c->node->input[i]);
    const uint64_t low = bits[descends ? LIMIT : START] ^ sign,
                   high = bits[descends ? START : LIMIT] ^ sign,
                   step = descends ? -bits[DELTA] : bits[DELTA],
                   count = low < high ? (high - low - 1) / step + 1 : 0;
    if (count > (uint64_t)SW_MAX_ELEMENTS)
        return sw_build_fail(c->b, "it has too many steps");
    sw_node *steps = sw_build_iota(c->b, dtype, (int64_t)count, 0, 1);
    return SW_MAP(c->b, "add", SW_MAP(c->b, "mul", steps, c->input[DELTA]), c->input[START]);
}

static sw_node *range(sw_call *c)
{
    double start = sw_call_scalar(c, "start", 0, 0);
    double limit = sw_call_scalar(c, "limit", 1, 0);
    double delta = sw_call_scalar(c, "delta", 2, 1);
    if (delta != 0 && sw_call_would_round(c, c->input[0], fabs(start) + fabs(limit)))
        return wide_range(c, delta < 0);
    double count = delta == 0 ? NAN : ceil((limit - start) / delta);
    if (sw_call_failed(c) || !(count <= (double)SW_MAX_ELEMENTS))
        return sw_build_fail(c->b, "there are too many steps of %g from %g to %g", delta, start,
                             limit);
    return sw_build_iota(c->b, c->input[0]->dtype, (int64_t)fmax(count, 0), start, delta);
}

const sw_onnx_row sw_onnx_constant_rows[] = {
    {"Constant", constant, 0, 0, "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", constant_of_shape, 1, 1, "value", SW_OPERAND(0)},
    {"Range", range, 3, 3, "stash_type", SW_OPERAND(0) | SW_OPERAND(1) | SW_OPERAND(2)},
    {"Shape", shape_of, 1, 1, "start end", SW_OPERAND(0)},
    {"Size", size_of, 1, 1, "", SW_OPERAND(0)},
    {0},
};
