/* A prefill and a decode step together compute what the export does for the whole sequence. */
#include <math.h>
#include <string.h>

#include "import/onnx/import.h"
#include "layout/notation.h"
#include "layout/resize.h"
#include "passes/prepare.h"
#include "passes/serving.h"
#include "support/graphs.h"
#include "verify/verify.h"

enum { POSITIONS = 7, WHOLE = -1 };

static const char *const decoders[] = {"llama-dynamic", "gpt2-legacy"};

typedef struct {
    sw_graph *graph;
    sw_nodes caches;
    sw_reference run;
} step;

static sw_status open_step(step *out, sw_arena *arena, const char *name, int kind, int64_t batch,
                           int64_t positions, sw_error *err)
{
    sw_binding dims[] = {{"batch", batch}, {"sequence", positions}};
    const sw_job job = {{dims, 2}};
    const sw_onnx_model *model;
    *out = (step){start_graph(arena)->graph};
    SW_TRY(sw_onnx_read(&model, arena, sw_format(arena, "examples/tiny/%s/model.onnx", name), err));
    SW_TRY(sw_onnx_import(out->graph, model, &job, err));
    if (kind != WHOLE)
        SW_TRY(sw_graph_serve(&out->caches, out->graph, (sw_serving_step)kind, err));
    return sw_graph_prepare(out->graph, &job, err);
}

/* The same tokens whatever the length. The mask hides one of them. */
static double *tokens(sw_arena *arena, const sw_node *input)
{
    double *values = SW_NEW(arena, double, sw_shape_elements(&input->shape));
    for (int64_t i = 0; i < sw_shape_elements(&input->shape); i++) {
        int64_t sample = i / input->shape.dim[1], position = i % input->shape.dim[1];
        values[i] = strstr(input->name, "mask") ? position != sample + 1
                                                : (double)((7 * position + 13 * sample) % 50);
    }
    return values;
}

static step evaluate(sw_arena *arena, const char *name, int kind, int64_t batch, int64_t positions,
                     const step *prefill)
{
    sw_error err;
    step s;
    CHECK_OK(open_step(&s, arena, name, kind, batch, positions, &err));
    s.run = sw_reference_make(arena, s.graph);
    assert_true(s.run.value);
    for (int i = 0; prefill && i < s.caches.count; i++) {
        assert_true(sw_shape_equal(&s.caches.at[i]->shape, &prefill->caches.at[i]->shape));
        s.run.value[s.caches.at[i]->id] = prefill->run.value[prefill->caches.at[i]->id];
    }
    SW_EACH_NODE (node, s.graph->nodes)
        if (node->kind == SW_INPUT && !s.run.value[node->id])
            s.run.value[node->id] = tokens(arena, node);
        else if (node->kind == SW_PARAMETER || node->kind == SW_CONSTANT)
            CHECK_OK(sw_node_values(&s.run.value[node->id], arena, node, &err));
    CHECK_OK(sw_reference_forward(&s.run, arena, s.graph, &err));
    return s;
}

/* `part` is `whole` at one position, along the one dimension where their shapes differ. */
static void check_position(const step *s, const sw_node *part, const step *of, const sw_node *whole,
                           int64_t position)
{
    int axis = 0;
    while (part->shape.dim[axis] == whole->shape.dim[axis])
        axis++;
    int64_t inner = sw_shape_span(&whole->shape, axis + 1, whole->shape.rank);
    assert_int_equal(POSITIONS * sw_shape_elements(&part->shape), sw_shape_elements(&whole->shape));
    for (int64_t i = 0; i < sw_shape_elements(&part->shape); i++) {
        double want =
            of->run.value[whole->id][(i / inner * POSITIONS + position) * inner + i % inner];
        assert_true(fabs(s->run.value[part->id][i] - want) <= 1e-9);
    }
}

static void decode_after_prefill_gives_the_last_logits(void **state)
{
    for (int i = 0; i < 2 * SW_COUNT(decoders); i++) {
        const char *name = decoders[i / 2];
        int64_t batch = i % 2 ? 3 : 1;
        step whole = evaluate(*state, name, WHOLE, batch, POSITIONS, NULL);
        step prefill = evaluate(*state, name, SW_PREFILL, batch, POSITIONS - 1, NULL);
        step decode = evaluate(*state, name, SW_DECODE, batch, POSITIONS, &prefill);
        step longer = evaluate(*state, name, SW_PREFILL, batch, POSITIONS, NULL);
        const sw_node *logits = whole.graph->outputs.at[0];
        check_position(&prefill, prefill.graph->outputs.at[0], &whole, logits, POSITIONS - 2);
        check_position(&decode, decode.graph->outputs.at[0], &whole, logits, POSITIONS - 1);
        assert_int_equal(decode.caches.count, 2 * count_operators(whole.graph, "attention"));
        for (int c = 0; c < decode.caches.count; c++)
            check_position(&decode, decode.graph->outputs.at[1 + c], &longer, longer.caches.at[c],
                           POSITIONS - 1);
    }
}

static void both_steps_can_be_split(void **state)
{
    const sw_cluster *cluster = preset(*state, "cpu:4");
    for (int i = 0; i < 2 * SW_COUNT(decoders); i++) {
        sw_error err;
        sw_verdict verdict;
        step s;
        CHECK_OK(open_step(&s, *state, decoders[i / 2], i % 2, 2, POSITIONS, &err));
        sw_oracle oracle = oracle_for(s.graph);
        for (uint64_t seed = 0; seed < 3; seed++) {
            sw_sharding sharding = random_sharding(s.graph, cluster, seed);
            sw_program program = sw_program_make(*state, &sharding, &cluster->network);
            CHECK_OK(sw_program_verify(&verdict, *state, &program, &oracle, &err));
            assert_int_equal(verdict.outputs, 1 + s.caches.count);
        }
    }
}

static void what_mixes_positions_is_refused(void **state)
{
    sw_error err;
    step s;
    CHECK_FAILS(open_step(&s, *state, "bert-legacy", SW_DECODE, 2, 8, &err), SW_EINPUT,
                "is not causal attention");
    sw_builder *b = start_graph(*state);
    sw_node *x = sw_build_matmul(b, new_input(b, SHAPE(2, 5, 3)), new_weight(b, SHAPE(3, 3)));
    x = sw_build_attention(b, x, sw_build_transpose(b, x, (int[]){0, 2, 1}), x,
                           sw_build_scalar(b, SW_F32, 0), 1, true);
    b->name = "running total";
    x = sw_build_cumulative_sum(b, x, 1, false, false);
    CHECK_FAILS(sw_graph_serve(&s.caches, finish_graph(b, x, NULL), SW_DECODE, &err), SW_EINPUT,
                "'running total'");
}

/* From a batch of 4 and a sequence of 16, on dp=2,tp=4. */
static void layouts_follow_their_sizes(void **state)
{
    static const struct {
        int64_t batch, sequence;
        int first_axis;
        sw_shape from, to;
        const char *layout, *resized;
    } cases[] = {
        {6, 16, 2, {2, {4, 16}}, {2, {6, 16}}, "dp,tp", "dp,tp"},
        {3, 10, 2, {2, {4, 16}}, {2, {3, 10}}, "dp,tp", "dp,tp"},
        {1, 16, 2, {2, {4, 16}}, {2, {1, 16}}, "dp,tp", "_,tp"},
        {4, 32, 2, {1, {64}}, {1, {128}}, "dp:4*tp:16", "dp:4*tp:32"},
        {3, 32, 2, {1, {64}}, {1, {96}}, "dp:4*tp:16", "dp:3*tp:32"},
        {8, 16, 2, {2, {64, 24}}, {2, {128, 24}}, "dp,3*tp:8", "dp,3*tp:8"},
        {4, 16, 4, {2, {4, 64}}, {2, {4, 64}}, "_,dp+tp", "_,dp+tp"},
        {8, 16, 4, {1, {4}}, {1, {8}}, "dp;sum=tp", "dp;sum=tp"},
        {4, 16, 1, {2, {4, 16}}, {2, {4, 16}}, "dp,tp", "_,tp"},
    };
    for (int i = 0; i < SW_COUNT(cases); i++) {
        sw_error err;
        const sw_mesh mesh = {2, {"dp", "tp"}, {2, 4}},
                      grown = {2, {"dp", "tp"}, {cases[i].first_axis, 4}};
        const sw_resizing resizing = {
            2, {4, 16}, {cases[i].batch, cases[i].sequence}, &mesh, cases[i].first_axis};
        sw_layout layout, want;
        CHECK_OK(sw_layout_parse(&layout, *state, cases[i].layout, &cases[i].from, &mesh, &err));
        CHECK_OK(sw_layout_parse(&want, *state, cases[i].resized, &cases[i].to, &grown, &err));
        layout = sw_layout_resize(&layout, &cases[i].from, &cases[i].to, &resizing);
        assert_string_equal(sw_layout_text(*state, &layout, &cases[i].to, &grown),
                            sw_layout_text(*state, &want, &cases[i].to, &grown));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(decode_after_prefill_gives_the_last_logits),
        ARENA_TEST(both_steps_can_be_split),
        ARENA_TEST(what_mixes_positions_is_refused),
        ARENA_TEST(layouts_follow_their_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
