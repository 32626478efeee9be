/* Real exports: their values against ONNX Runtime's, and their parameters against PyTorch's. */
#include "support/check.h"

#include <math.h>
#include <string.h>

#include "base/file.h"
#include "graph/reference.h"
#include "import/onnx/import.h"
#include "passes/prepare.h"

/* `folded` is what the exporter's folding added to PyTorch's count, by the shapes it stored. */
static const struct {
    const char *name;
    int sizes; /* how many of batch and sequence are symbolic */
    int64_t parameters, folded;
} tiny[] = {
    {"bert", 0, 123008, (24 - 40) * 64}, /* the positions in use, of 40 */
    {"bert-legacy", 2, 123008},
    {"dlrm", 0, 320664},
    {"gnn", 0, 15687},
    {"gpt2", 0, 118720, (24 - 40) * 64},
    {"gpt2-legacy", 2, 118720},
    {"llama", 0, 298368},
    {"llama-dynamic", 2, 298368},
    {"mixtral", 0, 205504},
    {"mixtral-dense", 0, 205504},
    {"mlp", 0, 50826},
    {"resnet", 0, 16602},
    {"resnet-legacy", 1, 16602, -400}, /* the batch norms' gains went into the convolutions */
    {"t5", 0, 180928, 4 * 24 * 24 + 2 * 8 * 4 * 16 * 16 - 2 * 32 * 4}, /* biases, looked up */
    {"unet", 0, 44883},
    {"vit", 0, 114250, 7 * 64}, /* a class token for each of 8 samples */
};

static sw_graph import_file(sw_arena *arena, const char *path, int sizes, int data_set)
{
    sw_error err;
    const sw_onnx_model *model;
    sw_binding dims[] = {{"batch", data_set ? 3 : 8}, {"sequence", data_set ? 13 : 24}};
    sw_graph graph = {.arena = arena};
    CHECK_OK(sw_onnx_read(&model, arena, path, &err));
    CHECK_OK(sw_onnx_import(&graph, model, &(sw_job){{dims, sizes, sizes}}, &err));
    return graph;
}

static sw_graph import_tiny(sw_arena *arena, const char *name, int data_set)
{
    int m = 0;
    while (m + 1 < SW_COUNT(tiny) && strcmp(tiny[m].name, name) != 0)
        m++;
    return import_file(arena, sw_format(arena, "examples/tiny/%s/model.onnx", name), tiny[m].sizes,
                       data_set);
}

static double *stored_values(const sw_node *node, sw_arena *arena, const char *path)
{
    sw_error err;
    sw_node *tensor;
    double *values;
    CHECK_OK(sw_onnx_read_tensor(&tensor, &(sw_graph){.arena = arena}, path, &err));
    assert_string_equal(node->tensor, tensor->name);
    assert_int_equal(node->dtype, tensor->dtype);
    assert_true(sw_shape_equal(&node->shape, &tensor->shape));
    CHECK_OK(sw_node_values(&values, arena, tensor, &err));
    return values;
}

static void check_outputs(const sw_graph *graph, const char *folder)
{
    sw_error err;
    sw_arena *arena = graph->arena;
    sw_reference run = sw_reference_make(arena, graph);
    int inputs = 0, outputs = 0;
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_INPUT)
            run.value[node->id] =
                stored_values(node, arena, sw_format(arena, "%s/input_%d.pb", folder, inputs++));
        else if (node->kind != SW_OPERATOR)
            CHECK_OK(sw_node_values(&run.value[node->id], arena, node, &err));
    CHECK_OK(sw_reference_forward(&run, arena, graph, &err));
    SW_EACH_NODE (output, graph->outputs) {
        const char *path = sw_format(arena, "%s/output_%d.pb", folder, outputs++);
        const double *want = stored_values(output, arena, path), *got = run.value[output->id];
        for (int64_t i = 0; i < sw_shape_elements(&output->shape); i++)
            if (!(fabs(got[i] - want[i]) <= 1e-4 * (1 + fabs(want[i]))))
                fail_msg("%s: element %d is %g, not %g", path, (int)i, got[i], want[i]);
    }
    assert_false(sw_file_exists(sw_format(arena, "%s/output_%d.pb", folder, outputs)));
}

static void check_tiny_models(sw_arena *root, bool prepared)
{
    int checked = 0;
    for (int m = 0; m < SW_COUNT(tiny); m++)
        for (int set = 0; set < (tiny[m].sizes ? 2 : 1); set++, checked++) {
            sw_error err;
            sw_arena *arena = sw_arena_child(root);
            sw_graph graph = import_tiny(arena, tiny[m].name, set);
            if (prepared)
                CHECK_OK(sw_graph_prepare(&graph, &(sw_job){0}, &err));
            check_outputs(&graph,
                          sw_format(arena, "examples/tiny/%s/test_data_set_%d", tiny[m].name, set));
            sw_arena_free(arena);
        }
    assert_int_equal(checked, 20);
}

static void imported_models_give_the_stored_outputs(void **state)
{
    check_tiny_models(*state, false);
}

static void prepared_models_give_the_stored_outputs(void **state)
{
    check_tiny_models(*state, true);
}

static void tiny_models_have_the_frameworks_parameters(void **state)
{
    for (int m = 0; m < SW_COUNT(tiny); m++) {
        sw_graph graph = import_tiny(*state, tiny[m].name, 0);
        if (sw_graph_parameters(&graph) != tiny[m].parameters + tiny[m].folded)
            fail_msg("%s has %d parameters", tiny[m].name, (int)sw_graph_parameters(&graph));
    }
}

static void weightless_models_have_the_frameworks_parameters(void **state)
{
    static const struct {
        const char *path;
        int64_t parameters;
    } large[] = {{"examples/gpt2-124m.onnx", 124439808},
                 {"examples/llama-3-8b.onnx.gz", 8030261248},
                 {"examples/llama-3-70b.onnx.gz", 70553706496}};
    for (int m = 0; m < SW_COUNT(large); m++) {
        sw_graph graph = import_file(*state, large[m].path, 2, 0);
        assert_int_equal(sw_graph_parameters(&graph), large[m].parameters);
        SW_EACH_NODE (node, graph.nodes)
            assert_null(node->unknown_type);
    }
}

static const sw_node *named(const sw_graph *graph, const char *name)
{
    static const sw_node none = {.tensor = "", .module = ""};
    SW_EACH_NODE (node, graph->nodes)
        if (!strcmp(node->name, name))
            return node;
    fail_msg("no node is named '%s'", name);
    return &none;
}

static void parameters_have_the_frameworks_names(void **state)
{
    static const struct {
        const char *model, *module, *attribute, *tensor;
        bool transposed;
    } cases[] = {
        {"llama", "model.layers.0.self_attn.q_proj", "weight", "val_46", true},
        {"llama", "model.norm", "weight", "model.norm.weight", false},
        {"mixtral", "model.layers.0.mlp.experts", "gate_up_proj", "val_196", false},
        {"unet", "down1.1", "bias", "val_22", false},
        {"gpt2-legacy", "lm_head", "weight", "onnx::MatMul_615", true},
        {"gpt2-legacy", "transformer.wpe", "weight", "transformer.wpe.weight", false},
        {"bert-legacy", "encoder.layer.0.attention.self.key", "weight", "onnx::MatMul_342", true},
        {"resnet-legacy", "resnet.encoder.stages.0.layers.0.layer.0.convolution", "weight",
         "onnx::Conv_148", false},
        {"resnet-legacy", "resnet.embedder.embedder.convolution", "bias", "onnx::Conv_146", false},
    };
    for (int i = 0; i < SW_COUNT(cases); i++) {
        sw_graph graph = import_tiny(*state, cases[i].model, 0);
        const sw_node *node =
            named(&graph, sw_format(*state, "%s.%s", cases[i].module, cases[i].attribute));
        assert_int_equal(node->kind, SW_PARAMETER);
        assert_string_equal(node->module, cases[i].module);
        assert_string_equal(node->tensor, cases[i].tensor);
        assert_int_equal(node->transposed, cases[i].transposed);
    }
}

static void operators_have_their_nodes_names_and_modules(void **state)
{
    sw_graph dynamo = import_tiny(*state, "llama", 0);
    assert_string_equal(named(&dynamo, "node_linear")->module, "model.layers.0.self_attn.q_proj");
    assert_string_equal(named(&dynamo, "node_linear")->tensor, "linear");

    sw_graph legacy = import_tiny(*state, "gpt2-legacy", 0);
    const sw_node *gemm = named(&legacy, "/transformer/h.1/mlp/c_fc/Gemm");
    assert_string_equal(gemm->module, "transformer.h.1.mlp.c_fc");
    assert_string_equal(gemm->tensor, "/transformer/h.1/mlp/c_fc/Gemm_output_0");
    assert_string_equal(named(&legacy, "/transformer/h.1/mlp/c_fc/Gemm#2")->module, gemm->module);
}

/* The exporter's optimiser made the Split nodes, which have no scopes of their own. */
static void nodes_without_scopes_take_their_readers_module(void **state)
{
    sw_graph graph = import_file(*state, "examples/gpt2-124m.onnx", 2, 0);
    int slices = 0;
    SW_EACH_NODE (node, graph.nodes)
        if (node->kind == SW_OPERATOR && sw_starts_with(node->name, "node_Split"))
            assert_string_equal(node->module,
                                sw_format(*state, "transformer.h.%d.attn", slices++ / 3));
    assert_int_equal(slices, 36);
}

static void only_the_legacy_head_is_a_tied_copy(void **state)
{
    int tied = 0;
    for (int m = 0; m < SW_COUNT(tiny); m++) {
        sw_graph graph = import_tiny(*state, tiny[m].name, 0);
        SW_EACH_NODE (node, graph.nodes)
            tied += node->tie != NULL;
    }
    assert_int_equal(tied, 2);
    sw_graph graph = import_tiny(*state, "gpt2-legacy", 0);
    assert_ptr_equal(named(&graph, "lm_head.weight")->tie, named(&graph, "transformer.wte.weight"));
    assert_ptr_equal(named(&graph, "transformer.wte.weight")->tie, named(&graph, "lm_head.weight"));
}

static void one_model_imports_at_several_sizes(void **state)
{
    sw_error err;
    const sw_onnx_model *model;
    CHECK_OK(sw_onnx_read(&model, *state, "examples/tiny/llama-dynamic/model.onnx", &err));
    for (int64_t size = 1; size <= 4096; size *= 8) {
        sw_binding dims[] = {{"sequence", size}, {"batch", size + 1}};
        sw_graph graph = {.arena = *state};
        CHECK_OK(sw_onnx_import(&graph, model, &(sw_job){{dims, 2, 2}}, &err));
        assert_true(
            sw_shape_equal(&graph.outputs.at[0]->shape, &(sw_shape){3, {size + 1, size, 251}}));
        SW_EACH_NODE (node, graph.nodes)
            if (node->data.numbers && !node->data.uniform)
                assert_in_range(sw_shape_elements(&node->shape), 1, 4096);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(imported_models_give_the_stored_outputs),
        ARENA_TEST(prepared_models_give_the_stored_outputs),
        ARENA_TEST(tiny_models_have_the_frameworks_parameters),
        ARENA_TEST(weightless_models_have_the_frameworks_parameters),
        ARENA_TEST(parameters_have_the_frameworks_names),
        ARENA_TEST(operators_have_their_nodes_names_and_modules),
        ARENA_TEST(nodes_without_scopes_take_their_readers_module),
        ARENA_TEST(only_the_legacy_head_is_a_tied_copy),
        ARENA_TEST(one_model_imports_at_several_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
