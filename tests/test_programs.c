/* Programs of the tiny models: their gradients are right, and verification sees when they are not.
 */
#include <string.h>

#include "cost/terms.h"
#include "support/graphs.h"
#include "verify/symbolic.h"
#include "verify/verify.h"

static const struct {
    const char *name;
    int sizes; /* how many of batch and sequence are symbolic */
} models[] = {{"bert"},    {"bert-legacy", 2}, {"dlrm"},   {"gnn"},
              {"gpt2"},    {"gpt2-legacy", 2}, {"llama"},  {"llama-dynamic", 2},
              {"mixtral"}, {"mixtral-dense"},  {"mlp"},    {"resnet-legacy", 1},
              {"t5"},      {"unet"},           {"resnet"}, {"vit"}};

static sw_graph *open_tiny(sw_arena *arena, const char *name, int sizes, bool trains)
{
    sw_binding dims[] = {{"batch", 2}, {"sequence", 3}};
    return open_model(arena, sw_format(arena, "examples/tiny/%s/model.onnx", name),
                      &(sw_job){{dims, sizes, sizes}, .train = trains});
}

static void gradients_of_the_tiny_models_match_finite_differences(void **state)
{
    for (int m = 0; m < SW_COUNT(models); m++) {
        sw_arena *arena = sw_arena_child(*state);
        check_gradients(open_tiny(arena, models[m].name, models[m].sizes, true), 0, models[m].name);
        sw_arena_free(arena);
    }
}

/* A small transformer block, with statistics, a fan-out, and a weight that is read twice. */
static sw_graph *block(sw_arena *arena)
{
    sw_builder *b = start_graph(arena);
    b->name = "table";
    sw_node *table = new_weight(b, SHAPE(13, 12));
    b->name = "node";
    sw_node *x = sw_build_matmul(b, new_input(b, SHAPE(12, 13)), table);
    sw_node *normal =
        sw_build_layer_norm(b, x, new_weight(b, SHAPE(12)), new_weight(b, SHAPE(12)), 2, 1e-3);
    sw_node *wide = SW_MAP(b, "gelu", sw_build_matmul(b, normal, new_weight(b, SHAPE(12, 18))));
    x = SW_MAP(b, "add", x, sw_build_matmul(b, wide, new_weight(b, SHAPE(18, 12))));
    x = sw_build_matmul(b, x, sw_build_transpose(b, table, (int[]){1, 0}));
    return finish_graph(b, sw_build_softmax(b, x, 2), &(sw_job){.train = true});
}

/* A convolution's pixels are the tokens of a mixture of experts. */
static sw_graph *routed_pixels(sw_arena *arena)
{
    const sw_window window = {{3}, {1}, {1}, {1}, {1}, .groups = 1};
    sw_builder *b = start_graph(arena);
    sw_node *x = SW_MAP(b, "tanh", new_weight(b, SHAPE(1, 3, 24)));
    x = sw_build_conv(b, x, new_weight(b, SHAPE(3, 3, 3)), &window);
    x = sw_build_transpose(b, sw_build_reshape(b, x, SHAPE(3, 24)), (int[]){1, 0});
    sw_node *chosen = sw_build_arg_sort(b, new_input(b, SHAPE(24, 12)), 1, 2, true);
    x = sw_build_experts(b, x, chosen, new_weight(b, SHAPE(24, 2)), new_weight(b, SHAPE(12, 2, 3)),
                         new_weight(b, SHAPE(12, 3, 1)));
    return finish_graph(b, SW_MAP(b, "tanh", x), &(sw_job){.train = true});
}

/* The step's devices keep to themselves: each has only what it had. */
static sw_status verify_without(sw_program program, int removed, const sw_oracle *oracle,
                                sw_arena *arena, sw_error *err)
{
    sw_verdict verdict;
    sw_reshard_step alone = *program.code.at[removed].step;
    alone.group.count = 0;
    program.code.at =
        sw_copy(arena, program.code.at, (size_t)program.code.count, sizeof *program.code.at);
    program.code.at[removed].step = &alone;
    assert_int_equal(sw_program_prove(arena, &program, err), SW_EUNMET);
    return sw_program_simulate(&verdict, arena, &program, oracle, err);
}

/* What a move leaves complete is compared at once; anything else shows further on. */
static const char *expected_words(sw_arena *arena, const sw_value *moved)
{
    const char *prefix = moved->part == SW_VALUE      ? ""
                         : moved->part == SW_GRADIENT ? "the gradient of "
                         : moved->part == SW_UPDATED  ? "the updated "
                                                      : NULL;
    return prefix && !sw_layout_combiner(&moved->layout) && !moved->has_holes
               ? sw_format(arena, "%s'%s' differs at", prefix, moved->node->name)
               : "differs at";
}

static void removing_any_collective_fails_verification(void **state)
{
    const sw_graph *graphs[] = {block(*state), routed_pixels(*state)};
    const sw_oracle oracles[] = {oracle_for(graphs[0]), oracle_for(graphs[1])};
    unsigned kinds = 0, causes = 0;
    for (int seed = 0; seed < 48; seed++) {
        const sw_graph *graph = graphs[seed / 24];
        const sw_oracle oracle = oracles[seed / 24];
        const sw_cluster *cluster = preset(*state, seed % 2 ? "cpu:6" : "cpu:4");
        sw_error err;
        sw_verdict verdict;
        sw_sharding sharding = random_sharding(graph, cluster, (uint64_t)seed);
        sw_program program = sw_program_make(*state, &sharding, &cluster->network);
        CHECK_OK(sw_program_verify(&verdict, *state, &program, &oracle, &err));
        for (int i = 0; i < program.code.count; i++) {
            const sw_instruction *at = &program.code.at[i];
            if (!sw_is_collective(at))
                continue;
            CHECK_FAILS(verify_without(program, i, &oracle, *state, &err), SW_EUNMET,
                        expected_words(*state, sw_use_value(&program, at, at->use_count - 1)));
            kinds |= 1U << at->step->kind;
            causes |= 1U << at->cause;
        }
    }
    assert_int_equal(kinds, (1U << SW_RESHARD_STEP_KINDS) - (1U << SW_ALL_GATHER));
    /* What is saved goes only to the host, and by no collective. */
    assert_int_equal(causes | 1U << SW_FOR_TIE | 1U << SW_FOR_SAVING, (1U << SW_CAUSES) - 1);
}

static void tied_copies_are_updated_alike(void **state)
{
    const sw_graph *graph = open_tiny(*state, "gpt2-legacy", 2, true);
    const sw_cluster *cluster = preset(*state, "cpu:4");
    sw_oracle oracle = oracle_for(graph);
    sw_sharding sharding = random_sharding(graph, cluster, 1);
    sw_program program = sw_program_make(*state, &sharding, &cluster->network);
    int removed = 0;
    for (int i = 0; i < program.code.count; i++)
        if (sw_is_collective(&program.code.at[i]) && program.code.at[i].cause == SW_FOR_TIE) {
            sw_error err;
            CHECK_FAILS(verify_without(program, i, &oracle, *state, &err), SW_EUNMET, "differs at");
            removed++;
        }
    assert_true(removed > 0);
}

static double seconds_of_sites(const sw_program *program, const sw_cluster *cluster)
{
    double seconds = 0;
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        const sw_node *made = sw_use_value(program, at, at->use_count - 1)->node;
        const sw_node_info *info = &program->sharding->sgraph->info[made->id];
        if (info->split != SW_NONE || info->place != SW_NONE)
            seconds += sw_instruction_seconds(program, at, cluster);
    }
    return seconds;
}

static void terms_add_up_to_the_programs_price(void **state)
{
    static const char *const clusters[] = {"cpu:6", "h100:2x4", "a100:16"};
    for (int i = 0; i < 2 * SW_COUNT(models); i++) {
        sw_arena *arena = sw_arena_child(*state);
        const sw_graph *graph = open_tiny(arena, models[i / 2].name, models[i / 2].sizes, i % 2);
        for (int c = 0; c < SW_COUNT(clusters); c++) {
            sw_cluster *cluster = sw_copy(arena, preset(arena, clusters[c]), 1, sizeof *cluster);
            cluster->overlap = cluster->tensor_overlap = 0; /* test_search.py has the rest */
            sw_sharding sharding = random_sharding(graph, cluster, (uint64_t)i);
            sw_program program = sw_program_make(arena, &sharding, &cluster->network);
            sw_estimate estimate = sw_program_estimate(arena, &program, cluster);
            sw_totals terms = sw_sharding_totals(cluster, &sharding);
            assert_close(terms.cost, seconds_of_sites(&program, cluster), 1e-9);
            assert_true(terms.memory <= estimate.peak.bytes);
        }
        sw_arena_free(arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(gradients_of_the_tiny_models_match_finite_differences),
        ARENA_TEST(removing_any_collective_fails_verification),
        ARENA_TEST(tied_copies_are_updated_alike),
        ARENA_TEST(terms_add_up_to_the_programs_price),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
