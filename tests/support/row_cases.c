#include "support/row_cases.h"

#include <math.h>
#include <string.h>

#include "ops/activation.h"
#include "ops/family.h"

typedef struct {
    sw_arena *arena;
    sw_builder *b;
    sw_random random;
    row_cases cases;
    bool has_kinks;
    int per_graph;
} maker;

static void add(maker *m, sw_node *result)
{
    SW_PUSH(m->arena, m->cases, (row_case){m->b, result, m->has_kinks});
    if (m->cases.count % m->per_graph == 0)
        m->b = start_graph(m->arena);
    m->has_kinks = false;
}

static sw_node *drawn(maker *m, sw_node_kind kind, sw_dtype dtype, const sw_shape *shape,
                      double low, double high)
{
    double *values = SW_NEW(m->arena, double, sw_shape_elements(shape));
    for (int64_t i = 0; i < sw_shape_elements(shape); i++) {
        values[i] = low + (high - low) * sw_random_unit(&m->random);
        values[i] = m->has_kinks || dtype != SW_F32 ? floor(values[i]) : values[i];
    }
    sw_node *leaf = sw_build_leaf(m->b, kind, dtype, shape);
    leaf->data.numbers = values;
    return leaf;
}

/* With kinks, values are small whole numbers: there are ties and zeros. */
#define X(...) drawn(m, SW_PARAMETER, SW_F32, SHAPE(__VA_ARGS__), -2, 2)
#define INDICES(bound, ...) drawn(m, SW_CONSTANT, SW_I64, SHAPE(__VA_ARGS__), -(bound), bound)

static bool is_defined_at(const sw_op *op, double x)
{
    return isfinite(op->value((double[]){x, x, x, x, x}));
}

/* Values may be drawn again, so a narrow domain is kept to by construction. */
static sw_node *argument(maker *m, const sw_op *op, sw_node_kind kind, sw_dtype dtype,
                         const sw_shape *shape)
{
    sw_node *x = drawn(m, kind, dtype, shape, is_defined_at(op, -0.5) ? -2 : 0.2,
                       dtype == SW_F32 || op->differentiable ? 2 : 24);
    if (!is_defined_at(op, 0.5))
        return SW_MAP(m->b, "add", SW_MAP(m->b, "exp", x), sw_build_scalar(m->b, dtype, 1));
    bool is_bounded =
        !is_defined_at(op, is_defined_at(op, -0.5) ? -2 : 2) || !strcmp(op->name, "tan");
    return is_bounded ? SW_MAP(m->b, "tanh", x) : x;
}

/* Later operands broadcast. One without a gradient, such as a condition, has zeros. */
static sw_node *apply(maker *m, const sw_op *op)
{
    const sw_shape *shapes[] = {SHAPE(5, 6), SHAPE(6), SHAPE(5, 1)};
    sw_node *inputs[SW_MAX_MAP_INPUTS];
    for (int i = 0; i < op->arity; i++) {
        bool is_fixed = op->differentiable && !(op->differentiable & SW_OPERAND(i));
        bool is_whole = (is_fixed && is_defined_at(op, 0.5)) ||
                        sw_starts_with(op->formula, "bits_") || !strcmp(op->name, "gcd");
        inputs[i] = argument(m, op, is_fixed ? SW_CONSTANT : SW_PARAMETER,
                             is_whole ? SW_I32 : SW_F32, shapes[i % 3]);
    }
    return sw_build_map(m->b, op->name, inputs, op->arity);
}

static void maps(maker *m)
{
    for (const sw_op *op = sw_map_rows; op->name; op++)
        add(m, apply(m, op));
    add(m, SW_MAP(m->b, "add", SW_MAP(m->b, "neg", X(5, 3)), SW_MAP(m->b, "exp", X(5, 3))));
    sw_node *twice = X(5, 3);
    add(m, SW_MAP(m->b, "mul", twice, twice));
    m->has_kinks = true;
    add(m, SW_MAP(m->b, "max", X(5, 6), X(6)));
}

static void views(maker *m)
{
    add(m, sw_build_transpose(m->b, X(2, 5, 3), (int[]){2, 0, 1}));
    add(m, sw_build_reshape(m->b, X(6, 10), SHAPE(2, 15, 2)));
    add(m, sw_build_expand(m->b, X(5, 1), SHAPE(3, 5, 4)));
    /* No common refinement, for all of the shape and for a part. */
    add(m, sw_build_reshape(m->b, X(2, 3), SHAPE(3, 2)));
    add(m, sw_build_reshape(m->b, X(5, 2, 3, 4), SHAPE(5, 3, 2, 2, 2)));
    add(m, sw_build_reshape(m->b, X(2, 3, 5, 4), SHAPE(3, 2, 4, 5)));
    /* Absorbed into a reader, and written by a producer. */
    add(m, sw_build_matmul(m->b, sw_build_reshape(m->b, X(3, 5, 4), SHAPE(15, 4)),
                           sw_build_transpose(m->b, X(7, 4), (int[]){1, 0})));
    add(m, sw_build_softmax(m->b, sw_build_expand(m->b, X(5, 1, 3), SHAPE(5, 4, 3)), 6));
    add(m, sw_build_transpose(m->b, sw_build_matmul(m->b, X(5, 3), X(3, 4)), (int[]){1, 0}));
}

static void pieces(maker *m)
{
    add(m, sw_build_slice(m->b, X(5, 18), 1, 6, 6, 1));
    add(m, sw_build_slice(m->b, X(7, 5), 0, 6, 3, -2));
    add(m, sw_build_pad(m->b, X(5, 6), 1, 3, 6, 1.5));
    add(m, sw_build_concat(m->b, (sw_node *[]){X(5, 3), X(5, 6), X(5, 3)}, 3, 1));
}

static void products(maker *m)
{
    add(m, sw_build_matmul(m->b, X(5, 7), X(7, 3)));
    add(m, sw_build_matmul(m->b, X(2, 1, 3, 5), X(3, 5, 2)));
    add(m, sw_build_einsum(m->b, "ij,kl->ki", (sw_node *[]){X(3, 5), X(2, 4)}, 2));
}

static void reductions(maker *m)
{
    for (int kinked = 0; kinked < 2; kinked++)
        for (sw_combiner c = SW_SUM; c <= SW_MAXIMUM; c++) {
            m->has_kinks = kinked && c > SW_PRODUCT;
            sw_node *x = X(3, 5, 2);
            if (kinked && c == SW_PRODUCT) /* one zero in a product, and two in another */
                for (int i = 0; i < 3; i++)
                    ((double *)x->data.numbers)[(int[]){0, 2, 13}[i]] = 0;
            add(m, sw_build_reduce(m->b, c, x, 5, kinked));
        }
    add(m, sw_build_mean(m->b, X(3, 7), 2, true));
    add(m, sw_build_mean_square(m->b, X(3, 7)));
}

static void indexing(maker *m)
{
    add(m, sw_build_gather(m->b, X(2, 7, 3), INDICES(7, 5), 1));
    add(m, sw_build_gather_elements(m->b, X(3, 7), INDICES(7, 3, 5), 1));
    add(m, sw_build_gather_nd(m->b, X(2, 3, 5), INDICES(3, 2, 4, 2), 1));
    for (sw_combiner c = SW_NO_COMBINER; c <= SW_MAXIMUM; c++) {
        add(m, sw_build_scatter_elements(m->b, c, X(5, 3), INDICES(5, 7, 3), X(7, 3), 0));
        m->has_kinks = c > SW_PRODUCT;
        add(m, sw_build_scatter_nd(m->b, c, X(3, 2, 2), INDICES(2, 7, 2), X(7, 2)));
    }
}

/* Half of the ids are negative, so some segments are empty. */
static void segments(maker *m)
{
    for (sw_combiner c = SW_SUM; c <= SW_MAXIMUM; c++) {
        m->has_kinks = c == SW_MAXIMUM;
        sw_node *data = X(4, 3, 2), *ids = c % 2 ? INDICES(3, 4, 3) : INDICES(3, 4, 3, 2);
        for (int i = 0; i < 24 && c == SW_PRODUCT; i += 4)
            ((double *)data->data.numbers)[i] = 0;
        sw_node *result = sw_build_segments(m->b, c, data, ids, 5);
        add(m, c > SW_PRODUCT ? SW_MAP(m->b, "tanh", result) : result);
    }
    add(m, sw_build_segments(m->b, SW_SUM, X(7, 3), INDICES(1, 7), 1));
}

static void windows(maker *m)
{
    sw_window w = {{2, 3}, {2, 1}, {1, 2}, {1, 2}, {0, 1}, .groups = 2};
    add(m, sw_build_conv(m->b, X(3, 6, 4, 4), X(4, 3, 2, 2), &w));
    add(m, sw_build_conv_transposed(m->b, X(3, 4, 2, 4), X(4, 3, 2, 2), &w));
    add(m, sw_build_max_pool(m->b, X(3, 5, 4, 5), &w));
    add(m, sw_build_average_pool(m->b, X(3, 5, 4, 5), &w));
}

static void normalisations(maker *m)
{
    add(m, sw_build_softmax(m->b, X(3, 7), 2));
    add(m, sw_build_log_softmax(m->b, X(5, 3, 2), 5));
    add(m, sw_build_layer_norm(m->b, X(3, 2, 5), X(2, 5), X(5), 6, 1e-3));
    add(m, sw_build_rms_norm(m->b, X(3, 7), X(7), 2, 1e-3));
    add(m,
        sw_build_cross_entropy(m->b, X(2, 3, 7), drawn(m, SW_CONSTANT, SW_I64, SHAPE(2, 3), 0, 7)));
}

static void others(maker *m)
{
    for (int causal = 0; causal < 2; causal++) /* three heads share each key and value */
        add(m, sw_build_attention(m->b, X(2, 3, 5, 2), X(2, 1, 2, 5), X(2, 1, 5, 3), X(5, 5), 0.7,
                                  causal));
    for (int chunked = 0; chunked < 2; chunked++)
        add(m, sw_build_attention_with(
                   m->b, X(2, 3, 6, 2), X(2, 1, 2, 6), X(2, 1, 6, 3), X(2, 1, 1, 6),
                   &(sw_attention_settings){0.7, true, chunked ? 0 : 3, chunked ? 4 : 0,
                                            chunked ? 0 : 0.8, X(3, 1, 1)}));
    add(m, sw_build_experts(m->b, X(5, 3), INDICES(5, 5, 2), X(5, 2), X(5, 6, 3), X(5, 3, 3)));
    add(m, sw_build_rotary(m->b, X(2, 5, 6), X(5, 6), X(5, 6)));
    add(m, sw_build_cumulative_sum(m->b, X(5, 4, 3), 1, true, true));
    add(m, sw_build_arg_sort(m->b, X(5, 4, 3), 1, 2, true));
    add(m, sw_build_cumulative_max(m->b, X(5, 4, 3), 1));
    for (int right = 0; right < 2; right++)
        add(m, sw_build_search_sorted(m->b, sw_build_cumulative_max(m->b, INDICES(4, 3, 5), 1),
                                      INDICES(4, 3, 7), right));
    add(m, sw_build_iota(m->b, SW_F32, 7, 3, 0.5));
    add(m, sw_build_uniform(m->b, SHAPE(5, 3), 11));
}

/* gpt-oss's: a * sigmoid(1.7 * a) * (b + 1), with both projections clamped. */
static sw_activation clamped_swiglu(void)
{
    sw_activation f = {0};
#define STEP(name, ...) sw_activation_step(&f, sw_map_row(name), (int[]){__VA_ARGS__})
    const int most = sw_activation_constant(&f, 2.5), a = STEP("min", 0, most);
    const int b = STEP("clip", 1, sw_activation_constant(&f, -2.5), most);
    const int scaled = STEP("mul", a, sw_activation_constant(&f, 1.7));
    const int open = STEP("sigmoid", scaled), gate = STEP("mul", a, open);
    const int shifted = STEP("add", b, sw_activation_constant(&f, 1));
    STEP("mul", shifted, gate);
    return f;
}

static void experts(maker *m)
{
    sw_activation gelu = {0};
    sw_activation_step(&gelu, sw_map_row("gelu"), (int[]){0});
    for (int form = 0; form < 4; form++) {
        const int matrices = form == 2 ? 2 : 1, projections = form == 3 ? 1 : 2;
        sw_experts weights = {.down = X(5, 3, 3),
                              .projections = projections,
                              .activation = form == 0   ? sw_swiglu()
                                            : form == 3 ? gelu
                                                        : clamped_swiglu()};
        for (int i = 0; i < matrices; i++) {
            weights.up[i] = X(5, 3 * projections / matrices, 3);
            weights.bias[i] = form ? X(5, 3 * projections / matrices) : NULL;
        }
        add(m, sw_build_routed_mlp(m->b, X(5, 3), INDICES(5, 5, 2), X(5, 2), &weights));
    }
}

/* Heads share their queries and keys. A decay is a head's own, or differs by depth too. */
static void scans(maker *m)
{
    for (int form = 0; form < 4; form++) {
        const bool is_delta = form >= 2;
        sw_scan_inputs inputs = {X(2, 1, 4, 2)};
        inputs.key = drawn(m, SW_PARAMETER, SW_F32, SHAPE(2, 1, 4, 2), -1, 1);
        inputs.value = X(2, 3, 4, form == 1 ? 1 : 3);
        inputs.step = drawn(m, SW_PARAMETER, SW_F32, SHAPE(2, 3, 4, 1), 0, 1);
        inputs.decay =
            drawn(m, SW_PARAMETER, SW_F32, SHAPE(3, is_delta ? 4 : 1, 1 + form % 2), -1, 0);
        add(m, (is_delta ? sw_build_delta_rule : sw_build_state_space)(m->b, &inputs, 3));
    }
    add(m, sw_build_short_conv(m->b, X(2, 4, 5), X(5, 3), X(5), 1));
    add(m, sw_build_short_conv(m->b, X(3, 4, 2), X(2, 3), sw_build_scalar(m->b, SW_F32, 0), 2));
}

static row_cases make_cases(sw_arena *arena, int per_graph)
{
    void (*const families[])(maker *) = {maps,           views,    pieces,   products,
                                         reductions,     indexing, segments, windows,
                                         normalisations, others,   experts,  scans};
    maker m = {arena, start_graph(arena), {1}, .per_graph = per_graph};
    for (int i = 0; i < SW_COUNT(families); i++)
        families[i](&m);
    return m.cases;
}

row_cases make_row_cases(sw_arena *arena)
{
    return make_cases(arena, 1);
}

static sw_node *weighted_sum(sw_builder *b, sw_node *result)
{
    sw_node *weighted = SW_MAP(b, "mul", result, new_input(b, &result->shape));
    return sw_build_reduce(b, SW_SUM, weighted, ~0U, false);
}

row_graphs make_row_graphs(sw_arena *arena, int per_graph)
{
    row_cases cases = make_cases(arena, per_graph);
    row_graphs graphs = {0};
    for (int first = 0; first < cases.count; first += per_graph) {
        sw_builder *b = cases.at[first].builder;
        sw_node *loss = new_weight(b, &(sw_shape){0});
        for (int i = first; i < SW_MIN(first + per_graph, cases.count); i++) {
            sw_node *result = cases.at[i].result;
            SW_PUSH(arena, b->graph->outputs, result);
            if (result->op->differentiable)
                loss = SW_MAP(b, "add", loss, weighted_sum(b, result));
        }
        loss = SW_MAP(b, "neg", loss);
        loss->tensor = "loss";
        SW_PUSH(arena, graphs, finish_graph(b, loss, &(sw_job){.train = true, .loss = "loss"}));
    }
    return graphs;
}

sw_graph *finish_row_case(const row_case *c)
{
    sw_builder *b = c->builder;
    sw_error err = *b->err;
    CHECK_OK(b->status);
    if (!c->result->op->differentiable)
        return finish_graph(b, c->result, &(sw_job){0});
    SW_PUSH(b->graph->arena, b->graph->outputs, c->result);
    return finish_graph(b, weighted_sum(b, c->result), &(sw_job){.train = true});
}
