/* view.c - operators that move elements without computing on them. */
#include "import/onnx/compose.h"

#include <inttypes.h>

/* Bounds the constant that lists an axis's source positions. */
enum { LONGEST_GATHERED_AXIS = 1 << 22 };

#define AFTER_FIRST (~SW_OPERAND(0))

static sw_node *reshape(sw_call *c)
{
    const sw_shape *from = &c->input[0]->shape;
    sw_integers asked = sw_call_integers(c, "shape", 1);
    bool zero_copies = !sw_call_int(c, "allowzero", 0);
    int64_t *sizes = SW_NEW(c->scratch, int64_t, asked.count);
    int inferred = -1;
    for (int d = 0; d < asked.count; d++) {
        sizes[d] = asked.at[d] == 0 && zero_copies && d < from->rank ? from->dim[d] : asked.at[d];
        if (asked.at[d] == -1 && inferred < 0) {
            inferred = d;
            sizes[d] = 1;
        }
    }
    sw_shape shape = sw_call_shape(c, sizes, asked.count);
    if (sw_call_failed(c))
        return NULL;
    int64_t elements = sw_shape_elements(from), known = sw_shape_elements(&shape);
    if (inferred >= 0 && (!known || elements % known))
        return sw_build_fail(c->b, "cannot infer a size: %s does not divide into parts of %" PRId64,
                             sw_shape_text(c->scratch, from), known);
    if (inferred >= 0)
        sizes[inferred] = elements / known;
    return sw_call_reshape(c, c->input[0], sizes, asked.count);
}

static sw_node *flatten(sw_call *c)
{
    const sw_shape *shape = &c->input[0]->shape;
    int64_t asked = sw_call_int(c, "axis", 1);
    int axis = asked == shape->rank ? shape->rank : sw_call_axis(c, asked, shape->rank);
    return SW_RESHAPE(c, c->input[0], sw_shape_span(shape, 0, axis),
                      sw_shape_span(shape, axis, shape->rank));
}

static sw_node *squeeze(sw_call *c)
{
    const sw_shape *from = &c->input[0]->shape;
    sw_integers axes = sw_call_integers(c, "axes", 1);
    axes.given = axes.count > 0;
    unsigned chosen = sw_call_axis_set(c, axes, from->rank);
    sw_shape shape = {0};
    for (int d = 0; d < from->rank; d++) {
        if (chosen >> d & 1 && from->dim[d] == 1)
            continue;
        if (chosen >> d & 1 && axes.given)
            return sw_build_fail(c->b, "axis %d of %s does not have size 1", d,
                                 sw_shape_text(c->scratch, from));
        sw_shape_append(&shape, from->dim[d]);
    }
    return sw_call_reshape(c, c->input[0], shape.dim, shape.rank);
}

static sw_node *unsqueeze(sw_call *c)
{
    const sw_shape *from = &c->input[0]->shape;
    sw_integers axes = sw_call_integers(c, "axes", 1);
    if (!axes.given)
        return sw_build_fail(c->b, "it has no axes");
    if (axes.count > SW_MAX_RANK - from->rank)
        return sw_build_fail(c->b, "the result has more than %d dimensions", SW_MAX_RANK);
    int rank = from->rank + axes.count;
    unsigned added = sw_call_axis_set(c, axes, rank);
    int64_t sizes[SW_MAX_RANK];
    for (int d = 0, next = 0; d < rank; d++)
        sizes[d] = added >> d & 1 ? 1 : from->dim[next++];
    return sw_call_reshape(c, c->input[0], sizes, rank);
}

static sw_node *transpose(sw_call *c)
{
    int rank = c->input[0]->shape.rank, order[SW_MAX_RANK];
    sw_integers given = sw_call_integers(c, "perm", SW_NO_INPUT);
    for (int d = 0; d < rank; d++)
        order[d] = rank - 1 - d;
    if (given.given && sw_call_has_count(c, "perm", given.count, rank))
        sw_call_axis_list(c, order, given, rank);
    return sw_call_failed(c) ? NULL : sw_build_transpose(c->b, c->input[0], order);
}

/* Unlike a broadcast to a shape, Expand also keeps what the input has and the shape lacks. */
static sw_node *expand(sw_call *c)
{
    const sw_shape *from = &c->input[0]->shape;
    sw_integers asked = sw_call_integers(c, "shape", 1);
    int rank = SW_MAX(from->rank, asked.count);
    int64_t *sizes = SW_NEW(c->scratch, int64_t, rank);
    for (int back = 1; back <= rank; back++) {
        int64_t size = back <= asked.count ? asked.at[asked.count - back] : 1;
        sizes[rank - back] = size == 1 && back <= from->rank ? from->dim[from->rank - back] : size;
    }
    sw_shape shape = sw_call_shape(c, sizes, rank);
    return sw_call_failed(c) ? NULL : sw_build_expand(c->b, c->input[0], &shape);
}

static sw_node *tile_axis(sw_call *c, sw_node *x, int axis, int64_t repeats)
{
    sw_shape shape = x->shape;
    int64_t outer = sw_shape_span(&shape, 0, axis), inner = sw_shape_span(&shape, axis, shape.rank);
    if (repeats < 0 || __builtin_mul_overflow(shape.dim[axis], repeats, &shape.dim[axis]))
        return sw_build_fail(c->b, "cannot repeat axis %d %" PRId64 " times", axis, repeats);
    sw_shape repeated = sw_call_shape(c, (int64_t[]){outer, repeats, inner}, 3);
    x = sw_build_expand(c->b, SW_RESHAPE(c, x, outer, 1, inner), &repeated);
    return sw_call_reshape(c, x, shape.dim, shape.rank);
}

static sw_node *tile(sw_call *c)
{
    sw_node *x = c->input[0];
    sw_integers repeats = sw_call_integers(c, "repeats", 1);
    if (!sw_call_has_count(c, "repeats", repeats.count, x->shape.rank))
        return NULL;
    for (int d = 0; d < repeats.count && x; d++)
        if (repeats.at[d] != 1)
            x = tile_axis(c, x, d, repeats.at[d]);
    return x;
}

static sw_node *concat(sw_call *c)
{
    if (!sw_call_attribute(c, "axis", SW_ATTRIBUTE_INT))
        return sw_build_fail(c->b, "it has no axis");
    int axis = sw_call_axis(c, sw_call_int(c, "axis", 0), c->input[0]->shape.rank);
    if (sw_call_failed(c) || !sw_call_types_agree(c, 0, c->input_count))
        return NULL;
    return sw_build_concat(c->b, c->input, c->input_count, axis);
}

static sw_node *split(sw_call *c)
{
    sw_node *x = c->input[0];
    int axis = sw_call_axis(c, sw_call_int(c, "axis", 0), x->shape.rank), parts = c->output_count;
    sw_integers sizes = sw_call_integers(c, "split", 1);
    if (!parts || sw_call_int(c, "num_outputs", parts) != parts)
        return sw_build_fail(c->b, "it has %d outputs, which is not the number of parts", parts);
    if (sw_call_failed(c) || (sizes.count && !sw_call_has_count(c, "split", sizes.count, parts)))
        return NULL;
    int64_t whole = x->shape.dim[axis], even = (whole + parts - 1) / parts, start = 0;
    int part = 0;
    for (; part < parts; part++) {
        int64_t size = sizes.count ? sizes.at[part] : SW_MIN(even, whole - start);
        if (size < 0 || size > whole - start)
            break;
        c->output[part] = sw_build_slice(c->b, x, axis, start, size, 1);
        start += size;
    }
    if (part < parts || start != whole)
        return sw_build_fail(c->b, "its parts do not add up to %" PRId64 ", the size of axis %d",
                             whole, axis);
    return c->output[0];
}

static int64_t clamp_position(int64_t position, int64_t size, int64_t least, int64_t most)
{
    position += position < 0 ? size : 0;
    return SW_MIN(SW_MAX(position, least), most);
}

static sw_node *slice_axis(sw_call *c, sw_node *x, int axis, int64_t start, int64_t end,
                           int64_t step)
{
    int64_t size = x->shape.dim[axis], backwards = step < 0;
    if (!step)
        return sw_build_fail(c->b, "the step along axis %d is 0", axis);
    if (!backwards && end > size && end < INT32_MAX &&
        (x->kind == SW_CONSTANT || x->kind == SW_PARAMETER))
        c->cut_short =
            sw_format(c->b->graph->arena,
                      "node '%s' (Slice) asks for %" PRId64 " of '%s', whose limit is %" PRId64,
                      c->b->name, end, x->name, size);
    step = SW_MIN(SW_MAX(step, -size - 1), size + 1);
    start = clamp_position(start, size, 0, size - backwards);
    end = clamp_position(end, size, -backwards, size - backwards);
    int64_t count = SW_MAX((end - start + step + (backwards ? 1 : -1)) / step, 0);
    return sw_build_slice(c->b, x, axis, count ? start : 0, count, count > 1 ? step : 1);
}

static sw_node *slice(sw_call *c)
{
    sw_node *x = c->input[0];
    sw_integers starts = sw_call_integers(c, "starts", 1), ends = sw_call_integers(c, "ends", 2);
    sw_integers axes = sw_call_integers(c, "axes", 3), steps = sw_call_integers(c, "steps", 4);
    int axis[SW_MAX_RANK], count = sw_call_axis_list(c, axis, axes, x->shape.rank);
    if (!starts.given)
        return sw_build_fail(c->b, "it has no starts");
    count = axes.given ? count : SW_MIN(count, starts.count);
    if (!sw_call_has_count(c, "starts", starts.count, count) ||
        !sw_call_has_count(c, "ends", ends.count, count) ||
        (steps.given && !sw_call_has_count(c, "steps", steps.count, count)))
        return NULL;
    for (int i = 0; i < count && x; i++)
        x = slice_axis(c, x, axis[i], starts.at[i], ends.at[i], steps.given ? steps.at[i] : 1);
    return x;
}

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode;

static int64_t padded_source(pad_mode mode, int64_t position, int64_t size)
{
    if (mode == PAD_EDGE || size == 1)
        return SW_MIN(SW_MAX(position, 0), size - 1);
    int64_t period = mode == PAD_WRAP ? size : 2 * (size - 1);
    position = (position % period + period) % period;
    return position < size ? position : period - position;
}

static sw_node *pad_with_elements(sw_call *c, sw_node *x, int axis, int64_t before, int64_t after,
                                  pad_mode mode)
{
    int64_t size = x->shape.dim[axis], count = before + size + after;
    if (!size)
        return sw_build_fail(c->b, "axis %d is empty, so it has no elements to pad with", axis);
    if (count > LONGEST_GATHERED_AXIS)
        return sw_call_unsupported(c, "axis %d is too long to pad in this mode", axis);
    double *sources = SW_NEW(c->scratch, double, count);
    for (int64_t i = 0; i < count; i++)
        sources[i] = (double)padded_source(mode, i - before, size);
    return sw_build_gather(c->b, x,
                           sw_build_constant(c->b, SW_I64, &(sw_shape){1, {count}}, sources), axis);
}

/* Negative padding crops. */
static sw_node *pad_axis(sw_call *c, sw_node *x, int axis, int64_t before, int64_t after,
                         pad_mode mode, double value)
{
    int64_t size = x->shape.dim[axis], first = SW_MIN(before, 0), last = SW_MIN(after, 0);
    if (first < -size || last < -size - first || SW_MAX(before, after) > SW_MAX_ELEMENTS)
        return sw_build_fail(c->b,
                             "cannot pad axis %d, of size %" PRId64 ", by %" PRId64 " and %" PRId64,
                             axis, size, before, after);
    if (first || last)
        x = sw_build_slice(c->b, x, axis, -first, size + first + last, 1);
    if (!x || (before <= 0 && after <= 0))
        return x;
    return mode == PAD_CONSTANT ? sw_build_pad(c->b, x, axis, before - first, after - last, value)
                                : pad_with_elements(c, x, axis, before - first, after - last, mode);
}

static sw_node *pad(sw_call *c)
{
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
    sw_node *x = c->input[0];
    pad_mode mode = (pad_mode)sw_call_choice(c, "mode", modes);
    sw_integers pads = sw_call_integers(c, "pads", 1);
    double value = sw_call_scalar(c, "constant_value", 2, sw_call_float(c, "value", 0));
    int axis[SW_MAX_RANK];
    int count = sw_call_axis_list(c, axis, sw_call_integers(c, "axes", 3), x->shape.rank);
    if (!sw_call_has_count(c, "pads", pads.count, 2 * count))
        return NULL;
    const bool is_wide = mode == PAD_CONSTANT && c->input[2] && sw_call_would_round(c, x, value);
    sw_node *is_own = is_wide ? sw_build_fill(c->b, SW_BOOL, &x->shape, 1) : NULL;
    for (int i = 0; i < count && x; i++) {
        x = pad_axis(c, x, axis[i], pads.at[i], pads.at[count + i], mode, value);
        if (is_own)
            is_own = pad_axis(c, is_own, axis[i], pads.at[i], pads.at[count + i], mode, 0);
    }
    return is_wide ? SW_MAP(c->b, "where", is_own, x, sw_call_reshape(c, c->input[2], NULL, 0)) : x;
}

/* The side of a block, which is small enough to square; or 0. */
static int64_t block_side(sw_call *c)
{
    int64_t side = sw_call_int(c, "blocksize", 0);
    if (side < 1 || side > INT32_MAX)
        sw_build_fail(c->b, "its blocksize, %" PRId64 ", is out of range", side);
    return sw_call_has_rank(c, 0, 4, 4) && !sw_call_failed(c) ? side : 0;
}

static bool puts_channel_first(sw_call *c)
{
    static const char *const modes[] = {"DCR", "CRD", NULL};
    return sw_call_choice(c, "mode", modes);
}

static sw_node *depth_to_space(sw_call *c)
{
    static const int orders[][6] = {{0, 3, 4, 1, 5, 2}, {0, 1, 4, 2, 5, 3}};
    bool channel_first = puts_channel_first(c);
    int64_t side = block_side(c);
    if (!side)
        return NULL;
    const int64_t *size = c->input[0]->shape.dim, depth = size[1] / (side * side);
    sw_node *blocks = SW_RESHAPE(c, c->input[0], size[0], channel_first ? depth : side, side,
                                 channel_first ? side : depth, size[2], size[3]);
    sw_node *moved = sw_build_transpose(c->b, blocks, orders[channel_first]);
    return moved ? SW_RESHAPE(c, moved, size[0], depth, size[2] * side, size[3] * side) : NULL;
}

static sw_node *space_to_depth(sw_call *c)
{
    static const int orders[][6] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}};
    int64_t side = block_side(c);
    if (!side)
        return NULL;
    const int64_t *size = c->input[0]->shape.dim, rows = size[2] / side, columns = size[3] / side;
    sw_node *blocks = SW_RESHAPE(c, c->input[0], size[0], size[1], rows, side, columns, side);
    sw_node *moved = sw_build_transpose(c->b, blocks, orders[puts_channel_first(c)]);
    return moved ? SW_RESHAPE(c, moved, size[0], size[1] * side * side, rows, columns) : NULL;
}

static sw_node *centre_crop_or_pad(sw_call *c)
{
    sw_node *x = c->input[0];
    sw_integers sizes = sw_call_integers(c, "shape", 1);
    int axis[SW_MAX_RANK];
    int count = sw_call_axis_list(c, axis, sw_call_integers(c, "axes", SW_NO_INPUT), x->shape.rank);
    if (!sw_call_has_count(c, "shape", sizes.count, count))
        return NULL;
    sw_call_shape(c, sizes.at, count);
    for (int i = 0; i < count && x && !sw_call_failed(c); i++) {
        int64_t added = sizes.at[i] - x->shape.dim[axis[i]];
        x = pad_axis(c, x, axis[i], added / 2, added - added / 2, PAD_CONSTANT, 0);
    }
    return x;
}

const sw_onnx_row sw_onnx_view_rows[] = {
    {"CenterCropPad", centre_crop_or_pad, 2, 2, "axes", AFTER_FIRST},
    {"Concat", concat, 1, SW_ANY_COUNT, "axis"},
    {"DepthToSpace", depth_to_space, 1, 1, "blocksize mode"},
    {"Expand", expand, 2, 2, "", AFTER_FIRST},
    {"Flatten", flatten, 1, 1, "axis"},
    {"Pad", pad, 1, 4, "mode pads value", AFTER_FIRST},
    {"Reshape", reshape, 2, 2, "allowzero", AFTER_FIRST},
    {"Slice", slice, 1, 5, "starts ends axes", AFTER_FIRST},
    {"SpaceToDepth", space_to_depth, 1, 1, "blocksize mode"},
    {"Split", split, 1, 2, "axis split num_outputs", AFTER_FIRST},
    {"Squeeze", squeeze, 1, 2, "axes", AFTER_FIRST},
    {"Tile", tile, 2, 2, "", AFTER_FIRST},
    {"Transpose", transpose, 1, 1, "perm"},
    {"Unsqueeze", unsqueeze, 1, 2, "axes", AFTER_FIRST},
    {0},
};
