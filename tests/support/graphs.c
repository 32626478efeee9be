#include "support/graphs.h"

#include <math.h>

#include "import/onnx/import.h"
#include "passes/pattern.h"
#include "passes/prepare.h"

sw_builder *start_graph(sw_arena *arena)
{
    sw_builder *b = SW_NEW(arena, sw_builder, 1);
    *b = (sw_builder){SW_NEW(arena, sw_graph, 1), SW_NEW(arena, sw_error, 1), "node"};
    b->graph->arena = arena;
    return b;
}

sw_node *new_input(sw_builder *b, const sw_shape *shape)
{
    return sw_build_leaf(b, SW_INPUT, SW_F32, shape);
}

sw_node *new_weight(sw_builder *b, const sw_shape *shape)
{
    return sw_build_leaf(b, SW_PARAMETER, SW_F32, shape);
}

sw_graph *finish_graph(sw_builder *b, sw_node *output, const sw_job *job)
{
    sw_error err = *b->err;
    CHECK_OK(b->status);
    SW_PUSH(b->graph->arena, b->graph->outputs, output);
    sw_graph_compact(b->graph);
    if (job)
        CHECK_OK(sw_graph_prepare(b->graph, job, &err));
    return b->graph;
}

sw_graph *open_model(sw_arena *arena, const char *path, const sw_job *job)
{
    sw_error err;
    const sw_onnx_model *model;
    sw_graph *graph = start_graph(arena)->graph;
    CHECK_OK(sw_onnx_read(&model, arena, path, &err));
    CHECK_OK(sw_onnx_import(graph, model, job, &err));
    CHECK_OK(sw_graph_prepare(graph, job, &err));
    return graph;
}

int count_operators(const sw_graph *graph, const char *op_name)
{
    int count = 0;
    SW_EACH_NODE (node, graph->nodes)
        count += sw_node_is(node, op_name);
    return count;
}

const sw_cluster *preset(sw_arena *arena, const char *spec)
{
    sw_error err;
    sw_cluster *cluster = SW_NEW(arena, sw_cluster, 1);
    CHECK_OK(sw_cluster_parse(cluster, arena, spec, &err));
    return cluster;
}

sw_request request_for(const sw_graph *graph, const sw_cluster *cluster)
{
    sw_space *space = SW_NEW(graph->arena, sw_space, 1);
    *space = sw_space_make(graph->arena, sw_strategy_graph_make(graph->arena, graph, NULL), NULL);
    return (sw_request){space, cluster, .is_plain = true};
}

sw_sharding random_sharding(const sw_graph *graph, const sw_cluster *cluster, uint64_t seed)
{
    sw_error err;
    sw_sharding sharding;
    sw_request request = request_for(graph, cluster);
    CHECK_OK(sw_search_random(&sharding, graph->arena, &request, seed, &err));
    return sharding;
}

sw_oracle oracle_for(const sw_graph *graph)
{
    sw_error err;
    sw_oracle oracle;
    CHECK_OK(sw_oracle_make(&oracle, graph->arena, graph, 1, &err));
    return oracle;
}

/* The loss, `step` along a direction that is given by node id, and is zero where NULL. */
static double loss_at(const sw_graph *graph, const sw_oracle *oracle, double *const *direction,
                      double step)
{
    sw_error err;
    sw_arena *arena = sw_arena_child(graph->arena);
    sw_reference run = sw_reference_make(arena, graph);
    SW_EACH_NODE (node, graph->nodes) {
        size_t count = node->op ? 0 : (size_t)sw_shape_elements(&node->shape);
        run.value[node->id] = sw_copy(arena, oracle->run.value[node->id], count, sizeof(double));
        for (size_t i = 0; i < count && direction[node->id]; i++)
            run.value[node->id][i] += step * direction[node->id][i];
    }
    CHECK_OK(sw_reference_forward(&run, arena, graph, &err));
    double loss = *run.value[graph->loss->id];
    sw_arena_free(arena);
    return loss;
}

/* Moves `only`, or every trained parameter if that is NULL. */
static void check_direction(const sw_graph *graph, const sw_oracle *oracle, const sw_node *only,
                            sw_random *random, const char *label)
{
    double **direction = SW_NEW(graph->arena, double *, graph->nodes.count), slope = 0, squares = 0;
    SW_EACH_NODE (node, graph->nodes) {
        if (!sw_node_is_trained(graph, node) || (only && node != only))
            continue;
        direction[node->id] = SW_NEW(graph->arena, double, sw_shape_elements(&node->shape));
        for (int64_t i = 0; i < sw_shape_elements(&node->shape); i++) {
            direction[node->id][i] = 2 * sw_random_unit(random) - 1;
            double term = direction[node->id][i] * oracle->run.gradient[node->id][i];
            slope += term;
            squares += term * term;
        }
    }
    /* A step that crosses one of a model's many kinks is off, so a shorter one is tried. */
    const double steps[] = {1e-7, 1e-8};
    double measured = NAN;
    for (const double *step = steps; step < steps + SW_COUNT(steps); step++) {
        double above = loss_at(graph, oracle, direction, *step);
        measured = (above - loss_at(graph, oracle, direction, -*step)) / (2 * *step);
        if (fabs(measured - slope) <= 1e-5 * sqrt(squares) + 1e-14 * fabs(above) / *step)
            return;
    }
    fail_msg("%s: the gradient of %s gives a slope of %.9g, but differences give %.9g", label,
             only ? only->name : "the parameters", slope, measured);
}

void check_gradients(const sw_graph *graph, int directions, const char *label)
{
    sw_oracle oracle = oracle_for(graph);
    sw_random random = {7};
    assert_true(oracle.largest_gradient > 0);
    if (!directions)
        check_direction(graph, &oracle, NULL, &random, label);
    SW_EACH_NODE (node, graph->nodes)
        for (int i = 0; i < directions && sw_node_is_trained(graph, node); i++)
            check_direction(graph, &oracle, node, &random, label);
}

void check_close(double got, double want, double tolerance, const char *file, int line)
{
    if (got == want || fabs(got - want) <= tolerance * fabs(want))
        return;
    print_error("%.12g is not within %g of %.12g\n", got, tolerance, want);
    _fail(file, line);
}
