/* Times the fusion of a graph of 100,000 operators. */
#include <stdio.h>
#include <time.h>

#include "fuse/fused.h"
#include "ops/build.h"
#include "passes/prepare.h"

enum { OPERATORS = 100000, OPERATORS_A_BLOCK = 8 };

static sw_node *block(sw_builder *b, sw_node *x, sw_node *shared)
{
    sw_node *gain = sw_build_leaf(b, SW_PARAMETER, SW_F32, &(sw_shape){1, {64}});
    sw_node *weight = sw_build_leaf(b, SW_PARAMETER, SW_F32, &(sw_shape){2, {64, 64}});
    sw_node *hidden = sw_build_matmul(b, sw_build_layer_norm(b, x, gain, gain, 2, 1e-5), weight);
    sw_node *gate =
        sw_build_softmax(b, SW_MAP(b, "mul", SW_MAP(b, "add", hidden, gain), shared), 2);
    return SW_MAP(b, "add", x, SW_MAP(b, "mul", gate, SW_MAP(b, "tanh", hidden)));
}

static sw_status measure(sw_arena *arena, void *context, sw_error *err)
{
    sw_graph graph = {.arena = arena};
    sw_builder b = {&graph, err};
    sw_node *x = sw_build_leaf(&b, SW_INPUT, SW_F32, &(sw_shape){2, {32, 64}}),
            *shared = SW_MAP(&b, "exp", x);
    (void)context;
    for (int i = 0; i < OPERATORS / OPERATORS_A_BLOCK; i++)
        x = block(&b, x, shared);
    SW_TRY(b.status);
    SW_PUSH(arena, graph.outputs, x);
    sw_graph_compact(&graph);
    SW_TRY(sw_graph_prepare(&graph, &(sw_job){0}, err));
    const sw_layout whole = {0};
    const sw_strategy_graph *sgraph = sw_strategy_graph_make(arena, &graph, NULL);
    sw_sharding unsplit = {sgraph, .choice = SW_NEW(arena, sw_choice, sgraph->sites.count)};
    for (int site = 0; site < sgraph->sites.count; site++)
        unsplit.choice[site].layout = &whole;
    const sw_network alone = {1, {{.devices = 1}}};
    sw_program program = sw_program_make(arena, &unsplit, &alone);
    clock_t started = clock();
    sw_fused fused = sw_fuse(arena, &program, SW_ALL_PATTERNS);
    double seconds = (double)(clock() - started) / CLOCKS_PER_SEC;
    int kernels = 0;
    for (int i = 0; i < fused.tasks.count; i++)
        kernels += fused.tasks.at[i].kernel != NULL;
    printf("%d operators fuse into %d kernels in %.2f s of processor time (target 1 s)\n",
           OPERATORS, kernels, seconds);
    return SW_OK;
}

int main(void)
{
    sw_error err;
    sw_arena *arena = sw_arena_root();
    sw_status status = sw_arena_guard(arena, measure, NULL, &err);
    if (status != SW_OK)
        (void)fprintf(stderr, "%s\n", err.message);
    sw_arena_free(arena);
    return (int)status;
}
