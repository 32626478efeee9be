/* Tests the recognition of compound operators: each pattern fires and keeps the numbers, and what
 * only looks like one is left alone. */
#include <math.h>

#include "passes/prepare.h"
#include "support/graphs.h"

/* `form` picks among the ways that exporters write it. A near miss changes one detail. */
typedef sw_node *writer(sw_builder *b, sw_node *x, int form, bool misses);

#define K(value) sw_build_scalar(b, SW_F32, value)
#define F(function, ...) SW_MAP(b, #function, __VA_ARGS__)

enum { ROWS = 1 << 1, COLUMNS = 1 << 2, SIZE = 4 };

static sw_node *silu(sw_builder *b, sw_node *x, int form, bool misses)
{
    sw_node *gate = F(sigmoid, misses ? F(neg, x) : x);
    return form ? F(mul, gate, x) : F(mul, x, gate);
}

static sw_node *half_of(sw_builder *b, sw_node *x, sw_node *gate, int form)
{
    return form == 0   ? F(mul, F(mul, x, gate), K(0.5))
           : form == 1 ? F(mul, F(mul, x, K(0.5)), gate)
                       : F(mul, x, F(mul, K(0.5), gate));
}

static sw_node *gelu(sw_builder *b, sw_node *x, int form, bool misses)
{
    double root = misses ? 1.41 : M_SQRT2;
    sw_node *scaled = form % 2 ? F(mul, x, K(1 / root)) : F(div, x, K(root));
    return half_of(b, x, F(add, F(erf, scaled), K(1)), form);
}

static sw_node *gelu_tanh(sw_builder *b, sw_node *x, int form, bool misses)
{
    sw_node *cube = form % 2 ? F(mul, x, F(mul, x, x)) : F(pow, x, K(3));
    sw_node *inner = F(add, x, F(mul, cube, K(misses ? 0.045 : 0.044715)));
    return half_of(b, x, F(add, F(tanh, F(mul, inner, K(sqrt(2 / M_PI)))), K(1)), form);
}

/* The miss sums without keeping the axis, which broadcasts back along another. */
static sw_node *softmax(sw_builder *b, sw_node *x, int form, bool misses)
{
    sw_node *power = F(exp, form ? F(sub, x, sw_build_reduce(b, SW_MAXIMUM, x, COLUMNS, true)) : x);
    return F(div, power, sw_build_reduce(b, SW_SUM, power, COLUMNS, !misses));
}

static sw_node *rms_norm(sw_builder *b, sw_node *x, int form, bool misses)
{
    sw_node *square = form % 2 ? F(mul, x, misses ? F(abs, x) : x) : F(pow, x, K(misses ? 4 : 2));
    sw_node *spread = F(add, sw_build_mean(b, square, COLUMNS, true), K(1.5));
    return form == 0   ? F(div, x, F(sqrt, spread))
           : form == 1 ? F(mul, x, F(reciprocal, F(sqrt, spread)))
           : form == 2 ? F(mul, x, F(div, K(1), F(sqrt, spread)))
                       : F(mul, x, F(pow, spread, K(-0.5)));
}

static sw_node *layer_norm(sw_builder *b, sw_node *x, int form, bool misses)
{
    return rms_norm(b, F(sub, x, sw_build_mean(b, x, misses ? ROWS : COLUMNS, true)), form, false);
}

/* The miss varies along the rows. */
static sw_node *affine(sw_builder *b, sw_node *x, int form, bool misses)
{
    sw_node *last = new_weight(b, misses ? SHAPE(SIZE, 1) : SHAPE(SIZE));
    return form ? F(add, F(mul, layer_norm(b, x, 0, false), new_weight(b, SHAPE(SIZE))), last)
                : F(mul, last, rms_norm(b, x, 0, false));
}

static sw_node *rotary(sw_builder *b, sw_node *x, int form, bool misses)
{
    int axis = misses && form ? 1 : 2, negated = misses && !form ? 0 : SIZE / 2;
    sw_node *halves[] = {F(neg, sw_build_slice(b, x, axis, negated, SIZE / 2, 1)),
                         sw_build_slice(b, x, axis, SIZE / 2 - negated, SIZE / 2, 1)};
    sw_node *turned = F(mul, sw_build_concat(b, halves, 2, axis), new_input(b, SHAPE(SIZE, SIZE)));
    return F(add, F(mul, x, new_input(b, SHAPE(SIZE, SIZE))), turned);
}

/* True where the column is at most `lead` after the row. */
static sw_node *visible(sw_builder *b, int lead)
{
    sw_node *rows = sw_build_reshape(b, sw_build_iota(b, SW_I64, SIZE, lead, 1), SHAPE(SIZE, 1));
    return F(less_equal, sw_build_iota(b, SW_I64, SIZE, 0, 1), rows);
}

static sw_node *attend(sw_builder *b, sw_node *scores, unsigned axes, bool guards)
{
    sw_node *weights = sw_build_softmax(b, scores, axes);
    if (guards)
        weights = F(where, F(is_nan, weights), K(0), weights);
    return sw_build_matmul(b, weights, new_weight(b, SHAPE(SIZE, 3)));
}

static sw_node *attention(sw_builder *b, sw_node *x, int form, bool misses)
{
    sw_node *pair[] = {form == 1 ? F(mul, x, K(0.3)) : x, new_input(b, &x->shape)};
    sw_node *scores = sw_build_einsum(b, form == 2 ? "hmk,hnk->hmn" : "hmk,hkn->hmn", pair, 2);
    if (form == 1)
        scores = F(div, F(add, new_input(b, SHAPE(SIZE, SIZE)), scores), K(2));
    if (form >= 2)
        scores = F(where, visible(b, 0), F(mul, scores, K(0.5)),
                   K(misses && form == 3 ? -3 : -INFINITY));
    return attend(b, scores, misses && form < 3 ? ROWS : COLUMNS, form == 2);
}

/* The mask is added with the heads unfolded. A miss also reshapes each head's scores. */
static sw_node *folded_attention(sw_builder *b, sw_node *x, int form, bool misses)
{
    const sw_shape *unfolded =
        misses ? SHAPE(2, SIZE, SIZE / 2, SIZE) : SHAPE(2, SIZE / 2, SIZE, SIZE);
    sw_node *scores = sw_build_reshape(b, sw_build_matmul(b, x, new_input(b, &x->shape)), unfolded);
    scores = F(add, scores, new_input(b, SHAPE(2, 1, 1, SIZE)));
    scores = form ? F(max, scores, K(-3e38)) : scores;
    scores = form ? sw_build_reshape(b, sw_build_softmax(b, scores, 1U << 3), &x->shape)
                  : sw_build_softmax(b, sw_build_reshape(b, scores, &x->shape), COLUMNS);
    return sw_build_matmul(b, scores, new_input(b, &x->shape));
}

static const struct {
    const char *becomes;
    writer *write;
    int forms;
} patterns[] = {{"silu", silu, 2},           {"gelu", gelu, 3},
                {"gelu_tanh", gelu_tanh, 3}, {"softmax", softmax, 2},
                {"rms_norm", rms_norm, 4},   {"layer_norm", layer_norm, 4},
                {"norm", affine, 2},         {"rotary", rotary, 2},
                {"attention", attention, 4}, {"attention", folded_attention, 2}};

/* Returns the operator that makes the output, once the numbers are seen to be the same. */
static const char *recognise(sw_arena *arena, writer *write, int form, bool misses)
{
    sw_error err;
    sw_builder *b = start_graph(arena);
    sw_node *output = write(b, new_input(b, SHAPE(SIZE, SIZE, SIZE)), form, misses);
    sw_graph *graph = finish_graph(b, output, NULL);
    sw_oracle before = oracle_for(graph);
    const double *want = before.run.value[output->id];
    SW_EACH_NODE (node, graph->nodes)
        if (!node->op && !node->data.numbers)
            node->data.numbers = before.run.value[node->id];
    CHECK_OK(sw_graph_prepare(graph, &(sw_job){0}, &err));
    const double *got = oracle_for(graph).run.value[output->id];
    for (int64_t i = 0; i < sw_shape_elements(&output->shape); i++)
        assert_close(got[i], want[i], 1e-10);
    return output->op->name;
}

static void check_patterns(sw_arena *arena, bool misses)
{
    for (int i = 0; i < SW_COUNT(patterns); i++)
        for (int form = 0; form < patterns[i].forms; form++) {
            const char *name = recognise(arena, patterns[i].write, form, misses);
            if (sw_ends_with(name, patterns[i].becomes) == misses)
                fail_msg("form %d of %s became %s", form, patterns[i].becomes, name);
        }
}

static void every_pattern_fires_and_keeps_its_numbers(void **state)
{
    check_patterns(*state, false);
}

static void near_misses_do_not_fire(void **state)
{
    check_patterns(*state, true);
}

static void only_a_mask_that_hides_later_keys_is_a_triangle(void **state)
{
    for (int lead = 0; lead < 2; lead++) {
        sw_builder *b = start_graph(*state);
        sw_node *x = new_input(b, SHAPE(2, SIZE, SIZE));
        sw_node *scores = F(where, visible(b, lead), sw_build_matmul(b, x, x), K(-INFINITY));
        sw_graph *graph = finish_graph(b, attend(b, scores, COLUMNS, false), &(sw_job){0});
        assert_int_equal(count_operators(graph, "attention"), 1);
        assert_int_equal(graph->outputs.at[0]->attributes.triangular, lead == 0);
    }
}

static void real_exports_have_their_compounds(void **state)
{
    static const struct {
        const char *path, *norm, *activation;
        int layers, norms, rotaries, causal;
    } models[] = {
        {"examples/llama-3-8b.onnx.gz", "rms_norm", "silu", 32, 65, 64, 32},
        {"examples/llama-3-70b.onnx.gz", "rms_norm", "silu", 80, 161, 160, 80},
        {"examples/gpt2-124m.onnx", "layer_norm", "gelu_tanh", 12, 25, 0, 12},
        {"examples/tiny/gpt2-legacy/model.onnx", "layer_norm", "gelu_tanh", 2, 5, 0, 2},
        {"examples/tiny/bert-legacy/model.onnx", "layer_norm", "gelu", 2, 5, 0, 0},
    };
    sw_binding dims[] = {{"batch", 4}, {"sequence", 32}};
    for (int m = 0; m < SW_COUNT(models); m++) {
        const sw_graph *graph = open_model(*state, models[m].path, &(sw_job){{dims, 2, 2}});
        int causal = 0;
        SW_EACH_NODE (node, graph->nodes)
            causal += (int)node->attributes.triangular;
        assert_int_equal(count_operators(graph, "attention"), models[m].layers);
        assert_int_equal(count_operators(graph, models[m].activation), models[m].layers);
        assert_int_equal(count_operators(graph, models[m].norm), models[m].norms);
        assert_int_equal(count_operators(graph, "rotary"), models[m].rotaries);
        assert_int_equal(causal, models[m].causal);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(every_pattern_fires_and_keeps_its_numbers),
        ARENA_TEST(near_misses_do_not_fire),
        ARENA_TEST(only_a_mask_that_hides_later_keys_is_a_triangle),
        ARENA_TEST(real_exports_have_their_compounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
