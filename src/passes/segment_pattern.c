/* Builds and recognises segment reductions: the combining scatters of ops/reduce.c, with one id for
 * a whole slice of the data. */
#include "passes/segment_pattern.h"

#include "graph/reference.h"
#include "ops/reduce.h"
#include "passes/pattern.h"

/* Longer coordinates are not compared with a range, and their scatter stays as it is. */
enum { LONGEST_COORDINATES = 1 << 20 };

sw_node *sw_build_segments(sw_builder *b, sw_combiner combiner, sw_node *data, sw_node *ids,
                           int64_t count)
{
    if (!sw_build_ok(b))
        return NULL;
    const int rank = ids->shape.rank;
    sw_shape leading = data->shape;
    leading.rank = SW_MIN(leading.rank, rank);
    if (!sw_shape_equal(&leading, &ids->shape))
        return sw_build_fail(b, "the shape %s of the ids does not begin the data's, %s",
                             sw_build_shape_text(b, &ids->shape),
                             sw_build_shape_text(b, &data->shape));
    if (count < 1)
        return sw_build_fail(b, "there must be at least one segment");
    sw_draft draft = {
        sw_scatter_row(combiner),
        2,
        {data, ids},
        .shape = {1, {count}},
        .attributes = {.scale = 1, .skips_negatives = 1, .rank = 1, .bound = {count}}};
    for (int d = 0; d < rank; d++)
        sw_rule_add(&draft.rule, ids->shape.dim[d], SW_REDUCED, 1, SW_IN0 | SW_IN1);
    sw_rule_add(&draft.rule, count, SW_INDEXED, 2, SW_OUT | SW_STATS);
    sw_rule_keep(&draft.rule, &data->shape, rank, data->shape.rank, SW_IN0 | SW_OUT | SW_STATS);
    for (int d = rank; d < data->shape.rank; d++)
        draft.rule.overflowed |= !sw_shape_append(&draft.shape, data->shape.dim[d]);
    return sw_build_finish(b, &draft);
}

/* Whether `part`, seen as a tensor of shape `grid`, holds each element's position along `axis`.
 * Views are followed by their rules, so a broadcast range is never expanded. */
static bool counts_along(sw_arena *scratch, const sw_node *part, const sw_shape *grid, int axis)
{
    sw_rule rule = {0};
    sw_error unused;
    double *values;
    for (int d = 0; d < grid->rank; d++)
        sw_rule_add(&rule, grid->dim[d], SW_KEPT, d == axis, SW_IN0);
    while (part->kind == SW_OPERATOR && part->op->is_view && sw_rule_absorb(&rule, 0, &part->rule))
        part = part->input[0];
    if (sw_constant_values(&values, scratch, part, LONGEST_COORDINATES, &unused) != SW_OK ||
        !values)
        return false;
    for (int f = 0; f < rule.count; f++)
        if (rule.factor[f].loop && !sw_access_has(&rule.operand[0], f))
            return false;
    for (int64_t i = 0, count = sw_shape_elements(&part->shape); i < count; i++) {
        int64_t position = 0;
        for (int f = 0; f < rule.count; f++)
            if (rule.factor[f].loop) {
                int64_t size = rule.factor[f].size;
                position = position * size + i / sw_access_digit(&rule, 0, f).stride % size;
            }
        if (values[i] != (double)position)
            return false;
    }
    return true;
}

/* Whether only the coordinate `axis` is picked by data, and the others run over the whole target.
 * The updates are then a tensor of shape `grid`. */
static bool picks_only(sw_shape *grid, sw_arena *scratch, const sw_node *scatter, int axis)
{
    sw_node *const *parts = scatter->input[1]->input;
    *grid = scatter->shape;
    grid->rank = (int)scatter->attributes.rank;
    grid->dim[axis] = 1;
    int64_t updates = sw_shape_elements(&parts[0]->shape), others = sw_shape_elements(grid);
    grid->dim[axis] = updates / others;
    bool picks = updates % others == 0;
    for (int d = 0; d < grid->rank && picks; d++)
        picks = d == axis || counts_along(scratch, parts[d], grid, d);
    return picks;
}

static void scatter_along(sw_node *scatter, const sw_shape *grid, int axis)
{
    sw_rule *rule = &scatter->rule;
    *rule = (sw_rule){0};
    sw_rule_keep(rule, grid, 0, axis, SW_IN0 | SW_IN1 | SW_OUT | SW_STATS);
    sw_rule_add(rule, grid->dim[axis], SW_REDUCED, 1, SW_IN0 | SW_IN1);
    sw_rule_add(rule, scatter->shape.dim[axis], SW_INDEXED, 2, SW_OUT | SW_STATS);
    sw_rule_keep(rule, grid, axis + 1, grid->rank, SW_IN0 | SW_IN1 | SW_OUT | SW_STATS);
    sw_rule_keep(rule, &scatter->shape, grid->rank, scatter->shape.rank,
                 SW_IN0 | SW_OUT | SW_STATS);
    scatter->input[1] = scatter->input[1]->input[axis];
    scatter->attributes =
        (sw_attributes){.scale = 1, .rank = 1, .bound = {scatter->shape.dim[axis]}};
}

static bool joins_coordinates(const sw_node *indices, int64_t count)
{
    int last = indices->shape.rank - 1;
    return sw_node_is(indices, "concat") && indices->attributes.axes == INT64_C(1) << last &&
           indices->input_count == count && indices->shape.dim[last] == count;
}

void sw_recognise_segments(sw_arena *scratch, sw_node *node)
{
    if (node->kind != SW_OPERATOR || !node->op->combiner ||
        node->op != sw_scatter_row(node->op->combiner) ||
        !joins_coordinates(node->input[1], node->attributes.rank) ||
        node->shape.rank >= SW_MAX_RANK - 1)
        return;
    sw_shape grid;
    for (int axis = 0; axis < node->attributes.rank; axis++)
        if (picks_only(&grid, scratch, node, axis)) {
            scatter_along(node, &grid, axis);
            return;
        }
}
