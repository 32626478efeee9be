/* sample.c - reads an image at computed positions: each result is a weighted sum of gathered
 * neighbours. The neighbours along each spatial axis have an axis of their own, after
 * [batch, point]. */
#include "import/onnx/compose.h"

enum { NEIGHBOURS = 2 };

typedef enum { LINEAR, NEAREST, CUBIC } interpolation;
typedef enum { ZEROS, BORDER, REFLECTION } padding;

typedef struct {
    interpolation mode;
    padding outside;
    bool aligns_corners;
} method;

typedef struct {
    sw_node *index, *weight;
} neighbours;

static sw_node *line(sw_call *c, sw_node *x, double slope, double offset)
{
    return sw_call_with(c, "add", sw_call_with(c, "mul", x, slope), offset);
}

static sw_node *cubic_weight(sw_call *c, sw_node *distance)
{
    const double a = -0.75;
    sw_node *square = SW_MAP(c->b, "mul", distance, distance);
    sw_node *near = SW_MAP(c->b, "mul", square, line(c, distance, a + 2, -a - 3));
    sw_node *far = SW_MAP(c->b, "mul", square, line(c, distance, a, -5 * a));
    near = sw_call_with(c, "add", near, 1);
    far = SW_MAP(c->b, "add", far, line(c, distance, 8 * a, -4 * a));
    return SW_MAP(c->b, "where", sw_call_with(c, "less_equal", distance, 1), near, far);
}

static sw_node *reflected(sw_call *c, sw_node *index, double size, bool aligns_corners)
{
    double period = aligns_corners ? SW_MAX(2 * size - 2, 1) : 2 * size;
    index = sw_call_with(c, "mod", index, period);
    return SW_MAP(c->b, "min", index, sw_call_onto(c, "sub", period - !aligns_corners, index));
}

/* `coordinate` runs from -1 to 1, and has the final rank. */
static neighbours find_neighbours(sw_call *c, const method *how, sw_node *coordinate, int axis,
                                  int rank)
{
    double size = (double)c->input[0]->shape.dim[NEIGHBOURS + axis];
    sw_node *position = line(c, coordinate, (size - how->aligns_corners) / 2, (size - 1) / 2);
    sw_node *index = SW_MAP(c->b, how->mode == NEAREST ? "round" : "floor", position);
    sw_node *weight = sw_build_scalar(c->b, SW_F32, 1);
    if (how->mode != NEAREST) {
        bool is_cubic = how->mode == CUBIC;
        sw_node *offsets = sw_build_iota(c->b, SW_F32, is_cubic ? 4 : 2, is_cubic ? -1 : 0, 1);
        index = SW_MAP(c->b, "add", index, sw_call_along(c, offsets, NEIGHBOURS + axis, rank));
        sw_node *distance = SW_MAP(c->b, "abs", SW_MAP(c->b, "sub", position, index));
        weight = is_cubic ? cubic_weight(c, distance) : sw_call_onto(c, "sub", 1, distance);
    }
    if (how->outside == REFLECTION)
        index = reflected(c, index, size, how->aligns_corners);
    sw_node *inside = sw_call_clip(c, index, 0, size - 1);
    if (how->outside == ZEROS)
        weight = sw_call_keep(c, SW_MAP(c->b, "equal", inside, index), weight, 0);
    return (neighbours){sw_build_cast(c->b, inside, SW_I64), weight};
}

static sw_node *grid_sample(sw_call *c)
{
    static const char *const modes[] = {"linear",  "nearest", "cubic", "bilinear",
                                        "nearest", "bicubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    method how = {(interpolation)(sw_call_choice(c, "mode", modes) % 3),
                  (padding)sw_call_choice(c, "padding_mode", paddings),
                  sw_call_int(c, "align_corners", 0)};
    sw_node *x = c->input[0], *grid = c->input[1];
    int spatial = x->shape.rank - 2, rank = x->shape.rank + 1;
    if (!sw_call_has_rank(c, 0, 3, 2 + SW_MAX_SPATIAL) ||
        !sw_call_has_rank(c, 1, rank - 1, rank - 1))
        return NULL;
    sw_shape result = x->shape, given = grid->shape;
    given.dim[0] = x->shape.dim[0];
    given.dim[spatial + 1] = spatial;
    int64_t points[] = {given.dim[0], sw_shape_span(&given, 1, spatial + 1), 1, 1, 1, 1};
    grid = sw_build_cast(c->b, sw_call_shaped(c, 1, given.dim, given.rank), SW_F32);
    neighbours all = {0};
    for (int axis = 0; axis < spatial; axis++) {
        sw_node *coordinate = sw_call_pick(c, grid, spatial + 1, spatial - 1 - axis);
        neighbours own =
            find_neighbours(c, &how, sw_call_reshape(c, coordinate, points, rank), axis, rank);
        all.index = sw_call_add_any(
            c, own.index, sw_call_with(c, "mul", all.index, (double)x->shape.dim[2 + axis]));
        all.weight = axis ? SW_MAP(c->b, "mul", all.weight, own.weight) : own.weight;
        result.dim[2 + axis] = given.dim[1 + axis];
    }
    sw_node *pixels = SW_RESHAPE(c, sw_build_cast(c->b, x, SW_F32), x->shape.dim[0],
                                 x->shape.dim[1], sw_shape_span(&x->shape, 2, x->shape.rank));
    pixels = sw_build_gather_nd(c->b, sw_call_swap(c, pixels, 1, 2), all.index, 1);
    sw_node *y = sw_build_reduce(c->b, SW_SUM, SW_MAP(c->b, "mul", pixels, all.weight),
                                 sw_axes_from(NEIGHBOURS, rank - 1), false);
    return sw_build_cast(c->b, sw_build_reshape(c->b, sw_call_swap(c, y, 1, 2), &result), x->dtype);
}

static sw_node *affine_grid(sw_call *c)
{
    sw_integers size = sw_call_integers(c, "size", 1);
    bool aligns_corners = sw_call_int(c, "align_corners", 0);
    if (size.count != 4 && size.count != 5)
        return sw_build_fail(c->b, "its size has %d values, but needs 4 or 5", size.count);
    int spatial = size.count - 2;
    int64_t column[] = {size.at[0], 1, 1, 1, 1};
    column[spatial + 1] = spatial;
    sw_node *theta = SW_INPUT_OF_SHAPE(c, 0, size.at[0], spatial, spatial + 1);
    sw_node *grid = sw_call_reshape(c, sw_call_pick(c, theta, 2, spatial), column, size.count);
    for (int axis = 0; axis < spatial && grid; axis++) {
        int64_t count = size.at[2 + axis];
        double step = 2 / (double)SW_MAX(count - aligns_corners, 1);
        sw_node *along =
            sw_build_iota(c->b, theta->dtype, count, aligns_corners ? -1 : step / 2 - 1, step);
        sw_node *slope =
            sw_call_reshape(c, sw_call_pick(c, theta, 2, spatial - 1 - axis), column, size.count);
        grid = SW_MAP(c->b, "add", grid,
                      SW_MAP(c->b, "mul", slope, sw_call_along(c, along, 1 + axis, size.count)));
    }
    return grid;
}

const sw_onnx_row sw_onnx_sample_rows[] = {
    {"AffineGrid", affine_grid, 2, 2, "align_corners", SW_OPERAND(1)},
    {"GridSample", grid_sample, 2, 2, "align_corners mode padding_mode"},
    {0},
};
