/* Reductions, scans, sorts and losses by name. */
#include "ops/catalog/use.h"

/* SW_NO_COMBINER stands for the mean. */
static sw_node *reduce_by(sw_use *u, sw_combiner combiner)
{
    sw_node *x = u->input[0];
    unsigned axes = sw_use_axes(u, "axis", x->shape.rank);
    bool keep = sw_use_flag(u, "keep_dims");
    return combiner ? sw_build_reduce(u->b, combiner, x, axes, keep)
                    : sw_build_mean(u->b, x, axes, keep);
}

static sw_node *reduce(sw_use *u)
{
    return reduce_by(u, (sw_combiner)u->op->variant);
}

static sw_node *reduce_by_method(sw_use *u)
{
    return reduce_by(u, (sw_combiner)sw_use_choice(u, "method", "mean sum prod min max"));
}

static sw_node *spatial_mean(sw_use *u)
{
    return sw_build_mean(u->b, u->input[0], ~3U, true);
}

static sw_node *arg_extreme(sw_use *u)
{
    sw_node *x = u->input[0];
    int axis = sw_use_axis(u, "axis", x->shape.rank);
    bool keep = sw_use_flag(u, "keep_dims");
    sw_node *index = sw_build_arg_sort(u->b, x, axis, 1, u->op->variant == SW_MAXIMUM);
    unsigned dropped = (unsigned)!keep << axis;
    sw_use_also(u, sw_use_squeeze(u, sw_build_gather_elements(u->b, x, index, axis), dropped));
    return sw_use_squeeze(u, index, dropped);
}

static sw_node *top_k(sw_use *u)
{
    sw_node *x = u->input[0];
    int axis = sw_use_axis(u, "axis", x->shape.rank);
    int64_t count = sw_use_integer(u, "k", 1, SW_LARGEST_SETTING);
    return sw_build_gather_elements(
        u->b, x, sw_use_also(u, sw_build_arg_sort(u->b, x, axis, count, true)), axis);
}

static sw_node *running_sum(sw_use *u)
{
    int axis = sw_use_axis(u, "axis", u->input[0]->shape.rank);
    bool exclusive = sw_use_flag(u, "exclusive");
    return sw_build_cumulative_sum(u->b, u->input[0], axis, exclusive, sw_use_flag(u, "reverse"));
}

/* The running product and minimum double their reach in each round. Nothing is divided,
 * so zeros are harmless. */
static sw_node *running_product(sw_use *u)
{
    sw_node *x = u->input[0];
    const int axis = sw_use_axis(u, "axis", x->shape.rank);
    const int64_t size = x->shape.dim[axis];
    const bool reverse = sw_use_flag(u, "reverse");
    x = reverse ? sw_build_slice(u->b, x, axis, size - 1, size, -1) : x;
    x = sw_use_flag(u, "exclusive") ? sw_use_shift(u, x, axis, 1, 1) : x;
    for (int64_t reach = 1; reach < size; reach *= 2)
        x = SW_MAP(u->b, "mul", x, sw_use_shift(u, x, axis, reach, 1));
    return reverse ? sw_build_slice(u->b, x, axis, size - 1, size, -1) : x;
}

static sw_node *running_minimum(sw_use *u)
{
    sw_node *x = u->input[0];
    const sw_shape shape = x->shape;
    const int axis = sw_use_axis(u, "axis", shape.rank);
    sw_node *at = sw_use_along(u, sw_use_positions(u, shape.dim[axis]), axis, shape.rank);
    at = sw_build_expand(u->b, at, &shape);
    for (int64_t reach = 1; reach < shape.dim[axis]; reach *= 2) {
        sw_node *earlier = sw_use_shift(u, at, axis, reach, 0),
                *own = sw_build_gather_elements(u->b, x, at, axis),
                *other = sw_build_gather_elements(u->b, x, earlier, axis);
        at = SW_EXPRESS(u, "where(or(less_equal(A, B), is_nan(A)), C, D)", own, other, at, earlier);
    }
    return sw_build_gather_elements(u->b, x, sw_use_also(u, at), axis);
}

static sw_node *sums_of_squares(sw_use *u)
{
    sw_node *first = sw_use_express(u, "sum(mul(x, x))", NULL);
    sw_use_also(u, sw_use_express(u, "sum(mul(y, y))", NULL));
    return first;
}

static sw_node *normalise_length(sw_use *u)
{
    unsigned axes = sw_use_axes(u, "axis", u->input[0]->shape.rank);
    sw_node *squares = sw_use_express(u, "mul(x, x)", NULL);
    return SW_EXPRESS(u, "div(x, sqrt(max(A, epsilon)))",
                      sw_build_reduce(u->b, SW_SUM, squares, axes, true));
}

static sw_node *divergence(sw_use *u)
{
    enum { NONE, MEAN, SUM, BATCH_MEAN };
    int reduction = sw_use_choice(u, "reduction", "none mean sum batchmean");
    sw_node *terms = sw_use_express(u,
                                    "where(greater(labels, 0), mul(labels, "
                                    "sub(log(where(greater(labels, 0), labels, 1)), logits)), 0)",
                                    NULL);
    if (!terms || reduction == NONE)
        return terms;
    if (reduction == MEAN)
        return sw_build_mean(u->b, terms, ~0U, false);
    bool divides = reduction == BATCH_MEAN && terms->shape.rank;
    return SW_EXPRESS(u, divides ? "div(sum(A), B)" : "sum(A)", terms,
                      sw_use_scalar(u, (double)terms->shape.dim[0]));
}

static sw_node *soft_cross_entropy(sw_use *u)
{
    sw_node *logs = sw_build_log_softmax(u->b, u->input[0], 2);
    sw_use_also(u, SW_EXPRESS(u, "sub(exp(A), labels)", logs));
    return sw_build_reduce(u->b, SW_SUM, SW_EXPRESS(u, "neg(mul(labels, A))", logs), 2, false);
}

static sw_node *cross_entropy(sw_use *u)
{
    return sw_build_cross_entropy(u->b, u->input[0], u->input[1]);
}

#define REDUCTION "axis=all keep_dims=0"
#define STANDARD " +axis keepdims=int:keep_dims"
#define SCAN "axis:1 exclusive=0 reverse=0"

/* clang-format off */
const sw_operator sw_named_reductions[] = {
    {"ArgMaxWithValue Argmax", "x:n[4,6]", "axis=-1 keep_dims=0", "the first position of the maximum, and the maximum",
                   "ArgMax axis=int:axis keepdims=int:keep_dims", arg_extreme, SW_MAXIMUM},
    {"ArgMinWithValue", "x:n[4,6]", "axis=-1 keep_dims=0", "the first position of the minimum, and the minimum",
                   "ArgMin axis=int:axis keepdims=int:keep_dims", arg_extreme, SW_MINIMUM},
    {"Cummin",     "x:n[4,6]", "axis:1", "the running minimum, and its last position", NULL, running_minimum},
    {"CumProd",    "x:n[4,6]", SCAN, "the running product", NULL, running_product},
    {"CumSum",     "x:n[4,6]", SCAN, "the running sum", "CumSum +axis exclusive=int:exclusive reverse=int:reverse", running_sum},
    {"KLDivLoss",  "logits:f[4,6] labels:f[4,6]", "reduction=mean",
                   "labels * (log(labels) - logits), reduced by none, mean, sum or batchmean", NULL, divergence},
    {"L2Loss",     "x:f[4,6]", "", "mul(sum(mul(x, x)), 0.5)"},
    {"L2Normalize", "x:f[4,6]", "axis=0 epsilon=1e-4", "x / sqrt(max(sum of squares, epsilon))", NULL, normalise_length},
    {"ReduceMax",  "x:n[4,6]", REDUCTION, "the maximum over the axes", "ReduceMax" STANDARD, reduce, SW_MAXIMUM},
    {"ReduceMean", "x:f[4,6]", REDUCTION, "the mean over the axes", "ReduceMean" STANDARD, reduce},
    {"ReduceMethod", "x:f[4,6]", "method:sum " REDUCTION, "the mean, sum, prod, min or max over the axes", NULL, reduce_by_method},
    {"ReduceMin",  "x:n[4,6]", REDUCTION, "the minimum over the axes", "ReduceMin" STANDARD, reduce, SW_MINIMUM},
    {"ReduceProd", "x:n[4,6]", REDUCTION, "the product over the axes", "ReduceProd" STANDARD, reduce, SW_PRODUCT},
    {"ReduceSum",  "x:n[4,6]", REDUCTION, "the sum over the axes", "ReduceSum" STANDARD, reduce, SW_SUM},
    {"SimpleMean", "x:F[2,4,6,8]", "", "the mean of each image's channel, as [N,C,1,1]", "GlobalAveragePool", spatial_mean},
    {"SoftmaxCrossEntropyWithLogits", "logits:F[4,6] labels:F[4,6]", "",
                   "each row's loss, and softmax(logits) - labels", NULL, soft_cross_entropy},
    {"SparseSoftmaxCrossEntropyWithLogits", "logits:f[4,6] labels:i[4]", "",
                   "the mean cross-entropy over the last axis", NULL, cross_entropy},
    {"SquareSumAll", "x:f[4,6] y:f[4,6]", "", "the sum of squares of x, and that of y", NULL, sums_of_squares},
    {"TopK",       "x:n[4,6]", "k:2 axis=-1", "the k largest in order, and their positions", "TopK * +k axis=int:axis", top_k},
    {0},
};
/* clang-format on */
