#include "verify/differences.h"

#include <math.h>

#include "base/random.h"

/* Of the slope's usual size. */
#define TOLERANCE 1e-4
/* A parameter's step is made larger as its gradient is smaller, up to this many times. */
#define MOST_GAIN 1e3
/* The relative rounding of a loss. */
#define ROUNDING 1e-13

typedef struct {
    const sw_graph *graph;
    const sw_oracle *oracle;
    double **direction; /* by id, for trained parameters */
    double slope, size; /* by the gradient: along the direction, and the usual size of that */
} probe;

/* The elements of a table's padding row, which moves the loss but has no gradient. */
static sw_interval padding_row(const sw_graph *graph, const sw_node *table)
{
    SW_EACH_NODE (node, graph->nodes)
        if (node->attributes.padding && node->input[0] == table) {
            const int64_t width = sw_shape_elements(&table->shape) / node->attributes.bound[0];
            return (sw_interval){(node->attributes.padding - 1) * width,
                                 node->attributes.padding * width};
        }
    return (sw_interval){0};
}

/* Each parameter gets a like share of the slope, so that a small one's fault is not lost. */
static void draw_direction(probe *p, sw_arena *arena, const sw_node *node, sw_random *random)
{
    const int64_t count = sw_shape_elements(&node->shape);
    const double *gradient = p->oracle->run.gradient[node->id];
    double *direction = p->direction[node->id] = SW_NEW(arena, double, count);
    double largest = p->oracle->largest_gradient / MOST_GAIN, squares = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(gradient[i]));
    const sw_interval still = padding_row(p->graph, node);
    for (int64_t i = 0; i < count; i++) {
        if (i >= still.first && i < still.end)
            continue;
        direction[i] = (2 * sw_random_unit(random) - 1) *
                       (largest > 0 ? p->oracle->largest_gradient / largest : 1) / MOST_GAIN;
        p->slope += direction[i] * gradient[i];
        squares += direction[i] * gradient[i] * direction[i] * gradient[i];
    }
    p->size = hypot(p->size, sqrt(squares));
}

static sw_status slope_over(double *out, sw_arena *scratch, const probe *p, double step,
                            sw_error *err)
{
    const int loss = p->graph->loss->id;
    sw_arena *arena = sw_arena_child(scratch);
    sw_reference run = sw_reference_make(arena, p->graph);
    SW_EACH_NODE (node, p->graph->nodes) {
        const double *direction = p->direction[node->id];
        const int64_t count = sw_shape_elements(&node->shape);
        double *values = p->oracle->run.value[node->id];
        run.value[node->id] =
            direction ? sw_copy(arena, values, (size_t)count, sizeof *values) : values;
        for (int64_t i = 0; i < count && direction; i++)
            run.value[node->id][i] += step * direction[i];
    }
    SW_TRY(sw_reference_forward(&run, arena, p->graph, err));
    *out = (*run.value[loss] - *p->oracle->run.value[loss]) / step;
    sw_arena_free(arena);
    return SW_OK;
}

static bool stops_gradients(sw_arena *scratch, const sw_graph *graph)
{
    bool *moves = SW_NEW(scratch, bool, graph->nodes.count); /* with the trained parameters */
    SW_EACH_NODE (node, graph->nodes) {
        moves[node->id] = sw_node_is_trained(graph, node);
        for (int i = 0; i < node->input_count; i++)
            moves[node->id] |=
                moves[node->input[i]->id] && node->op->differentiable & SW_OPERAND(i);
        const bool stops = node->kind == SW_OPERATOR &&
                           (node->op->kind == SW_OP_STOP_GRADIENT ||
                            (node->attributes.padding && node->input[0]->kind == SW_OPERATOR));
        if (stops && moves[node->input[0]->id])
            return true;
    }
    return false;
}

/* A step may cross a kink, such as a ReLU's, and then the two sides' slopes differ by about what it
 * costs. So a gradient is wrong only if it lies beyond that, in each of several directions. */
sw_status sw_check_differences(bool *is_checked, sw_arena *scratch, const sw_graph *graph,
                               const sw_oracle *oracle, uint64_t seed, sw_error *err)
{
    static const double steps[] = {1e-5, 1e-6, 1e-4};
    const double loss = *oracle->run.value[graph->loss->id];
    sw_random random = {sw_scramble(seed)};
    probe p = {0};
    double ahead = 0, behind = 0;
    *is_checked = isfinite(loss) && !stops_gradients(scratch, graph);
    for (int i = 0; i < SW_COUNT(steps) && *is_checked; i++) {
        sw_arena *arena = sw_arena_child(scratch);
        p = (probe){graph, oracle, SW_NEW(arena, double *, graph->nodes.count)};
        SW_EACH_NODE (node, graph->nodes)
            if (sw_node_is_trained(graph, node))
                draw_direction(&p, arena, node, &random);
        SW_TRY(slope_over(&ahead, arena, &p, steps[i], err));
        SW_TRY(slope_over(&behind, arena, &p, -steps[i], err));
        sw_arena_free(arena);
        const double error = fabs((ahead + behind) / 2 - p.slope);
        *is_checked = isfinite(error);
        if (error <= TOLERANCE * p.size + fabs(ahead - behind) + ROUNDING * fabs(loss) / steps[i])
            return SW_OK;
    }
    return *is_checked ? sw_fail(err, SW_EUNMET,
                                 "the unsplit model's gradient gives its loss a slope of %.6g, "
                                 "where finite differences give %.6g",
                                 p.slope, (ahead + behind) / 2)
                       : SW_OK;
}
