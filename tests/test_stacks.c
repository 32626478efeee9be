/* Costs that depend on the software stack that runs a job: thin matmuls, fp8, overlap, and the form
 * of attention. */
#include "cost/terms.h"
#include "plan/sharding.h"
#include "support/graphs.h"

#define PRODUCTS 1e12
#define MEMORY 1e10

static const sw_cluster device = {"test",
                                  1e12,
                                  PRODUCTS,
                                  PRODUCTS,
                                  PRODUCTS,
                                  PRODUCTS,
                                  PRODUCTS,
                                  {1, {{1, 1e9}}, MEMORY},
                                  .matrix_flops_8 = 2 * PRODUCTS,
                                  .matrix_stall = 0.5,
                                  .extra_traffic = 2};

/* A program's step time, checked to equal the sum of the search's cost terms. */
static double seconds_of(const sw_graph *graph)
{
    sw_sharding whole = sw_sharding_whole(graph->arena, graph);
    sw_program program = sw_program_make(graph->arena, &whole, &device.network);
    double seconds = sw_program_estimate(graph->arena, &program, &device).seconds;
    assert_close(sw_sharding_totals(&device, &whole).cost, seconds, 1e-12);
    return seconds;
}

/* Each layer multiplies `rows` by a square weight. */
static double layers_seconds(sw_arena *arena, int layers, int64_t rows, sw_dtype dtype)
{
    sw_builder *b = start_graph(arena);
    sw_node *x = new_input(b, SHAPE(rows, 1024));
    for (int i = 0; i < layers; i++)
        x = sw_build_matmul(b, x, new_weight(b, SHAPE(1024, 1024)));
    return seconds_of(finish_graph(b, x, &(sw_job){.dtype = dtype}));
}

static void fp8_spares_a_last_layer_behind_its_bias_and_activation(void **state)
{
    sw_builder *b = start_graph(*state);
    sw_node *first = sw_build_matmul(b, new_input(b, SHAPE(4, 8)), new_weight(b, SHAPE(8, 8)));
    sw_node *last = sw_build_matmul(b, first, new_weight(b, SHAPE(8, 8)));
    sw_node *biased = SW_MAP(b, "add", new_weight(b, SHAPE(8)), last);
    finish_graph(b, SW_MAP(b, "tanh", biased), &(sw_job){.dtype = SW_FP8});
    assert_true(first->attributes.in_fp8 && biased->adds_bias);
    assert_false(last->attributes.in_fp8);
}

static void a_thinner_product_runs_slower_until_memory_bounds_it(void **state)
{
    for (int64_t rows = 1; rows <= 4096; rows *= 8) {
        double arithmetic = 2.0 * (double)rows * 1024 * 1024 / PRODUCTS;
        double moving = 2.0 * (2 * (double)rows + 1024) * 1024 / MEMORY;
        assert_close(layers_seconds(*state, 1, rows, SW_BF16),
                     rows <= 8 ? moving : arithmetic + moving / 2, 1e-12);
    }
}

static void fp8_speeds_the_arithmetic_of_every_linear_layer_but_the_last(void **state)
{
    double saved =
        layers_seconds(*state, 3, 4096, SW_BF16) - layers_seconds(*state, 3, 4096, SW_FP8);
    assert_close(saved, 2 * (2.0 * 4096 * 1024 * 1024 / PRODUCTS) / 2, 1e-9);
}

static void elementwise_kernels_pay_for_the_extra_traffic(void **state)
{
    sw_builder *b = start_graph(*state);
    sw_node *y = SW_MAP(b, "neg", new_input(b, SHAPE(1000)));
    assert_close(seconds_of(finish_graph(b, y, &(sw_job){0})), 3 * 8000 / MEMORY, 1e-12);
}

enum { DEVICES = 4, LAYERS = 3, WIDTH = 1024 };

/* What a step waits for its collectives, with the rows split and the weights whole. */
static double waiting_seconds(sw_arena *arena, int64_t rows, double overlap, double latency)
{
    sw_cluster cluster = device;
    cluster.network.level[0] = (sw_level){DEVICES, 1e9, latency};
    cluster.overlap = overlap;
    sw_builder *b = start_graph(arena);
    sw_node *x = new_input(b, SHAPE(rows, WIDTH));
    for (int i = 0; i < LAYERS; i++)
        x = sw_build_matmul(b, x, new_weight(b, SHAPE(WIDTH, WIDTH)));
    sw_sharding sharding = sw_sharding_whole(arena, finish_graph(b, x, &(sw_job){.train = true}));
    sw_layout by_rows = {0};
    sw_layout_split(&by_rows, 0, (sw_digit){rows / DEVICES, DEVICES}, (sw_axis){1, DEVICES});
    for (int site = 0; site < sharding.sgraph->sites.count; site++) {
        const sw_node *node = sharding.sgraph->sites.at[site].node;
        if (sharding.sgraph->sites.at[site].is_operator) {
            sw_layout split = sw_rule_lift(&node->rule, 0, &x->shape, &by_rows);
            sharding.choice[site].layout = sw_layout_keep(arena, &split);
        }
    }
    sw_program program = sw_program_make(arena, &sharding, &cluster.network);
    return sw_program_estimate(arena, &program, &cluster).communicating[SW_BACKWARD_PASS];
}

/* Of so many rows of float32, by a square weight. */
static double product_seconds(double rows)
{
    return 2 * rows * WIDTH * WIDTH / PRODUCTS + 4 * (2 * rows + WIDTH) * WIDTH / MEMORY / 2;
}

/* The last layer's gradient travels beside the middle one's two products, and that one's beside the
 * first layer's only product. Nothing is left to hide the first layer's. */
static void gradients_hide_behind_the_products_that_follow_them(void **state)
{
    const double each = 2 * (4.0 * WIDTH * WIDTH) * (DEVICES - 1) / DEVICES / 1e9;
    assert_close(waiting_seconds(*state, 8192, 0, 0), LAYERS * each, 1e-12);
    for (int64_t rows = 2048; rows <= 32768; rows *= 4) {
        const double product = product_seconds((double)rows / DEVICES);
        assert_close(waiting_seconds(*state, rows, 0.75, 0),
                     LAYERS * each - 0.75 * (fmin(each, 2 * product) + fmin(each, product)), 1e-12);
    }
}

/* The first matmul's rows are split, and are gathered for the second. */
static sw_estimate estimate_gathered_rows(sw_arena *arena, double bandwidth, double tensor_overlap)
{
    sw_cluster cluster = device;
    cluster.network.level[0] = (sw_level){DEVICES, bandwidth};
    cluster.tensor_overlap = tensor_overlap;
    sw_builder *b = start_graph(arena);
    sw_node *x =
        sw_build_matmul(b, new_input(b, SHAPE(512, WIDTH)), new_weight(b, SHAPE(WIDTH, WIDTH)));
    sw_node *y = sw_build_matmul(b, x, new_weight(b, SHAPE(WIDTH, WIDTH)));
    sw_sharding sharding = sw_sharding_whole(arena, finish_graph(b, y, &(sw_job){.train = true}));
    sw_layout by_rows = {0};
    sw_layout_split(&by_rows, 0, (sw_digit){1, 512}, (sw_axis){1, DEVICES});
    const sw_layout split = sw_rule_lift(&x->rule, SW_OUTPUT, &x->shape, &by_rows);
    sharding.choice[sharding.sgraph->info[x->id].split].layout = &split;
    sw_program program = sw_program_make(arena, &sharding, &cluster.network);
    return sw_program_estimate(arena, &program, &cluster);
}

static void an_activation_hides_behind_the_product_that_reads_it(void **state)
{
    const double bytes = 4.0 * 512 * WIDTH * (DEVICES - 1) / DEVICES,
                 product = product_seconds(512);
    for (int is_slow = 0; is_slow < 2; is_slow++) {
        const double sending = is_slow ? 3 * product : product / 3;
        assert_close(
            estimate_gathered_rows(*state, bytes / sending, 0.75).communicating[SW_FORWARD_PASS],
            sending - 0.75 * (is_slow ? product : sending), 1e-12);
    }
}

static void a_bucket_pays_one_latency(void **state)
{
    const double four_rounds = 4e-3;
    for (int overlaps = 0; overlaps < 2; overlaps++)
        assert_close(waiting_seconds(*state, 512, overlaps, 1e-3) -
                         waiting_seconds(*state, 512, overlaps, 0),
                     (overlaps ? 1 : LAYERS) * four_rounds, 1e-9);
}

static const sw_graph *attention(sw_arena *arena, sw_attention_form form, bool is_causal)
{
    sw_builder *b = start_graph(arena);
    sw_node *query = new_weight(b, SHAPE(2, 3, 5, 4)), *key = new_weight(b, SHAPE(2, 1, 4, 7));
    sw_node *value = new_weight(b, SHAPE(2, 1, 7, 6)), *mask = new_weight(b, SHAPE(5, 7));
    sw_random random = {5};
    SW_EACH_NODE (leaf, b->graph->nodes) {
        double *numbers = SW_NEW(arena, double, sw_shape_elements(&leaf->shape));
        for (int64_t i = 0; i < sw_shape_elements(&leaf->shape); i++)
            numbers[i] = sw_random_unit(&random);
        leaf->data.numbers = numbers;
    }
    return finish_graph(b, sw_build_attention(b, query, key, value, mask, 0.4, is_causal),
                        &(sw_job){.train = true, .attention = form});
}

static void written_out_attention_has_the_fused_kernels_loss(void **state)
{
    for (int is_causal = 0; is_causal < 2; is_causal++) {
        const sw_graph *fused = attention(*state, SW_FUSED_ATTENTION, is_causal);
        const sw_graph *stored = attention(*state, SW_STORED_ATTENTION, is_causal);
        assert_int_equal(count_operators(stored, "attention"), 0);
        assert_close(*oracle_for(stored).run.value[stored->loss->id],
                     *oracle_for(fused).run.value[fused->loss->id], 1e-10);
        check_gradients(stored, 1, "stored attention");
    }
}

static void only_recomputed_scores_are_temporary(void **state)
{
    const int64_t scores = INT64_C(2) * 3 * 5 * 7;
    for (sw_attention_form form = SW_STORED_ATTENTION; form <= SW_RECOMPUTED_ATTENTION; form++) {
        const sw_graph *graph = attention(*state, form, true);
        assert_int_equal(count_operators(graph, "softmax"), 1);
        SW_EACH_NODE (node, graph->nodes)
            assert_int_equal(node->is_always_recomputed,
                             form == SW_RECOMPUTED_ATTENTION &&
                                 sw_shape_elements(&node->shape) == scores);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(a_thinner_product_runs_slower_until_memory_bounds_it),
        ARENA_TEST(fp8_spares_a_last_layer_behind_its_bias_and_activation),
        ARENA_TEST(fp8_speeds_the_arithmetic_of_every_linear_layer_but_the_last),
        ARENA_TEST(elementwise_kernels_pay_for_the_extra_traffic),
        ARENA_TEST(gradients_hide_behind_the_products_that_follow_them),
        ARENA_TEST(an_activation_hides_behind_the_product_that_reads_it),
        ARENA_TEST(a_bucket_pays_one_latency),
        ARENA_TEST(written_out_attention_has_the_fused_kernels_loss),
        ARENA_TEST(only_recomputed_scores_are_temporary),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
