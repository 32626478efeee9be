/* select.c - operators whose results' sizes depend on values.
 *
 * Where those values are known on import, the sizes are exact. Otherwise each is its upper bound,
 * which serves to plan and to verify; the graph lists the node, and a run refuses it.
 */
#include "import/onnx/compose.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "graph/reference.h"

static void note_bound(sw_call *c, int64_t bound)
{
    sw_graph *graph = c->b->graph;
    SW_PUSH(graph->arena, graph->at_bound,
            sw_format(graph->arena, "%s (%s) at %" PRId64, c->b->name, c->row->type, bound));
}

static sw_node *constant_vector(sw_call *c, const double *values, int64_t count)
{
    return sw_build_constant(c->b, SW_I64, &(sw_shape){1, {count}}, values);
}

/* NULL too if working them out would round an integer. */
static const double *exact_values(sw_call *c, const sw_node *x)
{
    const double *values = sw_call_deciding_values(c, x);
    return values && (c->pass_set < 2 || !sw_folding_would_round(c->scratch, x, INT64_MAX)) ? values
                                                                                            : NULL;
}

/* The flat positions of the elements that are not zero; at the bound, the others follow. */
static sw_node *true_positions(sw_call *c, sw_node *x)
{
    const double *values = x->op ? exact_values(c, x) : sw_call_deciding_values(c, x);
    int64_t count = sw_shape_elements(&x->shape), kept = 0;
    if (!values) {
        note_bound(c, count);
        sw_node *key = sw_build_cast(c->b, sw_build_cast(c->b, x, SW_BOOL), SW_I32);
        return sw_build_arg_sort(c->b, SW_RESHAPE(c, key, count), 0, count, true);
    }
    double *positions = SW_NEW(c->scratch, double, count);
    for (int64_t i = 0; i < count; i++)
        if (values[i] != 0)
            positions[kept++] = (double)i;
    return constant_vector(c, positions, kept);
}

static sw_node *non_zero(sw_call *c)
{
    const sw_shape *shape = &c->input[0]->shape;
    if (!shape->rank)
        return sw_call_unsupported(c, "ONNX and ONNX Runtime disagree on a scalar input");
    sw_node *flat = true_positions(c, c->input[0]);
    sw_nodes rows = {0};
    for (int d = 0; d < shape->rank; d++) {
        double stride = (double)sw_shape_span(shape, d + 1, shape->rank);
        sw_node *row = stride > 1 ? sw_call_with(c, "div_trunc", flat, stride) : flat;
        SW_PUSH(c->scratch, rows, d ? sw_call_with(c, "mod", row, (double)shape->dim[d]) : row);
    }
    return sw_call_stack(c, &rows, 0);
}

/* The first input, which is flattened if no axis is given. */
static sw_node *along_axis(sw_call *c, int *axis)
{
    sw_node *x = c->input[0];
    if (!sw_call_attribute(c, "axis", SW_ATTRIBUTE_INT))
        x = SW_RESHAPE(c, x, sw_shape_elements(&x->shape));
    *axis = x ? sw_call_axis(c, sw_call_int(c, "axis", 0), x->shape.rank) : 0;
    return sw_call_failed(c) ? NULL : x;
}

static sw_node *compress(sw_call *c)
{
    int axis;
    sw_node *x = along_axis(c, &axis);
    if (!x || !sw_call_has_rank(c, 1, 1, 1))
        return NULL;
    int64_t count = SW_MIN(c->input[1]->shape.dim[0], x->shape.dim[axis]);
    sw_node *condition = sw_build_slice(c->b, c->input[1], 0, 0, count, 1);
    return condition ? sw_build_gather(c->b, x, true_positions(c, condition), axis) : NULL;
}

typedef struct {
    const double *values;
    int64_t length;
} slice;

/* NaN comes last, and equals itself. */
static int compare_slices(const void *left, const void *right)
{
    const slice *a = left, *b = right;
    for (int64_t i = 0; i < a->length; i++) {
        double x = a->values[i], y = b->values[i];
        if (x != y && !(isnan(x) && isnan(y)))
            return x > y || isnan(x) ? 1 : -1;
    }
    return 0;
}

/* For each of the slices, how many distinct ones are less. *groups counts the distinct ones. */
static sw_node *known_ranks(sw_call *c, const double *values, int64_t count, int64_t length,
                            int64_t *groups)
{
    slice *sorted = SW_NEW(c->scratch, slice, count);
    double *ranks = SW_NEW(c->scratch, double, count);
    for (int64_t i = 0; i < count; i++)
        sorted[i] = (slice){values + i * length, length};
    qsort(sorted, (size_t)count, sizeof *sorted, compare_slices);
    *groups = 0;
    for (int64_t i = 0; i < count; i++) {
        *groups += !i || compare_slices(&sorted[i - 1], &sorted[i]);
        ranks[(sorted[i].values - values) / length] = (double)*groups - 1;
    }
    return constant_vector(c, ranks, count);
}

/* Like known_ranks, for the elements of a vector, but worked out at run time. */
static sw_node *computed_ranks(sw_call *c, sw_node *x, int64_t count)
{
    sw_node *order = sw_build_arg_sort(c->b, x, 0, count, false);
    sw_node *sorted = sw_build_gather(c->b, x, order, 0);
    sw_node *repeats = SW_MAP(c->b, "equal", sw_build_slice(c->b, sorted, 0, 0, count - 1, 1),
                              sw_build_slice(c->b, sorted, 0, count > 1, count - 1, 1));
    sw_node *rises = sw_build_cast(c->b, SW_MAP(c->b, "not", repeats), SW_I64);
    sw_node *ranks =
        sw_build_cumulative_sum(c->b, sw_build_pad(c->b, rises, 0, 1, 0, 0), 0, false, false);
    note_bound(c, count);
    return sw_build_segments(c->b, SW_SUM, ranks, order, count);
}

/* A stored tensor of 64-bit integers, in the `order` of x's axes, as pairs of halves that float64
 * holds exactly and that sort as the integers do. NULL for any other tensor. */
static const double *split_in_halves(sw_call *c, const sw_node *stored, const sw_node *x,
                                     const int *order)
{
    const int64_t count = sw_shape_elements(&x->shape);
    const uint64_t sign = sw_dtype_is_signed(x->dtype) ? UINT64_C(1) << 63 : 0;
    uint64_t bits;
    if (!sw_constant_bits(&bits, stored, 0))
        return NULL;
    sw_node *positions = sw_build_reshape(c->b, sw_call_positions(c, count, 0, 1), &x->shape);
    const double *at = sw_call_values(c, sw_build_transpose(c->b, positions, order));
    double *halves = at ? SW_NEW(c->scratch, double, 2 * count) : NULL;
    for (int64_t i = 0; i < count && at; i++) {
        sw_constant_bits(&bits, stored, (int64_t)at[i]);
        halves[2 * i] = (uint32_t)((bits ^ sign) >> 32);
        halves[2 * i + 1] = (uint32_t)bits;
    }
    return halves;
}

static sw_node *unique(sw_call *c)
{
    enum { VALUES, FIRSTS, PLACES, COUNTS };
    int axis;
    sw_node *x = along_axis(c, &axis);
    if (!x || !sw_shape_elements(&x->shape))
        return sw_call_unsupported(c, "an empty input is not supported");
    int order[SW_MAX_RANK] = {axis};
    for (int d = 1; d < x->shape.rank; d++)
        order[d] = d - (d <= axis);
    int64_t count = x->shape.dim[axis], length = sw_shape_elements(&x->shape) / count,
            groups = count;
    const double *values = exact_values(c, sw_build_transpose(c->b, x, order));
    if (!values && (values = split_in_halves(c, c->input[0], x, order)) != NULL)
        length *= 2;
    if (!values && length > 1)
        return sw_call_unsupported(c, "whole slices can be compared only if known before running");
    sw_node *places = values ? known_ranks(c, values, count, length, &groups)
                             : computed_ranks(c, SW_RESHAPE(c, x, count), count);
    sw_node *firsts =
        sw_build_segments(c->b, SW_MINIMUM, sw_call_positions(c, count, 0, 1), places, groups);
    if (!sw_call_int(c, "sorted", 1)) {
        sw_node *by_first = sw_build_arg_sort(c->b, firsts, 0, groups, false);
        places =
            sw_build_gather(c->b, sw_build_arg_sort(c->b, by_first, 0, groups, false), places, 0);
        firsts = sw_build_gather(c->b, firsts, by_first, 0);
    }
    sw_node *ones = sw_build_fill(c->b, SW_I64, &(sw_shape){1, {count}}, 1);
    c->output[FIRSTS] = sw_call_with(c, "min", firsts, (double)count - 1);
    c->output[PLACES] = places;
    c->output[COUNTS] = sw_build_segments(c->b, SW_SUM, ones, places, groups);
    return sw_build_gather(c->b, x, c->output[FIRSTS], axis);
}

const sw_onnx_row sw_onnx_select_rows[] = {
    {"Compress", compress, 2, 2, "axis", .selectors = SW_OPERAND(1)},
    {"NonZero", non_zero, 1, 1, .selectors = SW_OPERAND(0)},
    {"Unique", unique, 1, 1, "axis sorted", .selectors = SW_OPERAND(0)},
    {0},
};
