#include "graph/reference.h"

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

static sw_status compute_constant(double **out, sw_arena *arena, const sw_node *node, sw_error *err)
{
    double *inputs[SW_MAX_INPUTS] = {0}, *statistics;
    if (node->kind != SW_OPERATOR)
        return sw_node_values(out, arena, node, err);
    for (int i = 0; i < node->input_count; i++)
        SW_TRY(compute_constant(&inputs[i], arena, node->input[i], err));
    SW_TRY(evaluate(out, &statistics, arena, node, inputs, err));
    for (int64_t i = 0, count = sw_shape_elements(&node->shape); i < count; i++)
        (*out)[i] = sw_dtype_round(node->dtype, (*out)[i]);
    return SW_OK;
}

sw_status sw_constant_values(double **out, sw_arena *arena, const sw_node *node, int64_t limit,
                             sw_error *err)
{
    int steps = MOST_CONSTANT_STEPS;
    *out = NULL;
    return is_small_constant(node, limit, &steps) ? compute_constant(out, arena, node, err) : SW_OK;
}
