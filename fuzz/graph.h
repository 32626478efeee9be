/* graph.h - what the targets for models do with a graph that was imported. */
#ifndef SW_FUZZ_GRAPH_H
#define SW_FUZZ_GRAPH_H

#include "cost/estimate.h"
#include "import/onnx/import.h"
#include "passes/prepare.h"
#include "search/random.h"
#include "verify/verify.h"

enum { MOST_PLANNED_NODES = 200, ANY_SIZE = 3, MOST_ELEMENTS = 50000 };

static inline sw_bindings bind_sizes(sw_arena *arena, const sw_onnx_model *model)
{
    sw_bindings dims = {0};
    for (int axis = 0; axis < SW_MAX_RANK; axis++)
        if (sw_onnx_size_name(model, axis))
            SW_PUSH(arena, dims, (sw_binding){sw_onnx_size_name(model, axis), ANY_SIZE});
    return dims;
}

static inline sw_status plan(sw_arena *arena, const sw_graph *graph, sw_error *err)
{
    sw_cluster cluster;
    sw_sharding sharding;
    sw_oracle oracle;
    SW_TRY(sw_cluster_parse(&cluster, arena, "cpu:2", err));
    sw_space space = sw_space_make(arena, sw_strategy_graph_make(arena, graph, NULL), NULL);
    SW_TRY(sw_search_random(&sharding, arena, &(sw_request){&space, &cluster, .is_plain = true}, 0,
                            err));
    sw_program program = sw_program_make(arena, &sharding, &cluster.network);
    sw_program_estimate(arena, &program, &cluster);
    double elements = 0;
    SW_EACH_NODE (node, graph->nodes) {
        const sw_shape points = sw_rule_shape(&node->rule);
        elements += (double)sw_shape_elements(&node->shape) +
                    (node->op ? sw_node_points(node, &points) : 0);
    }
    return elements < MOST_ELEMENTS ? sw_oracle_make(&oracle, arena, graph, 0, err) : SW_OK;
}

/* Prepares the graph, for training if it can be trained; and plans it if it is small. */
static inline sw_status use_graph(sw_arena *arena, sw_graph *graph, sw_job job, sw_error *err)
{
    job.train = sw_graph_parameters(graph) > 0 && sw_dtype_is_float(graph->outputs.at[0]->dtype);
    SW_TRY(sw_graph_prepare(graph, &job, err));
    return graph->nodes.count <= MOST_PLANNED_NODES ? plan(arena, graph, err) : SW_OK;
}

#endif
