/* Operators by name that rearrange elements, or make them from their positions. */
#include <math.h>
#include <string.h>

#include "ops/catalog/use.h"

static sw_node *reshape(sw_use *u)
{
    sw_shape shape = sw_use_list(u, "shape", -1, -1), known = shape;
    int open = -1;
    for (int d = 0; d < shape.rank; d++)
        if (shape.dim[d] < 0 && open < 0)
            known.dim[open = d] = 1;
    if (open >= 0 && sw_shape_valid(&known) && sw_shape_elements(&known))
        shape.dim[open] = sw_shape_elements(&u->input[0]->shape) / sw_shape_elements(&known);
    return sw_build_reshape(u->b, u->input[0], &shape);
}

static sw_node *flatten(sw_use *u)
{
    const sw_shape *shape = &u->input[0]->shape;
    if (!sw_use_requires(u, shape->rank > 0, 0, "a dimension"))
        return NULL;
    return SW_SHAPED(u, u->input[0], shape->dim[0], sw_shape_span(shape, 1, shape->rank));
}

static sw_node *expand_dims(sw_use *u)
{
    return sw_use_unsqueeze(u, u->input[0], sw_use_axis(u, "axis", u->input[0]->shape.rank + 1));
}

static sw_node *squeeze(sw_use *u)
{
    const sw_shape *shape = &u->input[0]->shape;
    unsigned axes = sw_use_axes(u, "axis", shape->rank);
    for (int d = 0; d < shape->rank && !strcmp(sw_use_setting(u, "axis")->value, "all"); d++)
        axes &= ~((unsigned)(shape->dim[d] != 1) << d);
    return sw_use_squeeze(u, u->input[0], axes);
}

static sw_node *transpose(sw_use *u)
{
    sw_shape list = sw_use_list(u, "perm", u->input[0]->shape.rank, 0);
    int order[SW_MAX_RANK];
    for (int d = 0; d < SW_MAX_RANK; d++)
        order[d] = (int)list.dim[d];
    return sw_build_transpose(u->b, u->input[0], order);
}

static sw_node *broadcast(sw_use *u)
{
    sw_shape shape = sw_use_list(u, "shape", -1, 1);
    sw_node *result = sw_build_expand(u->b, u->input[0], &shape);
    sw_use_requires(u, !result || sw_shape_equal(&result->shape, &shape), 0,
                    "to broadcast to the given one");
    return result;
}

/* The copies of an element are adjacent, or else whole copies of the axis follow each other. */
static sw_node *repeat(sw_use *u, sw_node *x, int axis, int64_t times, bool are_adjacent)
{
    if (!sw_build_ok(u->b) || times == 1)
        return x;
    sw_shape shape = x->shape;
    x = sw_use_unsqueeze(u, x, axis + are_adjacent);
    if (!x)
        return NULL;
    sw_shape wide = x->shape;
    wide.dim[axis + are_adjacent] = times;
    x = sw_build_expand(u->b, x, &wide);
    shape.dim[axis] *= x ? times : 1;
    return sw_build_reshape(u->b, x, &shape);
}

static sw_node *repeat_elements(sw_use *u)
{
    int axis = sw_use_axis(u, "axis", u->input[0]->shape.rank);
    return repeat(u, u->input[0], axis, sw_use_integer(u, "rep", 1, SW_LARGEST_SETTING), true);
}

static sw_node *tile(sw_use *u)
{
    sw_node *x = u->input[0];
    sw_shape times = sw_use_list(u, "multiples", x->shape.rank, 1);
    for (int d = 0; d < times.rank; d++)
        x = repeat(u, x, d, times.dim[d], false);
    return x;
}

static sw_node *join(sw_use *u)
{
    const int rank = u->input[0]->shape.rank, is_stack = u->op->variant,
              axis = sw_use_axis(u, "axis", rank + is_stack);
    sw_node **parts = SW_NEW(u->arena, sw_node *, u->input_count);
    for (int i = 0; i < u->input_count; i++) {
        sw_use_requires(u, u->input[i]->shape.rank == rank, i, "the rank of the first input");
        parts[i] = is_stack ? sw_use_unsqueeze(u, u->input[i], axis) : u->input[i];
    }
    return sw_build_concat(u->b, parts, u->input_count, axis);
}

static sw_node *split(sw_use *u)
{
    enum { MOST_PARTS = 1 << 16 };
    sw_node *x = u->input[0];
    int axis = sw_use_axis(u, "axis", x->shape.rank);
    int64_t parts = sw_use_integer(u, "output_num", 1, MOST_PARTS),
            size = x->shape.dim[axis] / parts;
    sw_use_requires(u, x->shape.dim[axis] % parts == 0, 0, "to divide into equal parts");
    sw_node *first = sw_build_slice(u->b, x, axis, 0, size, 1);
    for (int64_t i = 1; i < parts; i++)
        sw_use_also(u, sw_build_slice(u->b, x, axis, i * size, size, 1));
    return first;
}

static sw_node *slice(sw_use *u)
{
    sw_node *x = u->input[0];
    const sw_shape shape = x->shape, begin = sw_use_list(u, "begin", shape.rank, 0),
                   size = sw_use_list(u, "size", shape.rank, -1);
    for (int d = 0; d < shape.rank; d++)
        x = sw_build_slice(u->b, x, d, begin.dim[d],
                           size.dim[d] < 0 ? shape.dim[d] - begin.dim[d] : size.dim[d], 1);
    return x;
}

/* As Python takes one end of a slice. */
static int64_t clamp_end(int64_t end, int64_t size, int64_t step)
{
    end += end < 0 ? size : 0;
    return SW_MAX(-(step < 0), SW_MIN(end, size - (step < 0)));
}

static sw_node *slice_as_python(sw_use *u, sw_node *x, int axis, int64_t begin, int64_t end,
                                int64_t step)
{
    if (!step)
        return sw_build_fail(u->b, "a stride is 0");
    int64_t size = x->shape.dim[axis], first = clamp_end(begin, size, step),
            count = (clamp_end(end, size, step) - first + step + (step < 0 ? 1 : -1)) / step;
    return sw_build_slice(u->b, x, axis, first, SW_MAX(count, 0), step);
}

/* Each entry of the lists is an ellipsis, a new axis, an index or a slice: the first that its bits
 * in the masks allow. */
static sw_node *strided_slice(sw_use *u)
{
    sw_node *x = u->input[0];
    const sw_shape begin = sw_use_list(u, "begin", -1, -SW_LARGEST_SETTING),
                   end = sw_use_list(u, "end", begin.rank, -SW_LARGEST_SETTING),
                   steps = sw_use_list(u, "strides", begin.rank, -SW_LARGEST_SETTING);
    const int64_t all = (INT64_C(1) << begin.rank) - 1,
                  from_start = sw_use_integer(u, "begin_mask", 0, all),
                  to_end = sw_use_integer(u, "end_mask", 0, all),
                  skips = sw_use_integer(u, "ellipsis_mask", 0, all),
                  added = sw_use_integer(u, "new_axis_mask", 0, all),
                  indexed = sw_use_integer(u, "shrink_axis_mask", 0, all);
    const int unnamed = x->shape.rank - __builtin_popcount((unsigned)(all & ~skips & ~added));
    if (skips & (skips - 1))
        return sw_build_fail(u->b, "there may be only one ellipsis");
    sw_use_requires(u, unnamed >= 0, 0, "a dimension for each begin");
    for (int i = 0, axis = 0; i < begin.rank && sw_build_ok(u->b); i++) {
        const int64_t far = steps.dim[i] < 0 ? -SW_MAX_ELEMENTS - 1 : SW_MAX_ELEMENTS;
        if (skips >> i & 1) {
            axis += unnamed;
        } else if (added >> i & 1) {
            x = sw_use_unsqueeze(u, x, axis++);
        } else if (indexed >> i & 1) {
            int64_t index = begin.dim[i] + (begin.dim[i] < 0 ? x->shape.dim[axis] : 0);
            x = sw_use_squeeze(u, sw_build_slice(u->b, x, axis, index, 1, 1), 1U << axis);
        } else {
            x = slice_as_python(u, x, axis++, from_start >> i & 1 ? -far - 1 : begin.dim[i],
                                to_end >> i & 1 ? far : end.dim[i], steps.dim[i]);
        }
    }
    return x;
}

static sw_node *reverse(sw_use *u)
{
    sw_node *x = u->input[0];
    const sw_shape shape = x->shape;
    unsigned axes = sw_use_axes(u, "axis", shape.rank);
    for (int d = 0; d < shape.rank; d++)
        if (axes >> d & 1)
            x = sw_build_slice(u->b, x, d, shape.dim[d] - 1, shape.dim[d], -1);
    return x;
}

static sw_node *pad(sw_use *u)
{
    /* Where the position A, which may lie outside, reads an axis whose last position is B. */
    static const char *const sources[] = {NULL, "sub(B, abs(sub(B, abs(A))))", "clip(A, 0, B)",
                                          "mod(A, add(B, 1))"};
    sw_node *x = u->input[0];
    const sw_shape shape = x->shape, pads = sw_use_list(u, "paddings", -1, 0);
    const int mode = sw_use_choice(u, "mode", "constant reflect edge circular");
    if (pads.rank % 2 || pads.rank > 2 * shape.rank)
        return sw_build_fail(u->b, "paddings must be pairs, for at most %d axes", shape.rank);
    for (int i = 0; i < pads.rank; i += 2) {
        int axis = shape.rank - 1 - i / 2;
        int64_t before = pads.dim[i], after = pads.dim[i + 1], size = shape.dim[axis];
        sw_use_requires(u, mode != 1 || SW_MAX(before, after) < size, 0, "more than it reflects");
        if (!mode || before + after == 0) {
            x = sw_build_pad(u->b, x, axis, before, after, sw_use_number(u, "value"));
            continue;
        }
        sw_node *at = sw_build_iota(u->b, SW_I64, before + size + after, (double)-before, 1);
        at = SW_EXPRESS(u, sources[mode], at, sw_build_scalar(u->b, SW_I64, (double)(size - 1)));
        x = sw_build_gather(u->b, x, at, axis);
    }
    return x;
}

static sw_node *range(sw_use *u)
{
    double start = sw_use_number(u, "start"), step = sw_use_number(u, "delta"),
           count = ceil((sw_use_number(u, "limit") - start) / step);
    sw_dtype dtype = sw_use_dtype(u);
    if (!(count >= 1 && count <= (double)SW_MAX_ELEMENTS))
        return sw_build_fail(u->b, "the range is empty or endless");
    if (!sw_dtype_is_float(dtype) && (start != floor(start) || step != floor(step)))
        return sw_build_fail(u->b, "a range of %s needs whole numbers", sw_dtype_name(dtype));
    return sw_build_iota(u->b, dtype, (int64_t)count, start, step);
}

static sw_node *spaced(sw_use *u)
{
    int64_t count = sw_use_integer(u, "num", 1, SW_LARGEST_SETTING);
    sw_node *share = sw_build_iota(u->b, u->dtype, count, 0, 1 / (double)SW_MAX(count - 1, 1));
    return SW_EXPRESS(u, "add(mul(start, sub(1, A)), mul(stop, A))", share);
}

/* clang-format off */
const sw_operator sw_named_shapes[] = {
    {"BroadcastTo FillV2", "x:a[6]", "shape:4,6", "x, broadcast to the shape", "Expand +shape", broadcast},
    {"Concat",     "x:a[4,6]+", "axis=0", "the inputs, joined along the axis", "Concat axis=int:axis", join},
    {"ExpandDims", "x:a[4,6]", "axis:1", "x with a new axis of size 1", "Unsqueeze +axis", expand_dims},
    {"Flatten",    "x:a[4,6,8]", "", "x with all axes but the first merged", "Flatten", flatten},
    {"LinSpace",   "start:F[] stop:F[]", "num:5", "evenly spaced numbers, with both ends", NULL, spaced},
    {"PadV3",      "x:a[4,6]", "paddings:1,2 mode=constant value=0",
                   "pads before and after each axis, from the last; constant, reflect, edge or circular", NULL, pad},
    {"Range",      "", "start=0 limit:6 delta=1 dtype=i64", "start, start + delta and so on, short of the limit", NULL, range},
    {"RepeatElements", "x:a[4,6]", "rep:2 axis=0", "each element, repeated along the axis", NULL, repeat_elements},
    {"Reshape",    "x:a[4,6]", "shape:2,12", "x in another shape; one size may be -1", "Reshape +shape", reshape},
    {"ReverseV2",  "x:a[4,6]", "axis:1", "x, reversed along the axes", NULL, reverse},
    {"Slice",      "x:a[4,6]", "begin:0,1 size:-1,3", "a block of x; a size of -1 runs to the end", NULL, slice},
    {"Split",      "x:a[4,6]", "axis=0 output_num:2", "equal parts of x", "Split * axis=int:axis num_outputs=int:output_num", split},
    {"Squeeze",    "x:a[4,1,6]", "axis=all", "x without axes of size 1", "Squeeze +axis", squeeze},
    {"Stack",      "x:a[4,6]+", "axis=0", "the inputs, joined along a new axis", NULL, join, true},
    {"StridedSlice", "x:a[4,6]", "begin:0,1 end:4,6 strides:1,2 begin_mask=0 end_mask=0 ellipsis_mask=0 new_axis_mask=0 shrink_axis_mask=0",
                   "x[begin:end:strides]; the masks' bits leave out an end, stand for ... or None, or index by begin", NULL, strided_slice},
    {"Tile",       "x:a[4,6]", "multiples:1,2", "copies of x along each axis", "Tile +multiples", tile},
    {"Transpose",  "x:a[4,6]", "perm:1,0", "axis d of the result is axis perm[d] of x", "Transpose perm=ints:perm", transpose},
    {0},
};
/* clang-format on */
