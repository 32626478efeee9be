/* Attention with windows, chunks, a soft cap and sinks: its work, its written-out form, and its
 * decode step. */
#include <math.h>

#include "layout/shard.h"
#include "passes/prepare.h"
#include "passes/serving.h"
#include "support/graphs.h"

static const sw_attention_settings kinds[] = {
    {0.4, true, .sliding_window = 3}, {0.4, true, .chunk = 4, .soft_cap = 0.7},
    {0.4, true, .sliding_window = 1}, {0.4, true, .sliding_window = 2, .chunk = 5},
    {0.4, true, .soft_cap = 0.3},
};

static sw_node *drawn(sw_builder *b, sw_random *random, const sw_shape *shape)
{
    sw_node *weight = new_weight(b, shape);
    double *numbers = SW_NEW(b->graph->arena, double, sw_shape_elements(shape));
    for (int64_t i = 0; i < sw_shape_elements(shape); i++)
        numbers[i] = 2 * sw_random_unit(random) - 1;
    weight->data.numbers = numbers;
    return weight;
}

enum { POSITIONS = 7, HEADS = 3, WIDTH = 4 };

/* The result is [1, positions, heads, width]. Odd kinds have sinks. */
static sw_node *decoder(sw_builder *b, int kind, sw_node *cached[2])
{
    sw_random random = {5};
    sw_attention_settings settings = kinds[kind / 2];
    sw_node *query = drawn(b, &random, SHAPE(1, HEADS, POSITIONS, 2));
    cached[0] = drawn(b, &random, SHAPE(1, 1, POSITIONS, 2));
    cached[1] = drawn(b, &random, SHAPE(1, 1, POSITIONS, WIDTH));
    settings.sinks = kind % 2 ? drawn(b, &random, SHAPE(HEADS, 1, 1)) : NULL;
    sw_node *mixed =
        sw_build_attention_with(b, query, sw_build_transpose(b, cached[0], (int[]){0, 1, 3, 2}),
                                cached[1], drawn(b, &random, SHAPE(1, POSITIONS)), &settings);
    return sw_build_transpose(b, mixed, (int[]){0, 2, 1, 3});
}

static const sw_graph *trained(sw_arena *arena, int kind, sw_attention_form form)
{
    sw_builder *b = start_graph(arena);
    sw_node *cached[2];
    return finish_graph(b, decoder(b, kind, cached), &(sw_job){.train = true, .attention = form});
}

static void written_out_attention_has_the_fused_kernels_loss(void **state)
{
    for (int kind = 0; kind < 2 * SW_COUNT(kinds); kind++) {
        const sw_graph *fused = trained(*state, kind, SW_FUSED_ATTENTION),
                       *stored = trained(*state, kind, SW_RECOMPUTED_ATTENTION);
        assert_int_equal(count_operators(stored, "attention"), 0);
        assert_close(*oracle_for(stored).run.value[stored->loss->id],
                     *oracle_for(fused).run.value[fused->loss->id], 1e-6);
    }
}

static const double *first_output(sw_arena *arena, const sw_graph *graph, sw_reference *run)
{
    sw_error err;
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_PARAMETER || node->kind == SW_CONSTANT)
            CHECK_OK(sw_node_values(&run->value[node->id], arena, node, &err));
    CHECK_OK(sw_reference_forward(run, arena, graph, &err));
    return run->value[graph->outputs.at[0]->id];
}

static void a_cache_of_one_window_gives_the_last_position(void **state)
{
    static const int64_t held[] = {2, 3, 1, 1, POSITIONS - 1};
    for (int kind = 0; kind < 2 * SW_COUNT(kinds); kind++) {
        sw_error err;
        sw_nodes caches;
        sw_node *cached[2];
        sw_builder *b = start_graph(*state);
        const sw_graph *whole = finish_graph(b, decoder(b, kind, cached), &(sw_job){0});
        sw_reference run = sw_reference_make(*state, whole);
        const double *want =
            first_output(*state, whole, &run) + (size_t)(POSITIONS - 1) * HEADS * WIDTH;

        b = start_graph(*state);
        sw_graph *step = finish_graph(b, decoder(b, kind, cached), NULL);
        CHECK_OK(sw_graph_serve(&caches, step, SW_DECODE, &err));
        CHECK_OK(sw_graph_prepare(step, &(sw_job){0}, &err));
        run = sw_reference_make(*state, step);
        for (int i = 0; i < 2; i++) {
            const int64_t width = cached[i]->shape.dim[3], count = held[kind / 2];
            assert_true(sw_shape_equal(&caches.at[i]->shape, SHAPE(1, 1, count, width)));
            run.value[caches.at[i]->id] =
                sw_copy(*state, cached[i]->data.numbers + (POSITIONS - 1 - count) * width,
                        (size_t)(count * width), sizeof(double));
        }
        const double *got = first_output(*state, step, &run);
        for (int i = 0; i < HEADS * WIDTH; i++)
            assert_true(fabs(got[i] - want[i]) <= 1e-6);
    }
}

enum { LATENT = 5, ROTARY = 2, OWN = 6 };

/* As DeepSeek's: the result is [1, positions, heads, width]. */
static sw_node *latent_decoder(sw_builder *b, sw_node *parts[2])
{
    static const int heads_first[] = {0, 2, 1, 3};
    sw_random random = {6};
    parts[0] = drawn(b, &random, SHAPE(1, POSITIONS, LATENT));
    parts[1] = drawn(b, &random, SHAPE(1, 1, POSITIONS, ROTARY));
    sw_node *both = sw_build_matmul(
        b, parts[0], drawn(b, &random, SHAPE(LATENT, (int64_t)HEADS * (OWN + WIDTH))));
    both = sw_build_transpose(b, sw_build_reshape(b, both, SHAPE(1, POSITIONS, HEADS, OWN + WIDTH)),
                              heads_first);
    sw_node *key = sw_build_concat(
        b,
        (sw_node *[]){sw_build_slice(b, both, 3, 0, OWN, 1),
                      sw_build_expand(b, parts[1], SHAPE(1, HEADS, POSITIONS, ROTARY))},
        2, 3);
    sw_node *mixed = sw_build_attention(
        b, drawn(b, &random, SHAPE(1, HEADS, POSITIONS, OWN + ROTARY)),
        sw_build_transpose(b, key, (int[]){0, 1, 3, 2}), sw_build_slice(b, both, 3, OWN, WIDTH, 1),
        sw_build_scalar(b, SW_F32, 0), 0.4, true);
    return sw_build_transpose(b, mixed, heads_first);
}

static void a_cache_of_latents_gives_the_last_position(void **state)
{
    sw_error err;
    sw_nodes caches;
    sw_node *parts[2];
    sw_builder *b = start_graph(*state);
    const sw_graph *whole = finish_graph(b, latent_decoder(b, parts), &(sw_job){0});
    sw_reference run = sw_reference_make(*state, whole);
    const double *want =
        first_output(*state, whole, &run) + (size_t)(POSITIONS - 1) * HEADS * WIDTH;

    b = start_graph(*state);
    sw_graph *step = finish_graph(b, latent_decoder(b, parts), NULL);
    CHECK_OK(sw_graph_serve(&caches, step, SW_DECODE, &err));
    CHECK_OK(sw_graph_prepare(step, &(sw_job){0}, &err));
    assert_int_equal(caches.count, 1);
    assert_true(sw_shape_equal(&caches.at[0]->shape, SHAPE(1, 1, POSITIONS - 1, LATENT + ROTARY)));
    run = sw_reference_make(*state, step);
    double *cache = run.value[caches.at[0]->id] =
        SW_NEW(*state, double, (size_t)POSITIONS *(LATENT + ROTARY));
    for (int p = 0; p < POSITIONS - 1; p++)
        for (int c = 0; c < LATENT + ROTARY; c++)
            *cache++ = c < LATENT ? parts[0]->data.numbers[p * LATENT + c]
                                  : parts[1]->data.numbers[p * ROTARY + c - LATENT];
    const double *got = first_output(*state, step, &run);
    for (int i = 0; i < HEADS * WIDTH; i++)
        assert_true(fabs(got[i] - want[i]) <= 1e-6);
}

enum { ROWS = 1536, DEVICES = 4 };

static sw_node *long_attention(sw_builder *b, int64_t window, int64_t chunk, sw_node *sinks)
{
    return sw_build_attention_with(
        b, new_weight(b, SHAPE(ROWS, 3)), new_weight(b, SHAPE(3, ROWS)),
        new_weight(b, SHAPE(ROWS, 2)), sw_build_scalar(b, SW_F32, 0),
        &(sw_attention_settings){1, true, window, chunk, .sinks = sinks});
}

/* Pairs are counted one by one, and those on the diagonal as halves. */
static void each_device_is_charged_for_the_pairs_that_its_rows_see(void **state)
{
    static const int64_t limits[][2] = {{128, 0}, {700, 0}, {0, 256}, {0, 1024}, {200, 512}};
    for (int i = 0; i < 2 * SW_COUNT(limits); i++) {
        const int64_t window = limits[i / 2][0], chunk = limits[i / 2][1],
                      stripe = i % 2 ? ROWS / 3 : ROWS;
        const sw_node *node = long_attention(start_graph(*state), window, chunk, NULL);
        double own[DEVICES] = {0}, all = 0, most = 0;
        for (int64_t row = 0; row < ROWS; row++)
            for (int64_t key = 0; key <= row; key++)
                if ((!window || row - key < window) && (!chunk || row / chunk == key / chunk))
                    own[row % stripe / (stripe / DEVICES)] += key == row ? 0.5 : 1;
        for (int d = 0; d < DEVICES; d++) {
            all += own[d];
            most = fmax(most, own[d]);
        }
        const sw_layout split = {
            1, .cut = {sw_cut_of_factor(0, (sw_digit){1, stripe}, (sw_axis){1, DEVICES}, 0, 0)}};
        assert_close(sw_node_flops(node) / (2 * (3 + 2) * all), 1, 0.005);
        assert_close(node->op->skew(node, &split), most * DEVICES / all, 0.005);
    }
}

static void model_flops_leave_out_recomputed_scores_and_sinks(void **state)
{
    sw_builder *b = start_graph(*state);
    sw_node *node = long_attention(b, 0, 0, new_weight(b, SHAPE(1, 1)));
    finish_graph(b, node, &(sw_job){.train = true});
    assert_close(sw_node_model_flops(node), 6.0 * (3 + 2) * ROWS * ROWS / 2, 1e-12);
}

static void impossible_settings_are_refused(void **state)
{
    const sw_attention_settings wrong[] = {
        {1, false, .sliding_window = 2}, {1, true, .chunk = -1}, {1, true, .soft_cap = NAN}};
    for (int i = 0; i < SW_COUNT(wrong); i++) {
        sw_builder *b = start_graph(*state);
        sw_node *x = new_input(b, SHAPE(4, 4));
        assert_null(sw_build_attention_with(b, x, x, x, x, &wrong[i]));
        assert_int_equal(b->status, SW_EINPUT);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(written_out_attention_has_the_fused_kernels_loss),
        ARENA_TEST(a_cache_of_one_window_gives_the_last_position),
        ARENA_TEST(a_cache_of_latents_gives_the_last_position),
        ARENA_TEST(each_device_is_charged_for_the_pairs_that_its_rows_see),
        ARENA_TEST(model_flops_leave_out_recomputed_scores_and_sinks),
        ARENA_TEST(impossible_settings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
