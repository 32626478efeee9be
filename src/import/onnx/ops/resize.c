/* resize.c - Resize, one axis at a time: each result is a weighted sum of gathered neighbours.
 */
#include "import/onnx/call.h"

#include <math.h>

/* Bounds the constants that list one axis's neighbours and weights. */
enum { MOST_TAPS = 1 << 22 };

/* A scale such as 0.6 is inexact, so a position this close to halfway counts as halfway. */
#define TIE_WIDTH 1e-6

typedef enum { NEAREST, LINEAR, CUBIC } interpolation;
typedef enum { HALF_PIXEL, SYMMETRIC, PYTORCH, CORNERS, ASYMMETRIC, CENTRES } coordinates;
typedef enum { HALF_DOWN, HALF_UP, FLOOR, CEILING, TOWARDS_DENSER } rounding;
typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } aspect_policy;

typedef struct {
    interpolation mode;
    coordinates mapping;
    rounding nearest;
    bool antialias, excludes_outside;
    double cubic_coefficient;
} method;

/* In single precision, as runtimes have it: that decides which of two neighbours is nearer. */
typedef struct {
    int axis;
    float from, to, scale;
} axis_change;

static method read_method(sw_call *c)
{
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    static const char *const mappings[] = {"half_pixel",
                                           "half_pixel_symmetric",
                                           "pytorch_half_pixel",
                                           "align_corners",
                                           "asymmetric",
                                           "tf_half_pixel_for_nn",
                                           NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    method how = {.mapping = ASYMMETRIC, .nearest = TOWARDS_DENSER};
    how.mode = (interpolation)sw_call_choice(c, "mode", modes);
    how.antialias = sw_call_int(c, "antialias", 0);
    how.excludes_outside = sw_call_int(c, "exclude_outside", 0);
    how.cubic_coefficient = sw_call_float(c, "cubic_coeff_a", -0.75);
    if (c->model->opset >= 11) {
        how.mapping = (coordinates)sw_call_choice(c, "coordinate_transformation_mode", mappings);
        how.nearest = (rounding)sw_call_choice(c, "nearest_mode", roundings);
    }
    return how;
}

static double source_position(coordinates mapping, const axis_change *change, int64_t index)
{
    float at = (float)index, centre = (at + 0.5F) / change->scale;
    if (mapping == ASYMMETRIC)
        return at / change->scale;
    if (mapping == CENTRES)
        return centre;
    if (change->to == 1 && (mapping == CORNERS || mapping == PYTORCH))
        return 0;
    if (mapping == CORNERS)
        return at * (change->from - 1) / (change->to - 1);
    if (mapping != SYMMETRIC)
        return centre - 0.5F;
    float offset = change->from / 2 * (1 - change->to / (change->scale * change->from));
    return (float)(offset + (at + 0.5) / change->scale - 0.5);
}

static double round_position(rounding rule, double position, double scale)
{
    if (rule == HALF_DOWN)
        return ceil(position - 0.5 - TIE_WIDTH);
    if (rule == HALF_UP)
        return floor(position + 0.5 + TIE_WIDTH);
    return rule == CEILING || (rule == TOWARDS_DENSER && scale < 1) ? ceil(position)
                                                                    : floor(position);
}

static double tap_weight(const method *how, double distance)
{
    double a = how->cubic_coefficient, x = fabs(distance);
    if (how->mode == LINEAR)
        return fmax(1 - x, 0);
    return x <= 1  ? ((a + 2) * x - (a + 3)) * x * x + 1
           : x < 2 ? a * (((x - 5) * x + 8) * x - 4)
                   : 0;
}

/* Antialiasing widens the filter as far as the axis shrinks. */
static double filter_scale(const method *how, const axis_change *change)
{
    return how->antialias ? fmin(change->scale, 1) : 1;
}

static void place_taps(double *sources, double *weights, int64_t taps, const method *how,
                       const axis_change *change, double position)
{
    double first = floor(position) + 1 - (double)taps / 2, total = 0;
    for (int64_t t = 0; t < taps; t++) {
        double source = first + (double)t;
        sources[t] = fmin(fmax(source, 0), change->from - 1);
        if (sources[t] == source || !how->excludes_outside)
            weights[t] = tap_weight(how, (source - position) * filter_scale(how, change));
        total += weights[t];
    }
    for (int64_t t = 0; t < taps && total != 0; t++)
        weights[t] /= total;
}

static sw_node *pick_nearest(sw_call *c, sw_node *x, const method *how, const axis_change *change)
{
    sw_shape shape = {1, {(int64_t)change->to}};
    double *sources = SW_NEW(c->scratch, double, shape.dim[0]);
    for (int64_t i = 0; i < shape.dim[0]; i++) {
        double position = source_position(how->mapping, change, i);
        sources[i] =
            fmin(fmax(round_position(how->nearest, position, change->scale), 0), change->from - 1);
    }
    return sw_build_gather(c->b, x, sw_build_constant(c->b, SW_I64, &shape, sources), change->axis);
}

static sw_node *interpolate(sw_call *c, sw_node *x, const method *how, const axis_change *change,
                            int64_t taps)
{
    sw_shape shape = {2, {(int64_t)change->to, taps}};
    double *sources = SW_NEW(c->scratch, double, sw_shape_elements(&shape));
    double *weights = SW_NEW(c->scratch, double, sw_shape_elements(&shape));
    for (int64_t i = 0; i < shape.dim[0]; i++)
        place_taps(sources + i * taps, weights + i * taps, taps, how, change,
                   source_position(how->mapping, change, i));
    sw_node *neighbours =
        sw_build_gather(c->b, x, sw_build_constant(c->b, SW_I64, &shape, sources), change->axis);
    for (int d = change->axis + 1; d < x->shape.rank; d++)
        sw_shape_append(&shape, 1);
    sw_node *terms =
        SW_MAP(c->b, "mul", neighbours, sw_build_constant(c->b, x->dtype, &shape, weights));
    return sw_build_reduce(c->b, SW_SUM, terms, 1U << (change->axis + 1), false);
}

static sw_node *resize_axis(sw_call *c, sw_node *x, const method *how, const axis_change *change)
{
    if (change->scale == 1 && change->from == change->to)
        return x;
    if (!(change->scale > 0 && change->from >= 1 && change->to >= 1))
        return sw_build_fail(c->b, "cannot resize axis %d from %g to %g", change->axis,
                             change->from, change->to);
    if (how->mapping == CORNERS &&
        fabsf(change->scale * change->from - change->to) > 1e-6F * change->to)
        return sw_call_unsupported(c, "ONNX and ONNX Runtime disagree on align_corners where the "
                                      "scaled size is not whole; give sizes instead");
    double radius = how->mode == CUBIC ? 2 : 1;
    double taps = how->mode == NEAREST ? 1 : 2 * ceil(radius / filter_scale(how, change));
    if (change->from > MOST_TAPS || taps * change->to > MOST_TAPS)
        return sw_call_unsupported(c, "axis %d is too long to resize", change->axis);
    if (how->mode == NEAREST)
        return pick_nearest(c, x, how, change);
    if (!sw_dtype_is_float(x->dtype))
        return sw_call_unsupported(c, "interpolating integers is not supported");
    return interpolate(c, x, how, change, (int64_t)taps);
}

static void keep_aspect(axis_change *changes, int count, aspect_policy policy)
{
    float scale = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < count; i++)
        scale = (policy == NOT_LARGER ? fminf : fmaxf)(scale, changes[i].scale);
    for (int i = 0; i < count; i++) {
        changes[i].scale = scale;
        changes[i].to = roundf(scale * changes[i].from);
    }
}

static sw_node *resize(sw_call *c)
{
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    sw_node *x = c->input[0];
    method how = read_method(c);
    aspect_policy policy = (aspect_policy)sw_call_choice(c, "keep_aspect_ratio_policy", policies);
    sw_numbers scales = sw_call_numbers(c, "scales", c->model->opset >= 11 ? 2 : 1);
    sw_integers sizes = sw_call_integers(c, "sizes", 3);
    int axis[SW_MAX_RANK];
    int count = sw_call_axis_list(c, axis, sw_call_integers(c, "axes", SW_NO_INPUT), x->shape.rank);
    if (sw_call_failed(c) || !sw_call_has_count(c, sizes.count ? "sizes" : "scales",
                                                sizes.count ? sizes.count : scales.count, count))
        return NULL;
    axis_change changes[SW_MAX_RANK];
    for (int i = 0; i < count; i++) {
        float from = (float)x->shape.dim[axis[i]];
        float scale = sizes.count ? (float)sizes.at[i] / from : (float)scales.at[i];
        float to = sizes.count ? (float)sizes.at[i] : floorf(scale * from);
        changes[i] = (axis_change){axis[i], from, to, scale};
    }
    if (sizes.count && policy != STRETCH)
        keep_aspect(changes, count, policy);
    for (int i = 0; i < count && x; i++)
        x = resize_axis(c, x, &how, &changes[i]);
    return x;
}

const sw_onnx_row sw_onnx_resize_rows[] = {
    {"Resize", resize, 1, 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     ~SW_OPERAND(0)},
    {"Upsample", resize, 1, 2, "mode scales", SW_OPERAND(1)},
    {0},
};
