/* Tests that generated kernels compute what the float64 simulation does. */
#include <string.h>

#include "cpu/codegen/source.h"
#include "support/compiled.h"
#include "support/row_cases.h"

static int check_random_plan(const sw_graph *graph, const char *spec, uint64_t seed,
                             unsigned patterns, const char *label)
{
    const sw_cluster *cluster = preset(graph->arena, spec);
    sw_sharding sharding = random_sharding(graph, cluster, seed);
    return check_compiled(&sharding, cluster, patterns, label);
}

static void every_row_compiles_to_its_reference(void **state)
{
    row_graphs graphs = make_row_graphs(*state, 24);
    assert_true(graphs.count > 4);
    for (int i = 0; i < graphs.count; i++)
        assert_true(check_random_plan(graphs.at[i], i % 2 ? "cpu:6" : "cpu:4", (uint64_t)i,
                                      SW_ALL_PATTERNS, sw_format(*state, "graph %d", i)) > 24);
}

static void fused_equals_unfused_on_random_graphs(void **state)
{
    for (uint64_t seed = 0; seed < 6; seed++) {
        const sw_graph *graph = tangled_graph(*state, seed, 14, seed % 2);
        const char *spec = seed < 4 ? "cpu:1" : "cpu:4",
                   *label = sw_format(*state, "seed %d", (int)seed);
        int fused = check_random_plan(graph, spec, seed, SW_ALL_PATTERNS, label);
        assert_true(fused > 0);
        if (seed < 2)
            assert_true(check_random_plan(graph, spec, seed, 0, label) > fused);
    }
}

static const char *source_at(sw_arena *arena, const char *path, int64_t batch, int64_t sequence)
{
    sw_error err;
    sw_binding dims[] = {{"batch", batch}, {"sequence", sequence}};
    const sw_cluster *cluster = preset(arena, "cpu:1");
    sw_sharding sharding =
        random_sharding(open_model(arena, path, &(sw_job){{dims, 2}, .train = true}), cluster, 0);
    sw_program program = sw_program_make(arena, &sharding, &cluster->network);
    sw_fused fused = sw_fuse(arena, &program, SW_ALL_PATTERNS);
    sw_sources sources;
    sw_text text = {.arena = arena};
    CHECK_OK(sw_fused_sources(&sources, arena, &fused, 0, &err));
    for (int i = 0; i < sources.first_task.count; i++)
        sw_write_kernel(&text, &sources.code[sources.first_task.at[i]], i);
    return sw_text_string(&text);
}

static void new_sizes_need_no_new_code(void **state)
{
    static const char *const models[] = {"llama-dynamic", "gpt2-legacy", "bert-legacy"};
    for (int i = 0; i < SW_COUNT(models); i++) {
        const char *path = sw_format(*state, "examples/tiny/%s/model.onnx", models[i]);
        const char *source = source_at(*state, path, 8, 24);
        assert_non_null(strstr(source, "sw_attend_backward"));
        assert_true(!strcmp(source, source_at(*state, path, 3, 13)));
        assert_true(!strcmp(source, source_at(*state, path, 200, 40)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(every_row_compiles_to_its_reference),
        ARENA_TEST(fused_equals_unfused_on_random_graphs),
        ARENA_TEST(new_sizes_need_no_new_code),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
