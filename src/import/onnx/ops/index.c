/* index.c - operators that read, write or find elements by position. */
#include "import/onnx/compose.h"

#include <inttypes.h>

static int first_input_axis(sw_call *c, int otherwise)
{
    return sw_call_axis(c, sw_call_int(c, "axis", otherwise), c->input[0]->shape.rank);
}

static sw_node *gather(sw_call *c)
{
    int axis = first_input_axis(c, 0);
    return sw_call_failed(c) ? NULL : sw_build_gather(c->b, c->input[0], c->input[1], axis);
}

static sw_node *gather_elements(sw_call *c)
{
    int axis = first_input_axis(c, 0);
    return sw_call_failed(c) ? NULL
                             : sw_build_gather_elements(c->b, c->input[0], c->input[1], axis);
}

static sw_node *gather_nd(sw_call *c)
{
    int64_t batch = sw_call_int(c, "batch_dims", 0);
    if (batch < 0 || batch >= SW_MIN(c->input[0]->shape.rank, c->input[1]->shape.rank))
        return sw_build_fail(c->b, "batch_dims, %" PRId64 ", must be less than both ranks", batch);
    return sw_build_gather_nd(c->b, c->input[0], c->input[1], (int)batch);
}

enum { BY_ELEMENTS, BY_TUPLES };

static sw_node *scatter_into(sw_call *c, sw_combiner combiner, sw_node *data, sw_node *updates)
{
    if (c->row->variant == BY_TUPLES)
        return sw_build_scatter_nd(c->b, combiner, data, c->input[1], updates);
    int axis = first_input_axis(c, 0);
    return sw_call_failed(c)
               ? NULL
               : sw_build_scatter_elements(c->b, combiner, data, c->input[1], updates, axis);
}

/* A mean counts the element that was there too. */
static sw_node *scatter(sw_call *c)
{
    enum { MEAN = 5 };
    static const char *const names[] = {"none", "add", "mul", "min", "max", "mean", NULL};
    static const sw_combiner named[] = {SW_NO_COMBINER, SW_SUM,     SW_PRODUCT,
                                        SW_MINIMUM,     SW_MAXIMUM, SW_SUM};
    const int reduction = sw_call_choice(c, "reduction", names);
    sw_node *data = c->input[0], *updates = c->input[2];
    if (reduction != MEAN)
        return scatter_into(c, named[reduction], data, updates);
    const sw_dtype wide = !sw_dtype_is_float(data->dtype) ? SW_I64
                          : data->dtype == SW_F64         ? SW_F64
                                                          : SW_F32;
    sw_node *sums = scatter_into(c, SW_SUM, sw_build_cast(c->b, data, wide),
                                 sw_build_cast(c->b, updates, wide));
    sw_node *counts = scatter_into(c, SW_SUM, sw_build_fill(c->b, wide, &data->shape, 1),
                                   sw_build_fill(c->b, wide, &updates->shape, 1));
    return sw_build_cast(c->b, SW_MAP(c->b, wide == SW_I64 ? "div_floor" : "div", sums, counts),
                         data->dtype);
}

static sw_node *top_k(sw_call *c)
{
    sw_node *x = c->input[0];
    int axis = first_input_axis(c, -1);
    int64_t count = sw_to_integer(sw_call_scalar(c, "k", 1, (double)sw_call_int(c, "k", -1)));
    if (sw_call_failed(c) || count < 0 || count > x->shape.dim[axis])
        return sw_build_fail(c->b, "cannot take %" PRId64 " elements along axis %d of %s", count,
                             axis, sw_shape_text(c->scratch, &x->shape));
    c->output[1] = sw_build_arg_sort(c->b, x, axis, count, sw_call_int(c, "largest", 1));
    return sw_build_gather_elements(c->b, x, c->output[1], axis);
}

static sw_node *arg_extreme(sw_call *c)
{
    sw_node *x = c->input[0];
    int axis = first_input_axis(c, 0);
    bool last = sw_call_int(c, "select_last_index", 0), keep = sw_call_int(c, "keepdims", 1);
    if (sw_call_failed(c) || !x->shape.dim[axis])
        return sw_build_fail(c->b, "axis %d is empty", axis);
    int64_t size = x->shape.dim[axis];
    sw_shape shape = {0};
    for (int d = 0; d < x->shape.rank; d++)
        if (d != axis || keep)
            sw_shape_append(&shape, d == axis ? 1 : x->shape.dim[d]);
    if (last)
        x = sw_build_slice(c->b, x, axis, size - 1, size, -1);
    sw_node *position = sw_build_arg_sort(c->b, x, axis, 1, c->row->variant == SW_MAXIMUM);
    if (last)
        position = SW_MAP(c->b, "sub", sw_build_scalar(c->b, SW_I64, (double)(size - 1)), position);
    return sw_build_reshape(c->b, position, &shape);
}

static sw_node *one_hot(sw_call *c)
{
    const sw_shape *from = &c->input[0]->shape;
    int rank = from->rank + 1, axis = sw_call_axis(c, sw_call_int(c, "axis", -1), rank);
    int64_t depth = sw_to_integer(sw_call_scalar(c, "depth", 1, 1)), sizes[SW_MAX_RANK + 1];
    if (depth < 1 || depth > SW_MAX_ELEMENTS)
        return sw_build_fail(c->b, "its depth, %" PRId64 ", is out of range", depth);
    for (int d = 0, next = 0; d < rank; d++)
        sizes[d] = d == axis ? 1 : from->dim[next++];
    sw_node *index = sw_call_reshape(c, sw_build_cast(c->b, c->input[0], SW_I64), sizes, rank);
    if (!index)
        return NULL;
    if (c->model->opset >= 11) /* before that, a negative index is out of range */
        index = SW_MAP(c->b, "where", sw_call_with(c, "less", index, 0),
                       sw_call_with(c, "add", index, (double)depth), index);
    sw_node *classes = sw_call_along(c, sw_build_iota(c->b, SW_I64, depth, 0, 1), axis, rank);
    sw_node *values = SW_RESHAPE(c, c->input[2], 2);
    sw_node *off = sw_build_slice(c->b, values, 0, 0, 1, 1);
    sw_node *on = sw_build_slice(c->b, values, 0, 1, 1, 1);
    return SW_MAP(c->b, "where", SW_MAP(c->b, "equal", index, classes), on, off);
}

static sw_node *triangle(sw_call *c)
{
    sw_node *x = c->input[0];
    bool upper = sw_call_int(c, "upper", 1);
    double diagonal = sw_call_scalar(c, "k", 1, 0);
    if (!sw_call_has_rank(c, 0, 2, SW_MAX_RANK))
        return NULL;
    const int64_t *size = &x->shape.dim[x->shape.rank - 2];
    sw_node *lower = sw_call_lower_triangle(c, size[0], size[1], diagonal - upper);
    sw_node *zero = sw_build_scalar(c->b, x->dtype, 0);
    return SW_MAP(c->b, "where", lower, upper ? zero : x, upper ? x : zero);
}

static sw_node *hardmax(sw_call *c)
{
    sw_node *x = c->input[0];
    const sw_shape *shape = &x->shape;
    bool as_matrix = c->model->opset < 13;
    int axis = first_input_axis(c, as_matrix ? 1 : -1), end = as_matrix ? shape->rank : axis + 1;
    if (sw_call_failed(c))
        return NULL;
    int64_t size = sw_shape_span(shape, axis, end);
    sw_node *rows = SW_RESHAPE(c, x, sw_shape_span(shape, 0, axis), size,
                               sw_shape_span(shape, end, shape->rank));
    sw_node *best = sw_build_arg_sort(c->b, rows, 1, 1, true);
    sw_node *is_best = SW_MAP(c->b, "equal", best, sw_call_positions(c, size, 1, 3));
    return sw_build_reshape(c->b, sw_build_cast(c->b, is_best, x->dtype), shape);
}

static sw_node *eye_like(sw_call *c)
{
    const sw_node *x = c->input[0];
    if (!sw_call_has_rank(c, 0, 2, 2))
        return NULL;
    sw_node *rows = sw_call_positions(c, x->shape.dim[0], 0, 2);
    rows = sw_call_with(c, "add", rows, (double)sw_call_int(c, "k", 0));
    sw_node *eye = SW_MAP(c->b, "equal", rows, sw_call_positions(c, x->shape.dim[1], 1, 2));
    return sw_build_cast(c->b, eye, sw_call_dtype(c, "dtype", x->dtype));
}

static sw_node *reverse_sequence(sw_call *c)
{
    sw_node *x = c->input[0];
    int rank = x->shape.rank, time = sw_call_axis(c, sw_call_int(c, "time_axis", 0), 2);
    if (!sw_call_has_rank(c, 0, 2, SW_MAX_RANK) || sw_call_int(c, "batch_axis", 1) != !time)
        return sw_build_fail(c->b, "its time and batch axes must be 0 and 1, in either order");
    sw_node *lengths = sw_call_along(c, SW_INPUT_OF_SHAPE(c, 1, x->shape.dim[!time]), !time, rank);
    sw_node *steps = sw_call_positions(c, x->shape.dim[time], time, rank);
    sw_node *mirrored = sw_call_with(c, "sub", SW_MAP(c->b, "sub", lengths, steps), 1);
    sw_node *source = SW_MAP(c->b, "where", SW_MAP(c->b, "less", steps, lengths), mirrored, steps);
    return sw_build_gather_elements(c->b, x, sw_build_expand(c->b, source, &x->shape), time);
}

static sw_node *update_cache(sw_call *c)
{
    static const char *const modes[] = {"linear", "circular", NULL};
    sw_node *cache = c->input[0], *update = c->input[1];
    int rank = cache->shape.rank, axis = first_input_axis(c, -2);
    if (sw_call_failed(c) || !sw_call_has_rank(c, 1, rank, rank))
        return NULL;
    sw_node *target = sw_call_positions(c, update->shape.dim[axis], axis, rank);
    target = sw_call_add_any(
        c, target, sw_call_along(c, SW_INPUT_OF_SHAPE(c, 2, cache->shape.dim[0]), 0, rank));
    if (sw_call_choice(c, "mode", modes))
        target = sw_call_with(c, "mod", target, (double)cache->shape.dim[axis]);
    return sw_build_scatter_elements(c->b, SW_NO_COMBINER, cache,
                                     sw_build_expand(c->b, target, &update->shape), update, axis);
}

const sw_onnx_row sw_onnx_index_rows[] = {
    {"ArgMax", arg_extreme, 1, 1, "axis keepdims select_last_index", .variant = SW_MAXIMUM},
    {"ArgMin", arg_extreme, 1, 1, "axis keepdims select_last_index", .variant = SW_MINIMUM},
    {"EyeLike", eye_like, 1, 1, "dtype k"},
    {"Gather", gather, 2, 2, "axis"},
    {"GatherElements", gather_elements, 2, 2, "axis"},
    {"GatherND", gather_nd, 2, 2, "batch_dims"},
    {"Hardmax", hardmax, 1, 1, "axis"},
    {"OneHot", one_hot, 3, 3, "axis", SW_OPERAND(1) | SW_OPERAND(2)},
    {"ReverseSequence", reverse_sequence, 2, 2, "batch_axis time_axis"},
    {"Scatter", scatter, 3, 3, "axis", .variant = BY_ELEMENTS},
    {"ScatterElements", scatter, 3, 3, "axis reduction", .variant = BY_ELEMENTS},
    {"ScatterND", scatter, 3, 3, "reduction", .variant = BY_TUPLES},
    {"TensorScatter", update_cache, 2, 3, "axis mode"},
    {"TopK", top_k, 1, 2, "axis k largest sorted", SW_OPERAND(1)},
    {"Trilu", triangle, 1, 2, "upper", SW_OPERAND(1)},
    {0},
};
