/* views.c - operators that only move elements. The traced shape of a result says how far. */
#include <string.h>

#include "import/torch/aten.h"

static sw_node *same(sw_aten *a)
{
    return sw_aten_tensor(a, 0);
}

static sw_node *reshape(sw_aten *a)
{
    return sw_build_reshape(a->b, sw_aten_tensor(a, 0), &a->shape);
}

static sw_node *expand(sw_aten *a)
{
    return sw_build_expand(a->b, sw_aten_tensor(a, 0), &a->shape);
}

static sw_node *permute(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    int order[SW_MAX_RANK] = {0};
    sw_call_axis_list(a->c, order, sw_aten_integers(a, 1), x->shape.rank);
    return sw_build_transpose(a->b, x, order);
}

static sw_node *transpose(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    if (x->shape.rank < 2)
        return x;
    return a->row->variant ? sw_call_swap(a->c, x, 0, 1)
                           : sw_call_swap(a->c, x, sw_aten_axis(a, 1, x), sw_aten_axis(a, 2, x));
}

/* A bound as Python reads it. */
static int64_t bound(sw_aten *a, int place, int64_t otherwise, int64_t size)
{
    const int64_t given = sw_aten_integer(a, place, otherwise);
    return given < 0 ? SW_MAX(given + size, 0) : SW_MIN(given, size);
}

static sw_node *slice(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const int axis = sw_aten_axis(a, 1, x);
    const int64_t size = x->shape.dim[axis], start = bound(a, 2, 0, size),
                  length = bound(a, 3, size, size) - start, step = sw_aten_integer(a, 4, 1);
    if (step < 1)
        return sw_build_fail(a->b, "its step is not positive");
    return sw_build_slice(a->b, x, axis, start, length > 0 ? (length - 1) / step + 1 : 0, step);
}

static int64_t position(sw_aten *a, int place, int64_t size)
{
    const int64_t index = sw_aten_integer(a, place, 0);
    return index < 0 ? index + size : index;
}

static sw_node *pick(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const int axis = sw_aten_axis(a, 1, x);
    return sw_call_pick(a->c, x, axis, position(a, 2, x->shape.dim[axis]));
}

/* What a write leaves of x. A blank tensor that is filled piece by piece is then not read at all.
 */
static sw_node *untouched(sw_builder *b, sw_node *x, int axis, int64_t start, int64_t count)
{
    sw_shape shape = x->shape;
    shape.dim[axis] = count;
    if (x->kind == SW_CONSTANT && x->data.uniform && sw_dtype_is_float(x->dtype) && count >= 0)
        return sw_build_fill(b, x->dtype, &shape, sw_constant_at(x, 0));
    int64_t first = 0;
    for (int i = 0; x->op && !strcmp(x->op->name, "concat") && i < x->input_count; i++) {
        const int64_t size = x->input[i]->shape.dim[axis];
        if (size < x->shape.dim[axis] && first == start && size == count)
            return x->input[i];
        first += size;
    }
    return sw_build_slice(b, x, axis, start, count, 1);
}

/* x, with `part` in the places from `start` on that are `step` apart. */
static sw_node *replace(sw_aten *a, sw_node *x, sw_node *part, int axis, int64_t start,
                        int64_t step)
{
    if (sw_call_failed(a->c) || part->shape.rank != x->shape.rank || start < 0 ||
        start > x->shape.dim[axis])
        return sw_build_fail(a->b, "the part does not fit the tensor");
    const int64_t count = part->shape.dim[axis], end = start + count;
    if (step != 1) {
        sw_node *places = sw_build_iota(a->b, SW_I64, count, (double)start, (double)step);
        places = sw_call_along(a->c, places, axis, x->shape.rank);
        return sw_build_scatter_elements(a->b, SW_NO_COMBINER, x,
                                         sw_build_expand(a->b, places, &part->shape), part, axis);
    }
    sw_node *before = untouched(a->b, x, axis, 0, start);
    sw_node *after = untouched(a->b, x, axis, end, x->shape.dim[axis] - end);
    return sw_build_concat(a->b, (sw_node *[]){before, part, after}, 3, axis);
}

static sw_node *slice_scatter(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0), *part = sw_aten_operand(a, 1, a->dtype);
    const int axis = sw_aten_axis(a, 2, x);
    return replace(a, x, part, axis, bound(a, 3, 0, x->shape.dim[axis]), sw_aten_integer(a, 5, 1));
}

static sw_node *select_scatter(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const int axis = sw_aten_axis(a, 2, x);
    sw_node *part = sw_call_new_axis(a->c, sw_aten_operand(a, 1, a->dtype), axis);
    return replace(a, x, part, axis, position(a, 3, x->shape.dim[axis]), 1);
}

/* An empty part may have any rank. The variant says that the axis is new. */
static sw_node *join(sw_aten *a)
{
    const sw_nodes given = sw_aten_tensors(a, 0);
    const int axis = sw_call_axis(a->c, sw_aten_integer(a, 1, 0), a->shape.rank);
    sw_nodes parts = {0};
    SW_EACH_NODE (part, given)
        if (sw_shape_elements(&part->shape))
            SW_PUSH(a->c->scratch, parts, sw_build_cast(a->b, part, a->dtype));
    if (!parts.count)
        return sw_build_fill(a->b, a->dtype, &a->shape, 0);
    return a->row->variant ? sw_call_stack(a->c, &parts, axis)
                           : sw_build_concat(a->b, parts.at, parts.count, axis);
}

/* Each axis that repeats gains one before it, which is broadcast and then merged. */
static sw_node *repeat(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const sw_integers times = sw_aten_integers(a, 1);
    int64_t narrow[2 * SW_MAX_RANK], wide[2 * SW_MAX_RANK];
    int rank = 0;
    for (int d = 0; d < SW_MIN(times.count, SW_MAX_RANK); d++) {
        const int own = d - (times.count - x->shape.rank);
        if (times.at[d] != 1) {
            narrow[rank] = 1;
            wide[rank++] = times.at[d];
        }
        narrow[rank] = wide[rank] = own < 0 ? 1 : x->shape.dim[own];
        rank++;
    }
    const sw_shape spread = sw_call_shape(a->c, wide, rank);
    x = sw_build_expand(a->b, sw_call_reshape(a->c, x, narrow, rank), &spread);
    return sw_build_reshape(a->b, x, &a->shape);
}

static sw_node *flip(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const sw_shape shape = x->shape;
    const unsigned axes = sw_aten_integers(a, 1).count ? sw_aten_axes(a, 1, x) : 0;
    for (int d = 0; d < shape.rank; d++)
        if (axes >> d & 1)
            x = sw_build_slice(a->b, x, d, shape.dim[d] - 1, shape.dim[d], -1);
    return x;
}

/* Pairs run from the last axis backwards, and negative padding cuts. */
static sw_node *pad(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const sw_integers pads = sw_aten_integers(a, 1);
    for (int i = 0, axis = x->shape.rank - 1; x && i + 1 < pads.count && axis >= 0;
         i += 2, axis--) {
        const int64_t before = pads.at[i], after = pads.at[i + 1], size = x->shape.dim[axis];
        if (before < -size || after < -size)
            return sw_call_unsupported(a->c, "it cuts more than a whole axis");
        x = sw_build_slice(a->b, x, axis, -SW_MIN(before, 0),
                           size + SW_MIN(before, 0) + SW_MIN(after, 0), 1);
        x = sw_build_pad(a->b, x, axis, SW_MAX(before, 0), SW_MAX(after, 0),
                         sw_aten_number(a, 2, 0));
    }
    return x;
}

/* The variant says that the upper triangle is kept. */
static sw_node *triangle(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const int rank = x->shape.rank, is_upper = a->row->variant;
    if (rank < 2)
        return sw_build_fail(a->b, "it needs a matrix");
    sw_node *lower = sw_call_lower_triangle(a->c, x->shape.dim[rank - 2], x->shape.dim[rank - 1],
                                            sw_aten_number(a, 1, 0) - is_upper);
    return sw_call_keep(a->c, is_upper ? SW_MAP(a->b, "not", lower) : lower, x, 0);
}

const sw_aten_row sw_aten_view_rows[] = {
    {"alias clone contiguous lift_fresh_copy type_as _to_copy to.dtype to.dtype_layout to.device "
     "to.other prims::convert_element_type",
     same},
    {"view view_as reshape reshape_as _unsafe_view flatten.using_ints unflatten.int unsqueeze "
     "squeeze squeeze.dim squeeze.dims",
     reshape},
    {"expand expand_as broadcast_to", expand},
    {"permute", permute},
    {"transpose.int", transpose},
    {"t", transpose, .variant = 1},
    {"slice.Tensor", slice},
    {"select.int", pick},
    {"slice_scatter", slice_scatter},
    {"select_scatter", select_scatter},
    {"cat", join},
    {"stack", join, .variant = 1},
    {"repeat", repeat},
    {"flip", flip},
    {"constant_pad_nd", pad},
    {"tril", triangle},
    {"triu", triangle, .variant = 1},
    {0},
};
