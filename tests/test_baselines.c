/* The standard strategies (ZeRO, Megatron) cost what their papers say. */
#include <math.h>
#include <string.h>

#include "solver/solve.h"
#include "space/baselines.h"
#include "support/graphs.h"

enum { DEVICES = 8 };

static sw_program result(const sw_graph *graph, const char *name)
{
    sw_arena *arena = graph->arena;
    const sw_cluster *cluster = preset(arena, "h100:8");
    const sw_axes axes = {1, {{1, DEVICES}}};
    sw_tables tables = sw_tables_make(arena, request_for(graph, cluster).space, cluster, &axes);
    const sw_baseline *recipe = sw_list_baselines(arena, &axes, &cluster->network, true, true).at;
    while (strcmp(recipe->name, name) != 0)
        recipe++;
    sw_problem problem = sw_baseline_problem(arena, &tables, recipe);
    sw_sharding sharding = sw_tables_sharding(
        arena, &tables, sw_solve(arena, &problem, &(sw_solve_options){INFINITY}).choice);
    return sw_program_make(arena, sw_copy(arena, &sharding, 1, sizeof sharding), &cluster->network);
}

enum { WIDTH = 1024, LAYERS = 4, PARAMETERS = LAYERS * WIDTH * WIDTH };

static const sw_graph *perceptron(sw_arena *arena, sw_dtype dtype)
{
    sw_builder *b = start_graph(arena);
    sw_node *x = new_input(b, SHAPE(64, WIDTH));
    for (int i = 0; i < LAYERS; i++)
        x = SW_MAP(b, "relu", sw_build_matmul(b, x, new_weight(b, SHAPE(WIDTH, WIDTH))));
    return finish_graph(b, x, &(sw_job){.dtype = dtype, .train = true});
}

static void training_takes_sixteen_bytes_a_parameter(void **state)
{
    for (int i = 0; i < 2; i++) {
        sw_program program = result(perceptron(*state, i ? SW_BF16 : SW_F32), "data parallel");
        const double *bytes = (sw_peak[])
        {
            sw_program_peak(*state, &program, SW_ALL_PATTERNS)
            } -> by_kind;
        assert_close(bytes[SW_PARAMETERS] + bytes[SW_GRADIENTS] + bytes[SW_OPTIMIZER],
                     16.0 * PARAMETERS, 0);
    }
}

static void zero_stages_split_state_then_gradients_then_parameters(void **state)
{
    const char *const stages[] = {"data parallel", "ZeRO-1", "ZeRO-2", "ZeRO-3 (FSDP)"};
    const sw_graph *graph = perceptron(*state, SW_BF16);
    for (int stage = 0; stage < SW_COUNT(stages); stage++) {
        sw_program program = result(graph, stages[stage]);
        sw_peak peak = sw_program_peak(*state, &program, SW_ALL_PATTERNS);
        assert_close(peak.by_kind[SW_OPTIMIZER], 12.0 * PARAMETERS / (stage > 0 ? DEVICES : 1), 0);
        assert_close(peak.by_kind[SW_GRADIENTS], 2.0 * PARAMETERS / (stage > 1 ? DEVICES : 1), 0);
        assert_close(peak.by_kind[SW_PARAMETERS], 2.0 * PARAMETERS / (stage > 2 ? DEVICES : 1), 0);
        /* Stage 3 gathers weights again for the gradient of their input, which the first lacks. */
        double passes = 2 + (stage == 3 ? (LAYERS - 1.0) / LAYERS : 0), loss = 2 * 2;
        assert_close(sw_program_bytes(&program), (DEVICES - 1) * (passes * 2 * PARAMETERS + loss),
                     0);
    }
}

enum { BATCH = 8, SEQUENCE = 4096, HIDDEN = 4096, ACTIVATION = 2 * BATCH * SEQUENCE * HIDDEN };

/* What one layer in the middle of the model sends, in gathers of its input. */
static double gathers_in_a_layer(const sw_program *program, sw_pass_kind pass)
{
    double bytes = 0;
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        const char *module = program->sharding->sgraph->sites.at[at->site].node->module;
        if (at->pass == pass &&
            (!strcmp(module, "model.layers.16") || sw_starts_with(module, "model.layers.16.")))
            bytes += sw_instruction_bytes(program, at);
    }
    return bytes / ACTIVATION / (DEVICES - 1);
}

/* Two all-reduces each way, which are two gathers each. Sequence parallelism gathers the input of
 * each block once more, or what the solver finds to be as quick, and keeps an eighth of both norms'
 * inputs and outputs. */
static void megatron_has_its_collectives_in_each_layer(void **state)
{
    sw_binding dims[] = {{"batch", BATCH}, {"sequence", SEQUENCE}};
    const sw_graph *graph =
        open_model(*state, "examples/llama-3-8b.onnx.gz", &(sw_job){{dims, 2, 2}, SW_BF16, true});
    sw_program plain = result(graph, "tensor parallel"),
               sequenced = result(graph, "tensor + sequence parallel");
    assert_close(gathers_in_a_layer(&plain, SW_FORWARD_PASS), 4, 0);
    assert_close(gathers_in_a_layer(&plain, SW_BACKWARD_PASS), 4, 0);
    assert_close(gathers_in_a_layer(&sequenced, SW_FORWARD_PASS) +
                     gathers_in_a_layer(&sequenced, SW_BACKWARD_PASS),
                 10, 0.03);
    assert_close(sw_program_peak(*state, &plain, SW_ALL_PATTERNS).by_kind[SW_ACTIVATIONS] -
                     sw_program_peak(*state, &sequenced, SW_ALL_PATTERNS).by_kind[SW_ACTIVATIONS],
                 32 * 4.0 * ACTIVATION * 7 / 8, 0.02);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(training_takes_sixteen_bytes_a_parameter),
        ARENA_TEST(zero_stages_split_state_then_gradients_then_parameters),
        ARENA_TEST(megatron_has_its_collectives_in_each_layer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
