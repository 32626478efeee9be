#include "import/onnx/indices.h"

#include <inttypes.h>
#include <math.h>

#include "graph/reference.h"
#include "passes/pattern.h"

enum { MOST_STEPS = 64, LARGEST_COMPUTED = 1 << 14, LARGEST_STORED = 1 << 20 };

/* The least and greatest of a tensor's elements. Both occur, so no sound model is refused. */
typedef struct {
    double end[2];
    bool is_known;
} extremes;

static const double *small_values(const sw_node *node, sw_arena *scratch)
{
    double *values;
    sw_error unused;
    const int64_t limit = node->op ? LARGEST_COMPUTED : LARGEST_STORED;
    return sw_constant_values(&values, scratch, node, limit, &unused) == SW_OK ? values : NULL;
}

static extremes scan(const double *values, int64_t count, int64_t stride)
{
    extremes e = {{INFINITY, -INFINITY}, values && count > 0};
    for (int64_t i = 0; i < count && values; i += stride)
        e = (extremes){{fmin(e.end[0], values[i]), fmax(e.end[1], values[i])}, true};
    return e;
}

/* Whether the result's extremes are among its values at its inputs' extremes. That needs inputs
 * that vary along different axes, so that every pair of their elements meets. */
static bool is_monotonic(const sw_node *node)
{
    static const char *const of_one[] = {"identity", "cast", "truncate", "floor",
                                         "ceil",     "neg",  NULL};
    static const char *const of_two[] = {"add", "sub", "mul", "min", "max", NULL};
    if (sw_word_index(node->op->name, of_two) < 0)
        return sw_word_index(node->op->name, of_one) >= 0;
    for (int f = 0; f < node->rule.count; f++)
        if (sw_access_has(&node->rule.operand[0], f) && sw_access_has(&node->rule.operand[1], f) &&
            !node->input[0]->data.uniform && !node->input[1]->data.uniform)
            return false;
    return true;
}

static extremes extremes_of(const sw_node *node, sw_arena *scratch, int *steps);

static extremes at_corners(const sw_node *node, sw_arena *scratch, int *steps)
{
    extremes input[2] = {0};
    double corner[4];
    for (int i = 0; i < node->input_count; i++)
        if (!(input[i] = extremes_of(node->input[i], scratch, steps)).is_known)
            return input[i];
    for (int i = 0; i < SW_COUNT(corner); i++) {
        const double x[SW_MAX_MAP_INPUTS] = {input[0].end[i % 2], input[1].end[i / 2]};
        corner[i] = node->op->value(x);
        if (sw_dtype_round(node->dtype, corner[i]) != corner[i]) /* it may have wrapped */
            return (extremes){0};
    }
    return scan(corner, SW_COUNT(corner), 1);
}

/* A range, or a slice of one: `count` of its elements, from `start` on. */
static extremes of_range(const sw_node *range, int64_t start, int64_t count, int64_t step)
{
    const sw_attributes *a = &range->attributes;
    const double first = a->offset + a->scale * (double)start;
    return scan((double[]){first, first + a->scale * (double)step * (double)(count - 1)}, 2, 1);
}

static extremes extremes_of(const sw_node *node, sw_arena *scratch, int *steps)
{
    const int64_t count = sw_shape_elements(&node->shape);
    extremes found = {0};
    if (--*steps < 0 || node->data.counts_steps)
        return found;
    if (node->kind == SW_CONSTANT && node->data.uniform)
        return scan(node->data.numbers, 1, 1);
    if (sw_node_is(node, "iota"))
        return of_range(node, 0, count, 1);
    if (sw_node_is(node, "slice") && sw_node_is(node->input[0], "iota"))
        return of_range(node->input[0], node->attributes.start, count, node->attributes.step);
    if (node->op && node->op->is_view)
        return extremes_of(node->input[0], scratch, steps);
    if (node->op && is_monotonic(node))
        found = at_corners(node, scratch, steps);
    return found.is_known ? found : scan(small_values(node, scratch), count, 1);
}

/* One place in tuples of `rank` indices, which lie along the last axis. */
static extremes of_place(const sw_node *tuples, int place, int rank, sw_arena *scratch)
{
    if (rank == 1)
        return extremes_of(tuples, scratch, &(int){MOST_STEPS});
    bool is_stacked = sw_node_is(tuples, "concat") && tuples->input_count == rank;
    for (int i = 0; i < rank && is_stacked; i++)
        is_stacked = tuples->input[i]->shape.dim[tuples->shape.rank - 1] == 1;
    if (is_stacked)
        return extremes_of(tuples->input[place], scratch, &(int){MOST_STEPS});
    const double *values = small_values(tuples, scratch);
    return scan(values ? values + place : NULL, sw_shape_elements(&tuples->shape) - place, rank);
}

sw_status sw_check_indices(const sw_node *node, sw_arena *scratch, sw_error *err)
{
    const sw_attributes *a = &node->attributes;
    if (!node->op || node->op->kind == SW_OP_LOSS || !sw_node_index_bound(node, 1))
        return SW_OK;
    for (int place = 0; place < a->rank; place++) {
        const extremes e = of_place(node->input[1], place, (int)a->rank, scratch);
        const bool is_past = e.end[1] >= (double)a->bound[place];
        if (e.is_known && (is_past || (!a->skips_negatives && e.end[0] < (double)-a->bound[place])))
            return sw_fail(err, SW_EINPUT,
                           "at these sizes, index %.0f is out of range for a size of %" PRId64
                           " in '%s'",
                           e.end[is_past], a->bound[place], node->input[0]->name);
    }
    return SW_OK;
}
