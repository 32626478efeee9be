#include "graph/reference.h"

#include <math.h>

#include "graph/evaluation.h"

/* Bounds the walk over a constant's inputs, which does not remember the nodes that it has seen. */
enum { MOST_CONSTANT_STEPS = 256 };

static double *new_statistics(sw_arena *arena, const sw_node *node, sw_combiner combiner)
{
    sw_shape shape = sw_statistics_shape(node, combiner);
    double *statistics = SW_NEW(arena, double, sw_shape_elements(&shape));
    sw_fill_identity(statistics, sw_shape_elements(&shape), combiner);
    return statistics;
}

/* Runs a summary phase, if the operator has it, and the phase after it. */
static sw_status run_phases(sw_evaluation *eval, sw_phase summary)
{
    const sw_node *node = eval->node;
    sw_status status = SW_OK;
    for (int phase = (int)summary; phase <= (int)summary + 1 && status == SW_OK; phase++)
        if (node->op->phase[phase])
            status = node->op->phase[phase](eval);
    sw_arena_free(eval->scratch);
    SW_TRY_AT(status, eval->err, "node '%s' (%s)", node->name, node->op->name);
    return SW_OK;
}

static sw_status evaluate(double **out, double **statistics, sw_arena *arena, const sw_node *node,
                          double *const *inputs, sw_error *err)
{
    if (!node->op->phase[SW_FORWARD])
        return sw_fail(err, SW_EINPUT,
                       "node '%s': operator %s has no rule, so it cannot be evaluated", node->name,
                       node->unknown_type);
    sw_evaluation eval = sw_evaluation_make(sw_arena_child(arena), node, &(sw_layout){0}, 0, err);
    for (int i = 0; i < node->input_count; i++)
        eval.value[i] = inputs[i];
    *out = eval.value[SW_OUTPUT] = SW_NEW(arena, double, sw_shape_elements(&node->shape));
    if (node->op->statistics)
        *statistics = eval.value[SW_STATISTICS] = new_statistics(arena, node, node->op->statistics);
    return run_phases(&eval, SW_SUMMARISE);
}

sw_reference sw_reference_make(sw_arena *arena, const sw_graph *graph)
{
    int count = graph->nodes.count;
    return (sw_reference){SW_NEW(arena, double *, count), SW_NEW(arena, double *, count),
                          SW_NEW(arena, double *, count), NULL};
}

sw_status sw_reference_forward(sw_reference *run, sw_arena *arena, const sw_graph *graph,
                               sw_error *err)
{
    SW_EACH_NODE (node, graph->nodes) {
        double *inputs[SW_MAX_INPUTS] = {0};
        for (int i = 0; i < node->input_count; i++)
            inputs[i] = run->value[node->input[i]->id];
        run->failed = node;
        if (node->kind == SW_OPERATOR)
            SW_TRY(evaluate(&run->value[node->id], &run->statistics[node->id], arena, node, inputs,
                            err));
    }
    run->failed = NULL;
    return SW_OK;
}

sw_status sw_reference_backward(sw_reference *run, sw_arena *arena, const sw_graph *graph,
                                sw_error *err)
{
    SW_EACH_NODE (node, graph->nodes)
        if (node->needs_gradient)
            run->gradient[node->id] = SW_NEW(arena, double, sw_shape_elements(&node->shape));
    if (graph->loss->needs_gradient)
        *run->gradient[graph->loss->id] = 1;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const sw_node *node = graph->nodes.at[id];
        unsigned wanted = sw_node_gradient_inputs(node);
        if (!wanted)
            continue;
        sw_evaluation eval =
            sw_evaluation_make(sw_arena_child(arena), node, &(sw_layout){0}, 0, err);
        for (int i = 0; i < node->input_count; i++) {
            eval.value[i] = run->value[node->input[i]->id];
            eval.gradient[i] = wanted & SW_OPERAND(i) ? run->gradient[node->input[i]->id] : NULL;
        }
        eval.value[SW_OUTPUT] = run->value[id];
        eval.gradient[SW_OUTPUT] = run->gradient[id];
        eval.value[SW_STATISTICS] = run->statistics[id];
        if (node->op->gradient_statistics)
            eval.gradient[SW_STATISTICS] =
                new_statistics(eval.scratch, node, node->op->gradient_statistics);
        SW_TRY(run_phases(&eval, SW_SUMMARISE_GRADIENT));
    }
    return SW_OK;
}

static bool is_small_constant(const sw_node *node, int64_t limit, int *steps)
{
    if (sw_shape_elements(&node->shape) > limit || --*steps < 0)
        return false;
    if (node->kind != SW_OPERATOR)
        return node->kind == SW_CONSTANT && sw_node_has_values(node);
    for (int i = 0; i < node->input_count; i++)
        if (!is_small_constant(node->input[i], limit, steps))
            return false;
    return node->op->phase[SW_FORWARD] != NULL;
}

static double largest_magnitude(const double *values, const sw_node *node)
{
    double largest = 0;
    for (int64_t i = 0, count = sw_shape_elements(&node->shape); i < count; i++)
        largest = fmax(largest, isnan(values[i]) ? INFINITY : fabs(values[i]));
    return largest;
}

static bool holds_exactly(const double *values, const sw_node *node)
{
    return sw_dtype_is_float(node->dtype) || sw_is_exact_integer(largest_magnitude(values, node));
}

/* A sum of integers may cancel after it has lost bits, so its result does not tell. */
static bool sums_exactly(double *const *inputs, const sw_node *node)
{
    if (sw_dtype_is_float(node->dtype) || node->op->combiner != SW_SUM)
        return true;
    double bound = (double)sw_shape_elements(&node->input[0]->shape);
    for (int i = 0; i < node->input_count; i++)
        bound *= fmax(1, largest_magnitude(inputs[i], node->input[i]));
    return sw_is_exact_integer(bound);
}

static void round_to_type(double *values, const sw_node *node)
{
    for (int64_t i = 0, count = sw_shape_elements(&node->shape); i < count; i++)
        values[i] = sw_dtype_round(node->dtype, values[i]);
}

/* Clears *is_exact if an integer on the way may have lost bits. */
static sw_status compute_constant(double **out, bool *is_exact, sw_arena *arena,
                                  const sw_node *node, sw_error *err)
{
    double *inputs[SW_MAX_INPUTS] = {0}, *statistics;
    for (int i = 0; i < node->input_count; i++)
        SW_TRY(compute_constant(&inputs[i], is_exact, arena, node->input[i], err));
    if (node->kind == SW_OPERATOR) {
        SW_TRY(evaluate(out, &statistics, arena, node, inputs, err));
        *is_exact &= holds_exactly(*out, node) && sums_exactly(inputs, node);
        round_to_type(*out, node);
    } else {
        SW_TRY(sw_node_values(out, arena, node, err));
    }
    *is_exact &= holds_exactly(*out, node);
    return SW_OK;
}

sw_status sw_constant_values(double **out, sw_arena *arena, const sw_node *node, int64_t limit,
                             sw_error *err)
{
    *out = NULL;
    return is_small_constant(node, limit, &(int){MOST_CONSTANT_STEPS})
               ? compute_constant(out, &(bool){true}, arena, node, err)
               : SW_OK;
}

bool sw_folding_would_round(sw_arena *arena, const sw_node *node, int64_t limit)
{
    sw_arena *scratch = sw_arena_child(arena);
    sw_error unused;
    double *values;
    bool is_exact = true;
    const bool folds = is_small_constant(node, limit, &(int){MOST_CONSTANT_STEPS}) &&
                       compute_constant(&values, &is_exact, scratch, node, &unused) == SW_OK;
    sw_arena_free(scratch);
    return folds && !is_exact;
}

sw_status sw_reference_values(double **out, sw_arena *arena, const sw_graph *graph,
                              const sw_node *node, sw_error *err)
{
    bool *is_needed = SW_NEW(arena, bool, node->id + 1);
    double **value = SW_NEW(arena, double *, node->id + 1), *statistics;
    is_needed[node->id] = true;
    for (int id = node->id; id >= 0; id--)
        for (int i = 0; i < graph->nodes.at[id]->input_count && is_needed[id]; i++)
            is_needed[graph->nodes.at[id]->input[i]->id] = true;
    for (int id = 0; id <= node->id; id++) {
        const sw_node *own = graph->nodes.at[id];
        double *inputs[SW_MAX_INPUTS] = {0};
        if (!is_needed[id])
            continue;
        for (int i = 0; i < own->input_count; i++)
            inputs[i] = value[own->input[i]->id];
        SW_TRY(own->op ? evaluate(&value[id], &statistics, arena, own, inputs, err)
                       : sw_node_values(&value[id], arena, own, err));
        round_to_type(value[id], own);
    }
    *out = value[node->id];
    return SW_OK;
}
