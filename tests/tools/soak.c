/* soak COUNT FIRST_SEED
 *
 * Draws a graph over all families of operators for each seed, and a plan for it on 1 to 16 devices,
 * and compares the plan's outputs, gradients and updates with the unsplit graph's. A seed that
 * fails is printed, and `soak 1 SEED` repeats it and lists its graph.
 */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "ops/family.h"
#include "passes/prepare.h"
#include "support/graphs.h"
#include "verify/verify.h"

enum { MOST_DEVICES = 16, MOST_STEPS = 10, MOST_AXES = 4, MOST_ELEMENTS = 1500 };

typedef struct {
    sw_builder *b;
    sw_random random;
    sw_nodes made; /* float tensors with at least one axis */
} maker;

static int64_t below(maker *m, int64_t end)
{
    return sw_random_below(&m->random, end);
}

/* Sizes that divide well, badly, and not at all. */
static int64_t any_size(maker *m)
{
    static const int64_t sizes[] = {1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 12};
    return sizes[below(m, SW_COUNT(sizes))];
}

static int any_axis(maker *m, const sw_node *x)
{
    return (int)below(m, x->shape.rank);
}

static unsigned any_axes(maker *m, const sw_node *x)
{
    return 1 + (unsigned)below(m, (1 << x->shape.rank) - 1);
}

static int64_t last_size(const sw_node *x)
{
    return x->shape.dim[x->shape.rank - 1];
}

static sw_node *weight(maker *m, const sw_shape *shape)
{
    return new_weight(m->b, shape);
}

/* A shape that broadcasts to that of `x`. */
static sw_shape narrower(maker *m, const sw_node *x)
{
    sw_shape shape = {0};
    for (int d = any_axis(m, x); d < x->shape.rank; d++)
        sw_shape_append(&shape, below(m, 4) ? x->shape.dim[d] : 1);
    return shape;
}

/* An earlier tensor of the same shape, so that the graph has forks and joins; or a weight. */
static sw_node *partner(maker *m, const sw_node *x)
{
    SW_EACH_NODE (other, m->made)
        if (sw_shape_equal(&other->shape, &x->shape) && below(m, 2))
            return other;
    sw_shape shape = narrower(m, x);
    return weight(m, &shape);
}

static sw_node *indices(maker *m, const sw_shape *shape, int64_t least, int64_t end)
{
    double *values = SW_NEW(m->b->graph->arena, double, sw_shape_elements(shape));
    for (int64_t i = 0; i < sw_shape_elements(shape); i++)
        values[i] = (double)(least + below(m, end - least));
    return sw_build_constant(m->b, SW_I64, shape, values);
}

/* A new weight parts equal values, between which rounding would otherwise choose. */
static sw_node *untied(maker *m, sw_node *x)
{
    return SW_MAP(m->b, "add", x, weight(m, &x->shape));
}

/* The same elements on `rank` axes, with the prime factors of their count dealt out anew. */
static sw_node *regrouped(maker *m, sw_node *x, int rank)
{
    sw_shape shape = {rank, {1, 1, 1, 1}};
    int64_t rest = sw_shape_elements(&x->shape);
    for (int64_t prime = 2; rest > 1; prime++)
        for (; rest % prime == 0; rest /= prime)
            shape.dim[below(m, rank)] *= prime;
    return sw_build_reshape(m->b, x, &shape);
}

static sw_node *of_rank(maker *m, sw_node *x, int rank)
{
    return x->shape.rank == rank ? x : regrouped(m, x, rank);
}

static sw_node *map(maker *m, sw_node *x)
{
    static const char *const unary[] = {"neg", "identity", "sin", "gelu", "silu", "sigmoid", "erf"};
    static const char *const binary[] = {"add", "add", "sub", "mul"};
    switch (below(m, 6)) {
    case 0:
        return SW_MAP(m->b, unary[below(m, SW_COUNT(unary))], x);
    case 1:
        return SW_MAP(m->b, "relu", untied(m, x));
    case 2: {
        sw_node *is_kept = SW_MAP(m->b, "less", sw_build_uniform(m->b, &x->shape, below(m, 99)),
                                  sw_build_scalar(m->b, SW_F32, 0.7));
        return SW_MAP(m->b, "where", is_kept, x, partner(m, x));
    }
    default: {
        const char *function = binary[below(m, SW_COUNT(binary))];
        return SW_MAP(m->b, function, x, partner(m, x));
    }
    }
}

static sw_node *view(maker *m, sw_node *x)
{
    int order[MOST_AXES] = {0};
    sw_shape wider = {1, {any_size(m)}};
    for (int d = 0; d < x->shape.rank; d++) {
        int other = (int)below(m, d + 1);
        order[d] = order[other];
        order[other] = d;
        sw_shape_append(&wider, x->shape.dim[d]);
    }
    return below(m, 2)   ? sw_build_transpose(m->b, x, order)
           : below(m, 4) ? regrouped(m, x, 1 + (int)below(m, MOST_AXES))
                         : sw_build_expand(m->b, x, &wider);
}

static sw_node *piece(maker *m, sw_node *x)
{
    const int axis = any_axis(m, x);
    const int64_t size = x->shape.dim[axis], start = below(m, size), step = 1 + below(m, 2);
    sw_shape other = x->shape;
    other.dim[axis] = any_size(m);
    switch (below(m, 4)) {
    case 0:
        return sw_build_slice(m->b, x, axis, start, 1 + below(m, (size - 1 - start) / step + 1),
                              step);
    case 1:
        return sw_build_slice(m->b, x, axis, start, start / step + 1, -step);
    case 2:
        return sw_build_pad(m->b, x, axis, start, other.dim[axis], (double)step - 1);
    default:
        return sw_build_concat(m->b, (sw_node *[]){x, weight(m, &other), x}, 1 + (int)step, axis);
    }
}

static sw_node *product(maker *m, sw_node *x)
{
    if (below(m, 4))
        return sw_build_matmul(m->b, x, weight(m, SHAPE(last_size(x), any_size(m))));
    x = of_rank(m, x, 3);
    return sw_build_einsum(m->b, below(m, 2) ? "abc,adc->abd" : "abc,dbc->da", (sw_node *[]){x, x},
                           2);
}

static sw_combiner any_combiner(maker *m)
{
    return (sw_combiner)(SW_SUM + below(m, SW_MAXIMUM - SW_SUM + 1));
}

/* Products stay near 1, and extremes have one winner. */
static sw_node *fit_for(maker *m, sw_combiner combiner, sw_node *x)
{
    if (combiner != SW_PRODUCT)
        return combiner > SW_PRODUCT ? untied(m, x) : x;
    sw_node *small =
        SW_MAP(m->b, "mul", SW_MAP(m->b, "sin", x), sw_build_scalar(m->b, SW_F32, 0.01));
    return SW_MAP(m->b, "exp", small);
}

static sw_node *reduce(maker *m, sw_node *x)
{
    const sw_combiner combiner = any_combiner(m);
    const unsigned axes = any_axes(m, x);
    if (combiner == SW_SUM && below(m, 2))
        return sw_build_mean(m->b, x, axes, true);
    sw_node *y = sw_build_reduce(m->b, combiner, fit_for(m, combiner, x), axes, true);
    return below(m, 2) ? y : SW_MAP(m->b, "sub", x, y);
}

static sw_node *gather(maker *m, sw_node *x)
{
    const int axis = any_axis(m, x);
    const int64_t size = x->shape.dim[axis], count = any_size(m);
    sw_shape shape = x->shape;
    shape.dim[axis] = count;
    switch (below(m, 3)) {
    case 0:
        return sw_build_gather(m->b, x, indices(m, SHAPE(count), -size, size), axis);
    case 1:
        return sw_build_gather_elements(m->b, x, indices(m, &shape, -size, size), axis);
    default:
        return sw_build_gather_nd(m->b, x, indices(m, SHAPE(count, 1), 0, x->shape.dim[0]), 0);
    }
}

static sw_node *scatter(maker *m, sw_node *x)
{
    const sw_combiner combiner = below(m, 5) ? any_combiner(m) : SW_NO_COMBINER;
    const int axis = below(m, 2) ? any_axis(m, x) : 0;
    const int64_t count = any_size(m);
    sw_shape shape = x->shape;
    shape.dim[axis] = count;
    sw_node *base = weight(m, &shape), *updates = fit_for(m, combiner, x);
    if (!axis && below(m, 2))
        return sw_build_scatter_nd(m->b, combiner, base,
                                   indices(m, SHAPE(x->shape.dim[0], 1), -count, count), updates);
    return sw_build_scatter_elements(m->b, combiner, base, indices(m, &x->shape, -count, count),
                                     updates, axis);
}

/* An empty segment may hold an infinity, which tanh tames. */
static sw_node *segments(maker *m, sw_node *x)
{
    const sw_combiner combiner = any_combiner(m);
    const int64_t count = any_size(m);
    sw_shape leading = x->shape;
    leading.rank = 1 + any_axis(m, x);
    sw_node *ids = indices(m, &leading, -1, count);
    return SW_MAP(m->b, "tanh",
                  sw_build_segments(m->b, combiner, fit_for(m, combiner, x), ids, count));
}

static sw_node *window(maker *m, sw_node *x)
{
    x = of_rank(m, x, 3 + (int)below(m, 2));
    const int64_t channels = x->shape.dim[1], kind = below(m, 4), each = 1 + below(m, 3);
    sw_window w = {.groups = channels % 2 || below(m, 2) ? 1 : 2, .counts_padding = below(m, 2)};
    sw_shape filter = kind ? (sw_shape){2, {each * w.groups, channels / w.groups}}
                           : (sw_shape){2, {channels, each}};
    for (int d = 0; d < x->shape.rank - 2; d++) {
        const int64_t size = x->shape.dim[2 + d];
        w.kernel[d] = 1 + below(m, SW_MIN(size, 4));
        w.stride[d] = 1 + below(m, 3);
        w.dilation[d] = 2 * w.kernel[d] <= size ? 1 + below(m, 2) : 1;
        w.before[d] = below(m, w.kernel[d]);
        w.after[d] = below(m, w.kernel[d]);
        sw_shape_append(&filter, w.kernel[d]);
    }
    return kind == 0   ? sw_build_conv_transposed(m->b, x, weight(m, &filter), &w)
           : kind == 1 ? sw_build_conv(m->b, x, weight(m, &filter), &w)
           : kind == 2 ? sw_build_max_pool(m->b, untied(m, x), &w)
                       : sw_build_average_pool(m->b, x, &w);
}

static sw_node *normalise(maker *m, sw_node *x)
{
    const unsigned axes = any_axes(m, x);
    const sw_shape shape = narrower(m, x);
    switch (below(m, 4)) {
    case 0:
        return sw_build_softmax(m->b, x, axes);
    case 1:
        return sw_build_log_softmax(m->b, x, axes);
    case 2:
        return sw_build_rms_norm(m->b, x, weight(m, &shape), axes, 0.1);
    default: {
        sw_node *gain = weight(m, &shape);
        return sw_build_layer_norm(m->b, x, gain, weight(m, &shape), axes, 0.1);
    }
    }
}

/* The heads may share their keys and values. */
static sw_node *attention(maker *m, sw_node *x)
{
    x = of_rank(m, x, 4);
    const int64_t *size = x->shape.dim, heads = below(m, 2) ? size[1] : 1;
    sw_node *value =
        heads == size[1] && below(m, 2) ? x : weight(m, SHAPE(size[0], heads, size[2], size[3]));
    sw_node *mask =
        below(m, 2) ? weight(m, SHAPE(size[2], size[2])) : sw_build_scalar(m->b, SW_F32, 0);
    if (size[3] % 2 == 0 && below(m, 2)) {
        sw_node *cosine = weight(m, SHAPE(size[2], size[3]));
        x = sw_build_rotary(m->b, x, cosine, SW_MAP(m->b, "sin", cosine));
    }
    sw_node *key = sw_build_transpose(m->b, value, (int[]){0, 1, 3, 2});
    return sw_build_attention(m->b, x, key, value, mask, 0.3, below(m, 2));
}

static sw_node *experts(maker *m, sw_node *x)
{
    x = of_rank(m, x, 2);
    const int64_t count = 1 + any_size(m), hidden = 1 + below(m, 4), width = last_size(x);
    const sw_shape picks = {2, {x->shape.dim[0], 1 + below(m, 2)}};
    sw_node *chosen = indices(m, &picks, 0, count), *gates = weight(m, &picks);
    sw_node *up = weight(m, SHAPE(count, 2 * hidden, width));
    return sw_build_experts(m->b, x, chosen, gates, up, weight(m, SHAPE(count, width, hidden)));
}

static sw_node *order(maker *m, sw_node *x)
{
    const int axis = any_axis(m, x);
    const bool flag = below(m, 2);
    if (below(m, 2))
        return sw_build_cumulative_sum(m->b, x, axis, flag, below(m, 2));
    int64_t count = 1 + below(m, x->shape.dim[axis]);
    return sw_build_gather_elements(m->b, x,
                                    sw_build_arg_sort(m->b, untied(m, x), axis, count, flag), axis);
}

/* Most steps go on from the newest tensor. A result that is too large is left unused. */
static sw_status add_step(maker *m)
{
    static sw_node *(*const families[])(maker *, sw_node *) = {
        map,    map,     map,      view,   view,      piece,     product, product, reduce,
        gather, scatter, segments, window, normalise, attention, experts, order};
    sw_node *x = m->made.at[below(m, 4) ? m->made.count - 1 : below(m, m->made.count)];
    sw_node *y = families[below(m, SW_COUNT(families))](m, x);
    if (y && !below(m, 3))
        y = SW_MAP(m->b, "atan", y);
    if (y && y->shape.rank && y->shape.rank <= MOST_AXES &&
        sw_shape_elements(&y->shape) <= MOST_ELEMENTS)
        SW_PUSH(m->b->graph->arena, m->made, y);
    return m->b->status;
}

static sw_status draw_graph(maker *m)
{
    sw_graph *graph = m->b->graph;
    sw_shape shape = {1 + (int)below(m, MOST_AXES - 1)};
    for (int d = 0; d < shape.rank; d++)
        shape.dim[d] = any_size(m);
    SW_PUSH(graph->arena, m->made, new_input(m->b, &shape));
    for (int64_t steps = 1 + below(m, MOST_STEPS); steps > 0; steps--)
        SW_TRY(add_step(m));
    sw_node *last = m->made.at[m->made.count - 1], *side = m->made.at[below(m, m->made.count)];
    SW_PUSH(graph->arena, graph->outputs,
            SW_MAP(m->b, "mul", last, weight(m, SHAPE(last_size(last)))));
    if (side->op && sw_shape_elements(&side->shape) > 1 && below(m, 2))
        SW_PUSH(graph->arena, graph->outputs, side);
    SW_TRY(m->b->status);
    sw_graph_compact(graph);
    sw_job job = {.train = below(m, 4)};
    job.loss = job.train && last_size(last) > 1 && !below(m, 4) ? "cross-entropy" : NULL;
    return sw_graph_prepare(graph, &job, m->b->err);
}

static void list_graph(const sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes) {
        printf("%3d %s %s", node->id, node->op ? node->op->name : "leaf",
               sw_shape_text(graph->arena, &node->shape));
        for (int i = 0; i < node->input_count; i++)
            printf(" %d", node->input[i]->id);
        printf("  '%s'\n", node->name);
    }
}

typedef struct {
    int64_t seed, count, wrong, operators, collectives, gradients, staged, looped;
} tally;

static sw_status try_seed(tally *t, sw_arena *arena, sw_error *err)
{
    maker m = {start_graph(arena), {sw_scramble((uint64_t)t->seed)}};
    const sw_graph *graph = m.b->graph;
    sw_oracle oracle;
    sw_sharding sharding;
    sw_verdict verdict;
    m.b->err = err;
    SW_TRY_AT(draw_graph(&m), err, "no graph");
    if (t->count == 1)
        list_graph(graph);
    const char *devices = sw_format(arena, "cpu:%d", 1 + (int)below(&m, MOST_DEVICES));
    sw_request request = request_for(graph, preset(arena, devices));
    request.is_plain = below(&m, 2);
    SW_TRY(sw_oracle_make(&oracle, arena, graph, (uint64_t)t->seed, err));
    SW_TRY_AT(sw_search_random(&sharding, arena, &request, (uint64_t)t->seed, err), err, "no plan");
    sw_program program = sw_program_make(arena, &sharding, &request.cluster->network);
    SW_TRY_AT(sw_program_verify(&verdict, arena, &program, &oracle, err), err, "on the mesh %s",
              sw_sharding_mesh_text(arena, &sharding));
    if (verdict.outputs != graph->outputs.count || (graph->loss && !verdict.gradients))
        return sw_fail(err, SW_EUNMET, "an output or the gradients went unchecked");
    SW_EACH_NODE (node, graph->nodes)
        t->operators += node->op != NULL;
    t->collectives += verdict.collectives;
    t->gradients += verdict.gradients;
    t->staged += sharding.pipeline.stages > 1;
    t->looped += sharding.sgraph->graph->whole != NULL;
    return SW_OK;
}

static sw_status soak(sw_arena *arena, void *context, sw_error *err)
{
    char *const *words = context;
    tally t = {0};
    SW_TRY_AT(sw_parse_integer(&t.count, words[1], 1, INT32_MAX, err), err, "the count");
    SW_TRY_AT(sw_parse_integer(&t.seed, words[2], 0, INT32_MAX, err), err, "the first seed");
    for (int64_t end = t.seed + t.count; t.seed < end; t.seed++) {
        sw_arena *own = sw_arena_child(arena);
        if (try_seed(&t, own, err) != SW_OK) {
            printf("seed %" PRId64 ": %s\n", t.seed, err->message);
            (void)fflush(stdout);
            t.wrong++;
        }
        sw_arena_free(own);
    }
    printf("%" PRId64 " graphs, %" PRId64 " wrong: %" PRId64 " operators, %" PRId64
           " collectives, %" PRId64 " gradients; %" PRId64 " plans with stages, %" PRId64
           " with micro-batches\n",
           t.count, t.wrong, t.operators, t.collectives, t.gradients, t.staged, t.looped);
    return t.wrong ? sw_fail(err, SW_EUNMET, "some plans are wrong") : SW_OK;
}

int main(int count, char **words)
{
    sw_error err = {"usage: soak COUNT FIRST_SEED"};
    sw_arena *arena = sw_arena_root();
    sw_status status = count == 3 ? sw_arena_guard(arena, soak, (void *)words, &err) : SW_EINPUT;
    if (status != SW_OK)
        (void)fprintf(stderr, "%s\n", err.message);
    sw_arena_free(arena);
    return (int)status;
}
