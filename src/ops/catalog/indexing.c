/* Operators by name that read, write or find elements by position. */
#include <float.h>
#include <string.h>

#include "ops/catalog/use.h"

static sw_node *gather(sw_use *u)
{
    int axis = sw_use_axis(u, "axis", u->input[0]->shape.rank);
    return (u->op->variant ? sw_build_gather_elements : sw_build_gather)(u->b, u->input[0],
                                                                         u->input[1], axis);
}

static sw_node *gather_nd(sw_use *u)
{
    return sw_build_gather_nd(u->b, u->input[0], u->input[1], 0);
}

/* The first five are in the order of sw_combiner. */
typedef enum { UPDATE, ADD, MULTIPLY, MINIMUM, MAXIMUM, SUBTRACT, DIVIDE } operation;

static sw_node *scatter_by(sw_use *u, operation how, sw_node *indices, sw_node *updates)
{
    sw_node *x = u->input[0];
    if (how < SUBTRACT)
        return sw_build_scatter_nd(u->b, (sw_combiner)how, x, indices, updates);
    sw_node *base = sw_build_fill(u->b, u->dtype, &x->shape, how == DIVIDE);
    sw_node *all =
        sw_build_scatter_nd(u->b, how == DIVIDE ? SW_PRODUCT : SW_SUM, base, indices, updates);
    const char *quotient = sw_dtype_is_float(u->dtype) ? "div" : "div_trunc";
    return SW_MAP(u->b, how == DIVIDE ? quotient : "sub", x, all);
}

static operation chosen_operation(sw_use *u)
{
    return (operation)(sw_use_setting(u, "op")
                           ? sw_use_choice(u, "op", "update add mul min max sub div")
                           : u->op->variant);
}

static sw_node *scatter_nd(sw_use *u)
{
    return scatter_by(u, chosen_operation(u), u->input[1], u->input[2]);
}

static sw_node *scatter_rows(sw_use *u)
{
    sw_node *indices = sw_use_unsqueeze(u, u->input[1], u->input[1]->shape.rank);
    return scatter_by(u, chosen_operation(u), indices, u->input[2]);
}

static sw_node *scatter_listed_rows(sw_use *u)
{
    sw_node *indices = sw_use_unsqueeze(u, sw_use_vector(u, "indices", -1, SW_I64), 1);
    return scatter_by(u, chosen_operation(u), indices, u->input[1]);
}

/* An empty segment holds a finite extreme, where the row gives an infinity. */
static sw_node *finite_segments(sw_use *u, sw_combiner combiner, sw_node *x, sw_node *ids,
                                int64_t count)
{
    static const double largest[SW_DTYPE_COUNT] = {
        [SW_F64] = DBL_MAX,  [SW_F32] = FLT_MAX,    [SW_F16] = 65504,      [SW_BF16] = 0x1.fep127,
        [SW_I8] = INT8_MAX,  [SW_I16] = INT16_MAX,  [SW_I32] = INT32_MAX,  [SW_I64] = 0x1p63,
        [SW_U8] = UINT8_MAX, [SW_U16] = UINT16_MAX, [SW_U32] = UINT32_MAX, [SW_U64] = 0x1p64};
    sw_node *result = sw_build_segments(u->b, combiner, x, ids, count);
    if (!result || combiner < SW_MINIMUM)
        return result;
    double most = largest[x->dtype], least = sw_dtype_is_float(x->dtype)        ? -most
                                             : sw_dtype_round(x->dtype, -1) > 0 ? 0
                                                                                : -most - 1;
    return SW_MAP(u->b, combiner == SW_MINIMUM ? "min" : "max", result,
                  sw_build_scalar(u->b, x->dtype, combiner == SW_MINIMUM ? most : least));
}

static sw_node *segments(sw_use *u)
{
    return finite_segments(u, (sw_combiner)u->op->variant, u->input[0], u->input[1],
                           sw_use_integer(u, "num_segments", 1, SW_MAX_ELEMENTS));
}

static sw_node *one_hot(sw_use *u)
{
    int rank = u->input[0]->shape.rank + 1, axis = sw_use_axis(u, "axis", rank);
    sw_node *indices = sw_use_unsqueeze(u, u->input[0], axis);
    sw_node *classes = sw_use_positions(u, sw_use_integer(u, "depth", 1, SW_MAX_ELEMENTS));
    u->dtype = sw_use_dtype(u);
    return SW_EXPRESS(u, "where(equal(A, B), on_value, off_value)", indices,
                      sw_use_along(u, classes, axis, rank));
}

static sw_node *write_cache(sw_use *u)
{
    const int64_t *size = u->input[0]->shape.dim;
    sw_use_requires(u, sw_shape_equal(&u->input[1]->shape, SW_SIZES(size[0], size[1], 1, size[3])),
                    1, "one position of the cache");
    sw_use_requires(u, u->input[2]->shape.dim[0] == size[0], 2, "a position for each sample");
    sw_node *positions = sw_use_along(u, sw_use_positions(u, size[2]), 2, 4);
    return SW_EXPRESS(u, "where(equal(A, B), current, cache)", positions,
                      sw_use_along(u, u->input[2], 0, 4));
}

/* Sorting puts equal values together, each run led by the one that came first. */
static sw_node *unique(sw_use *u)
{
    sw_builder *b = u->b;
    sw_node *x = u->input[0];
    const int64_t count = x->shape.dim[0];
    sw_node *positions = sw_use_positions(u, count),
            *order = sw_build_arg_sort(b, x, 0, count, false);
    sw_node *sorted = sw_build_gather(b, x, order, 0);
    sw_node *leads = SW_EXPRESS(u, "or(equal(A, 0), not(equal(B, C)))", positions, sorted,
                                sw_use_shift(u, sorted, 0, 1, 0));
    sw_node *run = sw_build_cumulative_sum(b, sw_build_cast(b, leads, SW_I64), 0, false, false);
    sw_node *leaders = finite_segments(u, SW_MINIMUM, order, run, count + 1);
    sw_node *first =
        sw_build_segments(b, SW_SUM, sw_build_gather(b, leaders, run, 0), order, count);
    sw_node *is_first = SW_MAP(b, "equal", first, positions),
            *ones = sw_build_cast(b, is_first, SW_I64);
    sw_node *place = sw_build_gather(b, sw_build_cumulative_sum(b, ones, 0, true, false), first, 0);
    sw_use_also(u, place);
    sw_use_also(u, sw_build_reduce(b, SW_SUM, ones, 1, false));
    return sw_build_segments(b, SW_SUM, x, SW_EXPRESS(u, "where(A, B, -1)", is_first, place),
                             count);
}

static sw_node *non_zero(sw_use *u)
{
    sw_node *key = sw_build_cast(u->b, sw_build_cast(u->b, u->input[0], SW_BOOL), SW_I32);
    int64_t bound = strcmp(sw_use_setting(u, "bound")->value, "all")
                        ? sw_use_integer(u, "bound", 1, SW_MAX_ELEMENTS)
                        : sw_shape_elements(&u->input[0]->shape);
    sw_node *coordinates = sw_use_choose(u, key, bound);
    sw_use_also(u, SW_EXPRESS(u, "sum(A)", sw_build_cast(u->b, key, SW_I64)));
    return coordinates;
}

#define LISTED "x:n[4,6] rows:n[2,6]", "indices:0,2"
#define ROWS "x:n[4,6] indices:i[2] updates:n[2,6]"
#define SEGMENTS "x:n[8,6] ids:i[8]", "num_segments:4"

/* clang-format off */
const sw_operator sw_named_indexing[] = {
    {"Gather GatherV2", "x:a[8,6] indices:i[4]", "axis=0", "the slices of x at the indices", "Gather axis=int:axis", gather},
    {"GatherD",    "x:a[4,8] indices:i[4,6]", "axis:1", "x, with each position along the axis taken from the indices",
                   "GatherElements axis=int:axis", gather, true},
    {"GatherNd",   "x:a[4,6,8] indices:i[4,2]", "", "the slices of x that the indices' last axis names", "GatherND", gather_nd},
    {"InplaceAdd", LISTED, "x, with rows added at the indices", NULL, scatter_listed_rows, ADD},
    {"InplaceSub", LISTED, "x, with rows subtracted at the indices", NULL, scatter_listed_rows, SUBTRACT},
    {"InplaceUpdate", LISTED, "x, with rows replaced at the indices", NULL, scatter_listed_rows, UPDATE},
    {"KVCacheMgr", "cache:A[2,4,8,6] current:A[2,4,1,6] position:I[2]", "",
                   "the cache [B,H,S,D], with each sample's current entry at its position", NULL, write_cache},
    {"NonZero",    "x:a[4,6]", "bound=all",
                   "[bound, rank] coordinates in order and then zeros; which rows are real; the full count", NULL, non_zero},
    {"OneHot",     "indices:i[4]", "depth:6 axis=-1 on_value=1 off_value=0 dtype=f32",
                   "on_value where the new axis's position is the index", NULL, one_hot},
    {"ScatterMathOps", ROWS, "op=add", "x, with the indexed rows combined by update, add, sub, mul, div, min or max", NULL, scatter_rows},
    {"ScatterNdOps TensorScatterOps", "x:n[4,6,8] indices:i[4,2] updates:n[4,8]", "op=update",
                   "as ScatterMathOps, at the slices that the indices' last axis names", "ScatterND", scatter_nd},
    {"ScatterUpdate", ROWS, "", "x, with the indexed rows replaced; the last update wins", NULL, scatter_rows, UPDATE},
    {"Unique",     "x:N[8]", "", "the distinct values as they first appear and then zeros; each element's place among them; their count", NULL, unique},
    {"UnsortedSegmentMax", SEGMENTS, "the maximum of the slices with each id; the type's lowest finite value if none", NULL, segments, SW_MAXIMUM},
    {"UnsortedSegmentMin", SEGMENTS, "the minimum of the slices with each id; the type's largest finite value if none", NULL, segments, SW_MINIMUM},
    {"UnsortedSegmentProd", SEGMENTS, "the product of the slices with each id", NULL, segments, SW_PRODUCT},
    {"UnsortedSegmentSum", SEGMENTS, "the sum of the slices with each id", NULL, segments, SW_SUM},
    {0},
};
/* clang-format on */
