/* reduce.c - reductions and running sums. */
#include "import/onnx/compose.h"

#include <math.h>

typedef struct {
    unsigned axes;
    bool keep;
} reduction;

static reduction read_reduction(sw_call *c)
{
    sw_integers axes = sw_call_integers(c, "axes", 1);
    axes.given = axes.count || sw_call_int(c, "noop_with_empty_axes", 0);
    unsigned set = sw_call_axis_set(c, axes, c->input[0]->shape.rank);
    return (reduction){set, sw_call_int(c, "keepdims", 1)};
}

static sw_node *combine(sw_call *c, sw_combiner combiner, sw_node *x)
{
    reduction over = read_reduction(c);
    return sw_build_reduce(c->b, combiner, x, over.axes, over.keep);
}

static sw_node *reduce(sw_call *c)
{
    sw_node *x = c->input[0], *y = combine(c, (sw_combiner)c->row->variant, x);
    if (y && x->dtype == SW_BOOL && !sw_shape_elements(&x->shape))
        return sw_build_fill(c->b, SW_BOOL, &y->shape, c->row->variant == SW_MINIMUM);
    return y;
}

static sw_node *mean(sw_call *c)
{
    sw_node *x = c->input[0];
    reduction over = read_reduction(c);
    if (sw_dtype_is_float(x->dtype))
        return sw_build_mean(c->b, x, over.axes, over.keep);
    double count = 1;
    for (int d = 0; d < x->shape.rank; d++)
        count *= over.axes >> d & 1 ? (double)x->shape.dim[d] : 1;
    return sw_call_with(c, "div_trunc", combine(c, SW_SUM, x), count);
}

static sw_node *sum_of_magnitudes(sw_call *c)
{
    return combine(c, SW_SUM, SW_MAP(c->b, "abs", c->input[0]));
}

static sw_node *sum_of_squares(sw_call *c)
{
    return combine(c, SW_SUM, SW_MAP(c->b, "mul", c->input[0], c->input[0]));
}

static sw_node *length(sw_call *c)
{
    return SW_MAP(c->b, "sqrt", sum_of_squares(c));
}

static sw_node *log_sum(sw_call *c)
{
    return SW_MAP(c->b, "log", combine(c, SW_SUM, c->input[0]));
}

/* The shift is kept finite, so that a row of -inf gives -inf. */
static sw_node *log_sum_exp(sw_call *c)
{
    sw_node *x = c->input[0];
    sw_node *largest = sw_build_reduce(c->b, SW_MAXIMUM, x, read_reduction(c).axes, true);
    sw_node *infinite = SW_MAP(c->b, "is_inf", largest);
    sw_node *shift = SW_MAP(c->b, "where", infinite, sw_build_scalar(c->b, x->dtype, 0), largest);
    sw_node *sum = combine(c, SW_SUM, SW_MAP(c->b, "exp", SW_MAP(c->b, "sub", x, shift)));
    sw_node *logarithm = SW_MAP(c->b, "log", sum);
    return sum ? SW_MAP(c->b, "add", logarithm, sw_build_reshape(c->b, shift, &sum->shape)) : NULL;
}

static sw_node *global_pool(sw_call *c)
{
    sw_node *x = c->input[0];
    if (!sw_call_has_rank(c, 0, 2, SW_MAX_RANK))
        return NULL;
    unsigned spatial = sw_axes_from(2, x->shape.rank);
    return c->row->variant == SW_MAXIMUM ? sw_build_reduce(c->b, SW_MAXIMUM, x, spatial, true)
                                         : sw_build_mean(c->b, x, spatial, true);
}

static sw_node *cumulative_sum(sw_call *c)
{
    sw_node *x = c->input[0];
    int axis = sw_call_axis(c, sw_to_integer(sw_call_scalar(c, "axis", 1, 0)), x->shape.rank);
    bool exclusive = sw_call_int(c, "exclusive", 0), reverse = sw_call_int(c, "reverse", 0);
    return sw_call_failed(c) ? NULL : sw_build_cumulative_sum(c->b, x, axis, exclusive, reverse);
}

static sw_node *global_norm_pool(sw_call *c)
{
    sw_node *x = c->input[0];
    double power = (double)sw_call_int(c, "p", 2);
    if (!sw_call_has_rank(c, 0, 2, SW_MAX_RANK))
        return NULL;
    sw_node *terms = sw_call_with(c, "pow", SW_MAP(c->b, "abs", x), power);
    return sw_call_with(c, "pow",
                        sw_build_reduce(c->b, SW_SUM, terms, sw_axes_from(2, x->shape.rank), true),
                        1 / power);
}

/* Moves the elements along an axis; a negative distance is towards the front. */
static sw_node *shifted(sw_call *c, sw_node *x, int axis, int64_t distance, double filler)
{
    if (!x)
        return NULL;
    int64_t before = SW_MAX(distance, 0), after = SW_MAX(-distance, 0);
    x = sw_build_slice(c->b, x, axis, after, x->shape.dim[axis] - before - after, 1);
    return sw_build_pad(c->b, x, axis, before, after, filler);
}

/* The cumulative product and log-sum-exp double their reach in each round. */
static sw_node *cumulative_product(sw_call *c)
{
    sw_node *x = c->input[0];
    int axis = sw_call_axis(c, sw_to_integer(sw_call_scalar(c, "axis", 1, 0)), x->shape.rank);
    int64_t direction = sw_call_int(c, "reverse", 0) ? -1 : 1, size = x->shape.dim[axis];
    if (sw_call_int(c, "exclusive", 0) && size)
        x = shifted(c, x, axis, direction, 1);
    for (int64_t reach = 1; reach < size; reach *= 2)
        x = SW_MAP(c->b, "mul", x, shifted(c, x, axis, direction * reach, 1));
    return x;
}

static sw_node *cumulative_log_sum_exp(sw_call *c)
{
    const sw_node *given = c->input[0];
    int axis = sw_call_axis(c, sw_call_int(c, "axis", 0), given->shape.rank);
    sw_node *x = sw_call_widen(c, c->input[0]);
    for (int64_t reach = 1; reach < given->shape.dim[axis]; reach *= 2) {
        sw_node *earlier = shifted(c, x, axis, reach, -INFINITY);
        sw_node *larger = SW_MAP(c->b, "max", x, earlier);
        sw_node *gap = SW_MAP(c->b, "sub", SW_MAP(c->b, "min", x, earlier), larger);
        gap = sw_call_keep(c, SW_MAP(c->b, "not", SW_MAP(c->b, "is_inf", larger)), gap, 0);
        x = SW_MAP(c->b, "add", larger, SW_MAP(c->b, "softplus", gap));
    }
    return sw_build_cast(c->b, x, given->dtype);
}

#define REDUCTION 1, 2, "axes keepdims noop_with_empty_axes", SW_OPERAND(1)

const sw_onnx_row sw_onnx_reduce_rows[] = {
    {"CumProd", cumulative_product, 2, 2, "exclusive reverse", SW_OPERAND(1)},
    {"CumSum", cumulative_sum, 2, 2, "exclusive reverse", SW_OPERAND(1)},
    {"GlobalAveragePool", global_pool, 1, 1},
    {"GlobalLpPool", global_norm_pool, 1, 1, "p"},
    {"GlobalMaxPool", global_pool, 1, 1, .variant = SW_MAXIMUM},
    {"LogCumSumExp", cumulative_log_sum_exp, 1, 1, "axis"},
    {"ReduceL1", sum_of_magnitudes, REDUCTION},
    {"ReduceL2", length, REDUCTION},
    {"ReduceLogSum", log_sum, REDUCTION},
    {"ReduceLogSumExp", log_sum_exp, REDUCTION},
    {"ReduceMax", reduce, REDUCTION, .variant = SW_MAXIMUM},
    {"ReduceMean", mean, REDUCTION},
    {"ReduceMin", reduce, REDUCTION, .variant = SW_MINIMUM},
    {"ReduceProd", reduce, REDUCTION, .variant = SW_PRODUCT},
    {"ReduceSum", reduce, REDUCTION, .variant = SW_SUM},
    {"ReduceSumSquare", sum_of_squares, REDUCTION},
    {0},
};
