/* Scans, sorts and searches, along an axis that stays whole: loop 1. A sort writes along loop 2.
 * Attributes: `descending`, and for a scan `start`, which is 1 to leave out an element's own value.
 * In a search, `start` is 1 to pass the elements that equal the one sought.
 */
#include <math.h>
#include <stdlib.h>

#include "ops/family.h"

/* The gradient of a scan is the scan of the gradient, the other way. */
static void scan(const sw_evaluation *eval, double *into, const double *from, bool backward)
{
    const sw_attributes *attributes = &eval->node->attributes;
    sw_loop kept = sw_evaluation_loop(eval, 0), along = sw_evaluation_loop(eval, 1);
    int source = backward ? SW_OUTPUT : 0, target = backward ? 0 : SW_OUTPUT;
    for (int64_t k = 0; k < kept.count; k++) {
        double sum = 0;
        for (int64_t i = 0; i < along.count; i++) {
            int64_t step = attributes->descending != backward ? along.count - 1 - i : i;
            double own = from[kept.at[source][k] + along.at[source][step]];
            into[kept.at[target][k] + along.at[target][step]] +=
                attributes->start ? sum : sum + own;
            sum += own;
        }
    }
}

static sw_status scan_forward(sw_evaluation *eval)
{
    scan(eval, eval->value[SW_OUTPUT], eval->value[0], false);
    return SW_OK;
}

static sw_status scan_backward(sw_evaluation *eval)
{
    scan(eval, eval->gradient[0], eval->gradient[SW_OUTPUT], true);
    return SW_OK;
}

static sw_status maximum_forward(sw_evaluation *eval)
{
    sw_loop kept = sw_evaluation_loop(eval, 0), along = sw_evaluation_loop(eval, 1);
    for (int64_t k = 0; k < kept.count; k++) {
        double most = -INFINITY;
        for (int64_t i = 0; i < along.count; i++) {
            const double own = eval->value[0][kept.at[0][k] + along.at[0][i]];
            most = own > most || isnan(own) ? own : most;
            eval->value[SW_OUTPUT][kept.at[SW_OUTPUT][k] + along.at[SW_OUTPUT][i]] = most;
        }
    }
    return SW_OK;
}

static sw_status search_forward(sw_evaluation *eval)
{
    sw_loop kept = sw_evaluation_loop(eval, 0), along = sw_evaluation_loop(eval, 1);
    for (int64_t k = 0; k < kept.count; k++) {
        const double sought = eval->value[1][kept.at[1][k]];
        int64_t low = 0;
        for (int64_t high = along.count; low < high;) {
            const int64_t middle = (low + high) / 2;
            const double own = eval->value[0][kept.at[0][k] + along.at[0][middle]];
            if (eval->node->attributes.start ? own > sought : own >= sought)
                high = middle;
            else
                low = middle + 1;
        }
        eval->value[SW_OUTPUT][kept.at[SW_OUTPUT][k]] = (double)low;
    }
    return SW_OK;
}

static double search_points(const sw_node *node, const sw_shape *extents)
{
    double sought = 1, sorted = 1;
    for (int f = 0; f < node->rule.count; f++)
        *(node->rule.factor[f].loop ? &sorted : &sought) *= (double)extents->dim[f];
    return sought * (1 + ilogb(sorted));
}

typedef struct {
    double key;
    int64_t position;
} entry;

static int compare_entries(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (a->position > b->position) - (a->position < b->position);
}

static sw_status sort_forward(sw_evaluation *eval)
{
    sw_loop kept = sw_evaluation_loop(eval, 0), along = sw_evaluation_loop(eval, 1),
            best = sw_evaluation_loop(eval, 2);
    entry *entries = SW_NEW(eval->scratch, entry, along.count);
    for (int64_t k = 0; k < kept.count; k++) {
        for (int64_t i = 0; i < along.count; i++) {
            double value = eval->value[0][kept.at[0][k] + along.at[0][i]];
            value = isnan(value) ? INFINITY : value;
            entries[i] = (entry){eval->node->attributes.descending ? -value : value, i};
        }
        qsort(entries, (size_t)along.count, sizeof *entries, compare_entries);
        for (int64_t i = 0; i < best.count; i++)
            eval->value[SW_OUTPUT][kept.at[SW_OUTPUT][k] + best.at[SW_OUTPUT][i]] =
                (double)entries[i].position;
    }
    return SW_OK;
}

/* A sort's work is that of keeping a heap of the best elements so far. */
static double sort_points(const sw_node *node, const sw_shape *extents)
{
    double elements = 1, wanted = 1;
    for (int f = 0; f < node->rule.count; f++)
        *(node->rule.factor[f].loop == 2 ? &wanted : &elements) *= (double)extents->dim[f];
    return elements * (1 + ilogb(wanted));
}

static void lower_scan(sw_lowering *l)
{
    const sw_attributes *attributes = &l->node->attributes;
    const bool backward = l->phase == SW_BACKWARD;
    sw_lower(
        l,
        (sw_statement){"sw_scan", .form = SW_ROUTINE,
                       .constant = {(double)attributes->start, attributes->descending != backward},
                       .result_count = 1},
        SW_REFS(backward ? sw_gradient_ref(l, 'B', 0) : sw_value_ref(l, 'B', SW_OUTPUT),
                backward ? sw_gradient_ref(l, 'A', SW_OUTPUT) : sw_value_ref(l, 'A', 0)));
}

static void lower_sort(sw_lowering *l)
{
    sw_lower(l,
             (sw_statement){"sw_sort", .form = SW_ROUTINE,
                            .constant = {(double)l->node->attributes.descending},
                            .result_count = 1},
             SW_REFS(sw_value_ref(l, 'B', SW_OUTPUT), sw_value_ref(l, 'A', 0)));
}

static void lower_maximum(sw_lowering *l)
{
    sw_lower_routine(l, "sw_running_max", 0);
}

static void lower_search(sw_lowering *l)
{
    sw_lower_routine(l, "sw_search", (double)l->node->attributes.start);
}

enum { SUM, SORT, MAXIMUM, SEARCH };

const sw_op sw_order_rows[] = {
    {"cumulative_sum",
     {NULL, scan_forward, NULL, scan_backward},
     .differentiable = SW_IN0,
     .linear = SW_IN0,
     .work = 2,
     .lower = lower_scan},
    {"arg_sort",
     {NULL, sort_forward},
     .work = 2,
     .points = sort_points,
     .kind = SW_OP_SORT,
     .lower = lower_sort},
    {"cumulative_max", {NULL, maximum_forward}, .work = 1, .lower = lower_maximum},
    {"search_sorted",
     {NULL, search_forward},
     .work = 2,
     .points = search_points,
     .lower = lower_search},
    {0},
};

static sw_node *build_scan(sw_builder *b, int row, sw_node *x, int axis, sw_attributes attributes)
{
    if (!sw_build_ok(b))
        return NULL;
    sw_draft draft = {&sw_order_rows[row], 1, {x}, .shape = x->shape, .attributes = attributes};
    for (int d = 0; d < x->shape.rank; d++)
        sw_rule_add(&draft.rule, x->shape.dim[d], d == axis ? SW_WHOLE : SW_KEPT, d == axis,
                    SW_IN0 | SW_OUT);
    return sw_build_finish(b, &draft);
}

sw_node *sw_build_cumulative_sum(sw_builder *b, sw_node *x, int axis, bool exclusive, bool reverse)
{
    return build_scan(b, SUM, x, axis, (sw_attributes){.start = exclusive, .descending = reverse});
}

sw_node *sw_build_cumulative_max(sw_builder *b, sw_node *x, int axis)
{
    return build_scan(b, MAXIMUM, x, axis, (sw_attributes){0});
}

sw_node *sw_build_search_sorted(sw_builder *b, sw_node *sorted, sw_node *sought, bool passes_equals)
{
    if (!sw_build_ok(b))
        return NULL;
    const int lines = sorted->shape.rank - 1;
    bool fits = lines == 0 || (lines > 0 && sought->shape.rank == sorted->shape.rank);
    for (int d = 0; d < lines && fits; d++)
        fits = sorted->shape.dim[d] == sought->shape.dim[d];
    if (!fits)
        return sw_build_fail(b, "the values %s cannot be sought in the lines of %s",
                             sw_build_shape_text(b, &sought->shape),
                             sw_build_shape_text(b, &sorted->shape));
    sw_draft draft = {&sw_order_rows[SEARCH],           2, {sorted, sought}, SW_I64, sought->shape,
                      .attributes.start = passes_equals};
    sw_rule_keep(&draft.rule, &draft.shape, 0, lines, SW_IN0 | SW_IN1 | SW_OUT);
    sw_rule_keep(&draft.rule, &draft.shape, lines, draft.shape.rank, SW_IN1 | SW_OUT);
    sw_rule_add(&draft.rule, sorted->shape.dim[lines], SW_WHOLE, 1, SW_IN0);
    return sw_build_finish(b, &draft);
}

sw_node *sw_build_arg_sort(sw_builder *b, sw_node *x, int axis, int64_t count, bool descending)
{
    if (!sw_build_ok(b))
        return NULL;
    if (count < 0 || count > x->shape.dim[axis])
        return sw_build_fail(b, "axis %d of %s does not have %" PRId64 " elements", axis,
                             sw_build_shape_text(b, &x->shape), count);
    sw_draft draft = {&sw_order_rows[SORT],
                      1,
                      {x},
                      SW_I64,
                      x->shape,
                      .attributes = {.axes = INT64_C(1) << axis, .descending = descending}};
    draft.shape.dim[axis] = count;
    sw_rule_keep(&draft.rule, &x->shape, 0, axis, SW_IN0 | SW_OUT);
    sw_rule_add(&draft.rule, x->shape.dim[axis], SW_WHOLE, 1, SW_IN0);
    sw_rule_add(&draft.rule, count, SW_WHOLE, 2, SW_OUT);
    sw_rule_keep(&draft.rule, &x->shape, axis + 1, x->shape.rank, SW_IN0 | SW_OUT);
    return sw_build_finish(b, &draft);
}
