/* Tests which statements fuse into one kernel. test_kernels.c shows that the kernels are right. */
#include <string.h>

#include "cost/anticipate.h"
#include "cost/terms.h"
#include "fuse/group.h"
#include "support/compiled.h"

static sw_fused fuse_plan(const sw_graph *graph, const char *spec, uint64_t seed, unsigned patterns)
{
    sw_arena *arena = graph->arena;
    const sw_cluster *cluster = preset(arena, spec);
    sw_sharding *sharding = SW_NEW(arena, sw_sharding, 1);
    sw_program *program = SW_NEW(arena, sw_program, 1);
    *sharding = random_sharding(graph, cluster, seed);
    *program = sw_program_make(arena, sharding, &cluster->network);
    return sw_fuse(arena, program, patterns);
}

static int count_kernels(const sw_graph *graph, unsigned patterns)
{
    sw_fused fused = fuse_plan(graph, "cpu:1", 0, patterns);
    int count = 0;
    for (int i = 0; i < fused.tasks.count; i++)
        count += fused.tasks.at[i].kernel != NULL;
    return count;
}

static sw_node *image(sw_builder *b)
{
    return new_input(b, SHAPE(6, 10));
}

static sw_node *as_output(sw_builder *b, sw_node *node)
{
    SW_PUSH(b->graph->arena, b->graph->outputs, node);
    return node;
}

static sw_node *row_sums(sw_builder *b, sw_node *x)
{
    return sw_build_reduce(b, SW_SUM, x, 2, true);
}

static sw_node *dense(sw_builder *b, sw_node *x)
{
    return sw_build_matmul(b, x, new_weight(b, SHAPE(10, 10)));
}

/* Each case makes a graph that its pattern fuses or, with `is_negative`, one that it must not. */

static sw_node *virtual_case(sw_builder *b, bool is_negative)
{
    sw_node *hidden = dense(b, image(b));
    return is_negative ? SW_MAP(b, "mul", hidden, image(b)) : SW_MAP(b, "add", hidden, image(b));
}

static sw_node *reshape_case(sw_builder *b, bool is_negative)
{
    sw_node *x = as_output(b, is_negative ? sw_build_cumulative_sum(b, image(b), 1, false, false)
                                          : SW_MAP(b, "exp", image(b)));
    return sw_build_reshape(b, x, SHAPE(2, 30));
}

static sw_node *elementwise_case(sw_builder *b, bool is_negative)
{
    sw_node *x = SW_MAP(b, "exp", image(b));
    return is_negative ? sw_build_slice(b, x, 1, 9, 10, -1) : SW_MAP(b, "tanh", x);
}

static sw_node *broadcast_case(sw_builder *b, bool is_negative)
{
    sw_node *column = new_input(b, SHAPE(6, 1));
    return is_negative ? SW_MAP(b, "add", image(b), SW_MAP(b, "exp", column))
                       : SW_MAP(b, "exp", SW_MAP(b, "add", image(b), column));
}

static sw_node *dynamic_broadcast_case(sw_builder *b, bool is_negative)
{
    return SW_MAP(b, "add", image(b),
                  SW_MAP(b, "tanh", new_input(b, is_negative ? SHAPE(10) : SHAPE(6, 1))));
}

static sw_node *epilogue_case(sw_builder *b, bool is_negative)
{
    return is_negative ? dense(b, SW_MAP(b, "relu", image(b)))
                       : SW_MAP(b, "add", dense(b, image(b)), new_weight(b, SHAPE(10)));
}

static sw_node *reduce_case(sw_builder *b, bool is_negative)
{
    sw_node *x = SW_MAP(b, "mul", image(b), new_input(b, SHAPE(10)));
    if (is_negative)
        as_output(b, dense(b, x));
    return row_sums(b, x);
}

static sw_node *dynamic_reduce_case(sw_builder *b, bool is_negative)
{
    sw_node *small = SW_MAP(b, "neg", new_input(b, SHAPE(10)));
    return sw_build_einsum(b, "ij,j->",
                           (sw_node *[]){image(b), is_negative ? as_output(b, small) : small}, 2);
}

static sw_node *backward_case(sw_builder *b, bool is_negative)
{
    sw_node *x = SW_MAP(b, "exp", image(b));
    as_output(b, sw_build_reduce(b, SW_MAXIMUM, x, is_negative ? 1 : 2, true));
    return row_sums(b, x);
}

static sw_node *after_reduce_case(sw_builder *b, bool is_negative)
{
    sw_node *x = image(b);
    return SW_MAP(b, "div", is_negative ? new_input(b, SHAPE(6, 7)) : x, row_sums(b, x));
}

static sw_node *prologue_case(sw_builder *b, bool is_negative)
{
    sw_node *x = as_output(b, SW_MAP(b, "exp", image(b)));
    return row_sums(b, is_negative ? dense(b, x) : x);
}

static sw_node *siblings_case(sw_builder *b, bool is_negative)
{
    sw_node *x = image(b);
    as_output(b, SW_MAP(b, "exp", x));
    return SW_MAP(b, "tanh", is_negative ? image(b) : x);
}

static sw_node *isolated_case(sw_builder *b, bool is_negative)
{
    sw_node *x = as_output(b, is_negative ? sw_build_arg_sort(b, image(b), 1, 10, false)
                                          : dense(b, image(b)));
    return sw_build_reshape(b, x, SHAPE(2, 30));
}

static sw_node *duplicate_case(sw_builder *b, bool is_negative)
{
    sw_node *x = SW_MAP(b, is_negative ? "tanh" : "neg", image(b));
    as_output(b, sw_build_reduce(b, SW_SUM, x, 1, true));
    return row_sums(b, x);
}

static const struct {
    const char *pattern;
    sw_node *(*build)(sw_builder *b, bool is_negative);
} cases[] = {
    {"virtual", virtual_case},
    {"grouped product"}, /* it merges nothing */
    {"reshape", reshape_case},
    {"elementwise forward", elementwise_case},
    {"broadcast forward", broadcast_case},
    {"dynamic broadcast forward", dynamic_broadcast_case},
    {"matmul epilogue", epilogue_case},
    {"reduce forward", reduce_case},
    {"dynamic reduce forward", dynamic_reduce_case},
    {"broadcast backward", backward_case},
    {"reduce epilogue", after_reduce_case},
    {"shared prologue", prologue_case},
    {"siblings", siblings_case},
    {"isolated reshape", isolated_case},
    {"duplicate", duplicate_case},
};

static void each_pattern_fires_where_it_should_and_nowhere_else(void **state)
{
    assert_null(sw_pattern_name(SW_COUNT(cases)));
    for (int i = 0; i < 2 * SW_COUNT(cases); i++) {
        bool is_negative = i % 2;
        if (!cases[i / 2].build)
            continue;
        sw_builder *b = start_graph(*state);
        const sw_graph *graph =
            finish_graph(b, cases[i / 2].build(b, is_negative),
                         &(sw_job){.train = cases[i / 2].build == virtual_case});
        assert_string_equal(sw_pattern_name(i / 2), cases[i / 2].pattern);
        if ((count_kernels(graph, 1U << i / 2) == count_kernels(graph, 0)) != is_negative)
            fail_msg("'%s' %s", cases[i / 2].pattern,
                     is_negative ? "fired where it must not" : "did not fire");
    }
}

static void softmax_and_norms_take_their_neighbours_into_one_kernel(void **state)
{
    for (int kind = 0; kind < 4; kind++) {
        sw_builder *b = start_graph(*state);
        sw_node *gain = new_weight(b, SHAPE(10)),
                *x = SW_MAP(b, "add", SW_MAP(b, "mul", image(b), gain), image(b));
        sw_node *y = kind == 0   ? sw_build_softmax(b, x, 2)
                     : kind == 1 ? sw_build_log_softmax(b, x, 1)
                     : kind == 2 ? sw_build_layer_norm(b, x, gain, gain, 2, 1e-5)
                                 : sw_build_rms_norm(b, x, gain, 2, 1e-5);
        assert_int_equal(
            count_kernels(finish_graph(b, SW_MAP(b, "gelu", y), &(sw_job){0}), SW_ALL_PATTERNS), 1);
    }
}

static void a_convolution_takes_an_epilogue(void **state)
{
    sw_builder *b = start_graph(*state);
    const sw_window window = {.stride = {1, 1}, .dilation = {1, 1}, .groups = 1};
    sw_node *y = sw_build_conv(b, new_input(b, SHAPE(2, 3, 8, 8)), new_weight(b, SHAPE(5, 3, 3, 3)),
                               &window);
    y = SW_MAP(b, "relu", SW_MAP(b, "add", y, new_weight(b, SHAPE(5, 1, 1))));
    assert_int_equal(count_kernels(finish_graph(b, y, &(sw_job){0}), SW_ALL_PATTERNS), 1);
}

/* Counts the kernels from one layer's attention to the next's. */
static void a_transformer_layer_takes_at_most_twelve_kernels(void **state)
{
    static const char *const models[] = {"llama", "gpt2", "bert", "vit"};
    for (int i = 0; i < SW_COUNT(models); i++) {
        const sw_graph *graph = open_model(
            *state, sw_format(*state, "examples/tiny/%s/model.onnx", models[i]), &(sw_job){0});
        sw_fused fused = fuse_plan(graph, "cpu:1", 0, SW_ALL_PATTERNS);
        int attentions = 0, kernels = 0;
        for (const sw_task *task = fused.tasks.at; task < fused.tasks.at + fused.tasks.count;
             task++) {
            attentions += task->kernel && task->kernel->class == SW_CLASS_ROUTINE;
            kernels += task->kernel && attentions == 1;
        }
        assert_int_equal(attentions, 2);
        assert_in_range(kernels, 6, 12);
    }
}

static void check_written(const bool *written, int buffer)
{
    assert_true(buffer != SW_NONE && written[buffer]);
}

/* A cycle, or a kernel across a collective, would show as a read of what is not yet there. */
static void check_order(const sw_fused *fused, sw_arena *arena)
{
    bool *written = SW_NEW(arena, bool, fused->buffers.count);
    for (const sw_task *task = fused->tasks.at; task < fused->tasks.at + fused->tasks.count;
         task++) {
        for (int i = 0; task->instruction && i < task->instruction->use_count; i++) {
            int buffer = fused->buffer_of[task->instruction->use[i].value];
            written[buffer] |= task->instruction->use[i].mode == SW_WRITE;
            check_written(written, buffer);
        }
        for (int m = 0; task->kernel && m < task->kernel->member_count; m++) {
            const sw_member *member = &task->kernel->member[m];
            const sw_primitive *p = member->primitive;
            assert_int_equal(p->frame->instruction->pass, task->pass);
            for (int i = p->statement->ref_count - 1; i >= 0; i--)
                if (i < p->statement->result_count && sw_fusion_group_stores(task->kernel, member))
                    written[p->tensor[i]->buffer] = true;
                else if (i >= p->statement->result_count && p->tensor[i] &&
                         !sw_fusion_group_source(task->kernel, member, p->tensor[i]))
                    check_written(written, p->tensor[i]->buffer);
        }
    }
}

static void kernels_of_random_graphs_can_run_in_order(void **state)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        sw_arena *arena = sw_arena_child(*state);
        sw_fused fused = fuse_plan(tangled_graph(arena, seed, 40, seed % 2),
                                   seed % 3 ? "cpu:1" : "cpu:4", seed, SW_ALL_PATTERNS);
        check_order(&fused, arena);
        sw_arena_free(arena);
    }
}

static void tables_that_expect_fusion_stay_near_the_fused_estimate(void **state)
{
    sw_error err;
    sw_binding dims[] = {{"batch", 32}, {"sequence", 1024}};
    const sw_graph *graph =
        open_model(*state, "examples/gpt2-124m.onnx", &(sw_job){{dims, 2}, SW_BF16, true});
    sw_request request = request_for(graph, preset(*state, "h100:4"));
    const sw_strategy_graph *plain = request.space->sgraph;
    sw_space space =
        sw_space_make(*state, sw_anticipate_fusion(*state, plain, request.cluster), NULL);
    sw_findings found;
    request.space = &space;
    CHECK_OK(sw_search_best(&found, *state, &request, &err));
    sw_program program = sw_program_make(*state, &found.sharding, &request.cluster->network);
    double seconds = sw_program_estimate(*state, &program, request.cluster).seconds;
    assert_close(sw_sharding_totals(request.cluster, &found.sharding).cost, seconds, 0.03);
    found.sharding.sgraph = plain;
    assert_true(sw_sharding_totals(request.cluster, &found.sharding).cost > 1.05 * seconds);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(each_pattern_fires_where_it_should_and_nowhere_else),
        ARENA_TEST(softmax_and_norms_take_their_neighbours_into_one_kernel),
        ARENA_TEST(a_convolution_takes_an_epilogue),
        ARENA_TEST(a_transformer_layer_takes_at_most_twelve_kernels),
        ARENA_TEST(kernels_of_random_graphs_can_run_in_order),
        ARENA_TEST(tables_that_expect_fusion_stay_near_the_fused_estimate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
