/* reductions.c - reductions, running sums and sorts. */
#include <string.h>

#include "import/torch/aten.h"

/* A row with the text "all" has no argument for the axes. */
static unsigned reduced_axes(sw_aten *a, const sw_node *x)
{
    return a->row->text ? sw_axes_from(0, x->shape.rank) : sw_aten_axes(a, 1, x);
}

static bool keeps_axes(const sw_aten *a, const sw_node *x)
{
    return a->shape.rank == x->shape.rank;
}

/* The variant is the combiner. */
static sw_node *reduce(sw_aten *a)
{
    const sw_node *x = sw_aten_tensor(a, 0);
    const unsigned axes = reduced_axes(a, x);
    return sw_build_reduce(a->b, (sw_combiner)a->row->variant, sw_aten_operand(a, 0, a->dtype),
                           axes, keeps_axes(a, x));
}

static sw_node *mean(sw_aten *a)
{
    const sw_node *x = sw_aten_tensor(a, 0);
    const unsigned axes = reduced_axes(a, x);
    return sw_build_mean(a->b, sw_aten_operand(a, 0, a->dtype), axes, keeps_axes(a, x));
}

static sw_node *variance(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const unsigned axes = reduced_axes(a, x);
    const double correction = sw_aten_number(a, 2, 1);
    double count = 1;
    for (int d = 0; d < x->shape.rank; d++)
        count *= axes >> d & 1 ? (double)x->shape.dim[d] : 1;
    sw_node *centre = sw_build_mean(a->b, x, axes, true), *centred = SW_MAP(a->b, "sub", x, centre);
    sw_node *spread =
        sw_build_mean(a->b, SW_MAP(a->b, "mul", centred, centred), axes, keeps_axes(a, x));
    a->result[1] = sw_build_reshape(a->b, centre, &a->shape);
    return correction == 0
               ? spread
               : sw_call_with(a->c, "mul", spread, count / SW_MAX(count - correction, 0));
}

/* PyTorch gives a vector of zeros no gradient, where the square root's would be infinite. */
static sw_node *vector_norm(sw_aten *a)
{
    sw_node *x = sw_aten_operand(a, 0, a->dtype);
    const double order = sw_aten_number(a, 1, 2);
    if (!x || (order != 1 && order != 2))
        return sw_call_unsupported(a->c, "only the orders 1 and 2 are supported");
    sw_node *terms = order == 1 ? SW_MAP(a->b, "abs", x) : SW_MAP(a->b, "mul", x, x);
    sw_node *sum = sw_build_reduce(a->b, SW_SUM, terms, sw_aten_axes(a, 2, x), keeps_axes(a, x));
    if (order == 1)
        return sum;
    sw_node *has_length = SW_MAP(a->b, "nonzero", sum);
    return sw_call_keep(a->c, has_length,
                        SW_MAP(a->b, "sqrt", sw_call_keep(a->c, has_length, sum, 1)), 0);
}

static sw_node *running_sum(sw_aten *a)
{
    const int axis = sw_aten_axis(a, 1, sw_aten_tensor(a, 0));
    return sw_build_cumulative_sum(a->b, sw_aten_operand(a, 0, a->dtype), axis, false, false);
}

static sw_node *running_maximum(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    if (a->job->train && sw_dtype_is_float(x->dtype))
        return sw_call_unsupported(a->c, "its gradient is not supported");
    return sw_build_cumulative_max(a->b, x, sw_aten_axis(a, 1, x));
}

static sw_node *search(sw_aten *a)
{
    enum { SORTED, SOUGHT, IS_RIGHT = 3, SIDE, SORTER };
    if (sw_aten_given(a, SORTER))
        return sw_call_unsupported(a->c, "a sorter is not supported");
    sw_node *sorted = sw_aten_tensor(a, SORTED), *sought = sw_aten_tensor(a, SOUGHT);
    return sw_build_search_sorted(
        a->b, sorted, sought, sw_aten_flag(a, IS_RIGHT) || !strcmp(sw_aten_text(a, SIDE), "right"));
}

/* The last bin holds its upper bound too. */
static sw_node *histogram(sw_aten *a)
{
    enum { LOW = 2, HIGH };
    const int64_t bins = a->shape.dim[0];
    const double low = sw_aten_number(a, LOW, 0), high = sw_aten_number(a, HIGH, 0);
    if (!(low < high))
        return sw_call_unsupported(a->c, "its bounds depend on data");
    sw_builder *b = a->b;
    const sw_dtype wide = a->dtype == SW_F64 ? SW_F64 : SW_F32;
    sw_node *x = sw_aten_operand(a, 0, wide), *top = sw_build_scalar(b, wide, high);
    if (sw_call_failed(a->c))
        return NULL;
    x = SW_RESHAPE(a->c, x, sw_shape_elements(&x->shape), 1);
    sw_node *scaled = SW_MAP(b, "mul", SW_MAP(b, "sub", x, sw_build_scalar(b, wide, low)),
                             sw_build_scalar(b, wide, (double)bins)),
            *bin =
                SW_MAP(b, "floor", SW_MAP(b, "div", scaled, sw_build_scalar(b, wide, high - low)));
    bin = SW_MAP(b, "where", SW_MAP(b, "equal", x, top), sw_build_scalar(b, wide, (double)bins - 1),
                 bin);
    sw_node *is_in = SW_MAP(b, "equal", bin, sw_build_iota(b, wide, bins, 0, 1));
    return sw_build_cast(b, sw_build_reduce(b, SW_SUM, sw_build_cast(b, is_in, SW_I64), 1, false),
                         a->dtype);
}

/* The first elements in sorted order, and as the second result their positions. */
static sw_node *ranked(sw_aten *a, sw_node *x, int axis, int64_t count, bool descending)
{
    if (sw_call_failed(a->c) || count < 1 || count > x->shape.dim[axis])
        return sw_build_fail(a->b, "it takes no element, or more than there are");
    sw_node *positions = sw_build_arg_sort(a->b, x, axis, count, descending);
    a->result[1] = sw_build_reshape(a->b, positions, &a->shape);
    return sw_build_reshape(a->b, sw_build_gather_elements(a->b, x, positions, axis), &a->shape);
}

static sw_node *top(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    return ranked(a, x, sw_aten_axis(a, 2, x), sw_aten_integer(a, 1, 1), sw_aten_flag(a, 3));
}

/* The variant is the place of the axis. */
static sw_node *sort(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const int axis = sw_aten_axis(a, a->row->variant, x);
    return ranked(a, x, axis, x->shape.dim[axis], sw_aten_flag(a, a->row->variant + 1));
}

/* The variant says that the largest is wanted. */
static sw_node *extreme(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    if (!sw_aten_given(a, 1))
        return ranked(a, SW_RESHAPE(a->c, x, sw_shape_elements(&x->shape)), 0, 1, a->row->variant);
    return ranked(a, x, sw_aten_axis(a, 1, x), 1, a->row->variant);
}

static sw_node *place_of_extreme(sw_aten *a)
{
    return extreme(a) ? a->result[1] : NULL;
}

const sw_aten_row sw_aten_reduce_rows[] = {
    {"histc", histogram},
    {"sum", reduce, "all", SW_SUM},
    {"sum.dim_IntList", reduce, NULL, SW_SUM},
    {"prod", reduce, "all", SW_PRODUCT},
    {"prod.dim_int", reduce, NULL, SW_PRODUCT},
    {"max any", reduce, "all", SW_MAXIMUM},
    {"amax any.dim any.dims", reduce, NULL, SW_MAXIMUM},
    {"min all", reduce, "all", SW_MINIMUM},
    {"amin all.dim all.dims", reduce, NULL, SW_MINIMUM},
    {"mean", mean, "all"},
    {"mean.dim", mean},
    {"var.correction var_mean.correction", variance},
    {"linalg_vector_norm", vector_norm},
    {"cumsum", running_sum},
    {"cummax", running_maximum},
    {"searchsorted.Tensor", search},
    {"topk", top},
    {"sort", sort, .variant = 1},
    {"sort.stable", sort, .variant = 2},
    {"max.dim", extreme, .variant = 1},
    {"min.dim", extreme},
    {"argmax", place_of_extreme, .variant = 1},
    {"argmin", place_of_extreme},
    {0},
};
