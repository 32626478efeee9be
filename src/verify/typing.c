#include "verify/typing.h"

#include "verify/coverage.h"

const char *sw_check_split(const sw_node *node, const sw_layout *split)
{
    if (split->is_ring && sw_refuse_ring(node, split))
        return sw_refuse_ring(node, split);
    SW_EACH_CUT (cut, split) {
        if (cut->combiner && (cut->combiner != SW_SUM || !node->op->linear))
            return "a partial result passes through an operator that is not linear";
        if (cut->combiner)
            continue;
        const sw_factor *factor = &node->rule.factor[cut->dim];
        if (factor->role >= SW_WHOLE && !factor->slides &&
            !sw_rule_is_slid_over(&node->rule, cut->dim))
            return "it is split along a factor that must stay whole";
    }
    return NULL;
}

/* What the devices along a cut of a factor that the operand lacks hold of it: partial results under
 * this combiner, or else copies. */
static sw_combiner missing_factor(const sw_node *node, const sw_value_use *use, sw_phase phase)
{
    if (use->operand == SW_STATISTICS)
        return use->mode != SW_WRITE || sw_op_routes_statistics(node->op) ? SW_NO_COMBINER
               : use->is_gradient ? node->op->gradient_statistics
                                  : node->op->statistics;
    if (use->operand == SW_OUTPUT)
        return phase == SW_FORWARD ? node->op->combiner : SW_NO_COMBINER;
    return use->is_gradient ? SW_SUM : SW_NO_COMBINER;
}

/* Along an axis that passes a sum on, the terms go through the linear inputs to the output. Any
 * other input is the same for each term, so its gradient has terms. */
static bool holds_passed_terms(const sw_node *node, const sw_value_use *use, sw_phase phase)
{
    if (use->operand >= SW_OUTPUT)
        return use->operand == SW_OUTPUT && phase == SW_FORWARD;
    return ((node->op->linear & SW_OPERAND(use->operand)) != 0) != use->is_gradient;
}

static sw_cut partial(sw_axis axis, sw_combiner combiner)
{
    return (sw_cut){axis, (uint8_t)combiner};
}

static bool is_cut_along(const sw_layout *split, const sw_access *access, sw_axis axis)
{
    SW_EACH_CUT (cut, split)
        if (!cut->combiner && cut->axis.step == axis.step && sw_access_has(access, cut->dim))
            return true;
    return false;
}

static sw_flat_layout expected_layout(const sw_node *node, const sw_layout *split,
                                      const sw_value_use *use, sw_phase phase, int width)
{
    const sw_access *access = &node->rule.operand[use->operand];
    const sw_combiner missing = missing_factor(node, use, phase);
    sw_flat_layout flat = {0};
    SW_EACH_CUT (cut, split) {
        int64_t stride = width;
        int place = access->count - 1, factor = cut->dim;
        if (sw_ring_circulates(node, split, use->operand) && factor == sw_ring_rows(node))
            factor = sw_ring_keys(node);
        for (; place >= 0 && !cut->combiner && access->factor[place] != factor; place--)
            stride *= node->rule.factor[access->factor[place]].size;
        if (cut->combiner) {
            if (holds_passed_terms(node, use, phase))
                sw_flat_add(&flat, partial(cut->axis, SW_SUM), 0);
        } else if (place >= 0) {
            sw_flat_add(&flat, *cut, stride);
        } else if (missing && !is_cut_along(split, access, cut->axis) &&
                   !sw_rule_is_slid_over(&node->rule, cut->dim)) {
            /* A window's two cuts share an axis, which counts once. */
            sw_flat_add(&flat, partial(cut->axis, missing), 0);
        }
    }
    return flat;
}

const char *sw_check_operand(const sw_node *node, const sw_layout *split, const sw_value_use *use,
                             const sw_value *value, sw_phase phase)
{
    const bool is_statistic = use->operand == SW_STATISTICS;
    const sw_shape shape = sw_value_shape(value);
    const bool is_right_part =
        is_statistic       ? value->part == (use->is_gradient ? SW_GRADIENT_SUMMARY : SW_SUMMARY)
        : use->is_gradient ? value->part == SW_GRADIENT || value->part == SW_GRADIENT_TERM
                           : value->part == SW_VALUE;
    if (!is_right_part ||
        value->node != (use->operand >= SW_OUTPUT ? node : node->input[use->operand]))
        return "it is not the tensor that the operator has in that place";
    const sw_flat_layout expected =
        expected_layout(node, split, use, phase, is_statistic ? (int)shape.dim[shape.rank - 1] : 1);
    if (sw_flat_equal(expected, sw_flat_of(&value->layout, &shape)))
        return NULL;
    return sw_layout_combiner(&value->layout) && use->mode == SW_READ
               ? "it is still partial, or not laid out as the operator's split needs"
               : "its layout is not the one that the operator's split gives it";
}

static sw_group joined(sw_group group, const sw_group *other)
{
    for (int i = 0; i < other->count; i++)
        sw_group_add(&group, other->axis[i]);
    return group;
}

/* Whether `whole` is made of the two groups, which have no digit in common. */
static bool is_product(const sw_group *whole, const sw_group *a, const sw_group *b)
{
    const sw_group both = joined(*a, b);
    return sw_group_within(a, whole) && sw_group_within(b, whole) &&
           sw_group_size(whole) == sw_group_size(a) * sw_group_size(b) &&
           sw_group_within(whole, &both);
}

static const char *check_terms(const sw_reshard_step *step, const sw_layout *from)
{
    const sw_group before = sw_layout_partial_group(from),
                   after = sw_layout_partial_group(&step->to);
    const sw_group used = sw_layout_group(from), reached = joined(step->group, &after);
    if (before.count && after.count && sw_layout_combiner(from) != sw_layout_combiner(&step->to))
        return "it changes how partial results are combined";
    if (step->kind == SW_KEEP_ONCE)
        return is_product(&after, &before, &step->group)
                   ? NULL
                   : "it makes partial results of other devices than its group";
    if (!sw_group_within(&after, &before))
        return "copies are taken for partial results";
    if (sw_reshard_step_communicates(step->kind) && !is_product(&reached, &step->group, &after))
        return "it mixes terms that its result keeps apart";
    if (!sw_reshard_step_reduces(step->kind))
        return sw_group_within(&before, &after) ? NULL
                                                : "partial results are dropped, not combined";
    if (!sw_group_within(&before, &reached))
        return "its group leaves out some of the partial results";
    return sw_group_within(&step->group, &used)
               ? NULL
               : "its group has copies, which would be combined twice";
}

const char *sw_check_reshard_step(sw_arena *scratch, const sw_reshard_step *step,
                                  const sw_layout *from, const sw_shape *shape, bool is_gradient)
{
    const sw_layout plain = sw_layout_without_halos(from);
    const char *fault = check_terms(step, from);
    if (fault)
        return fault;
    /* Where shards overlap, a gradient is the sum of them, and a value the same in each. */
    SW_EACH_CUT (cut, from)
        if (sw_cut_has_halo(cut) &&
            (is_gradient ? step->kind != SW_HALO_SUM ||
                               !sw_group_within(&(sw_group){1, {cut->axis}}, &step->group)
                         : sw_reshard_step_reduces(step->kind)))
            return "its halos are not summed as a gradient's must be, and a value's must not";
    return sw_group_covers(scratch,
                           sw_reshard_step_communicates(step->kind) ? &step->group : &(sw_group){0},
                           &plain, &step->to, shape)
               ? NULL
               : "some device wants elements that none of its group holds";
}
