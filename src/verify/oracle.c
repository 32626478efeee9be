#include "verify/oracle.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "graph/tally.h"

/* How values are drawn. Arithmetic can take an index out of range, or a float out of a function's
 * domain, so each try is tamer than the last. */
typedef struct {
    sw_random random;
    const int64_t *bound;
    int halvings;
    int range; /* of float inputs; after the first, weights are positive and masks true */
} dice;

/* Each function of the table is defined on all of one of these. */
static const struct {
    double least, width;
} ranges[] = {{-1, 2}, {0.1, 0.8}, {1.1, 0.8}};

/* For each integer tensor, the size of the smallest table that it helps to index; or 0. */
static int64_t *find_bounds(sw_arena *arena, const sw_graph *graph)
{
    int64_t *bound = SW_NEW(arena, int64_t, graph->nodes.count);
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const sw_node *node = graph->nodes.at[id];
        for (int i = 0; i < node->input_count; i++) {
            const int64_t picked_from = sw_node_index_bound(node, i);
            int64_t *own = &bound[node->input[i]->id],
                    limit = picked_from ? picked_from : bound[id];
            if (limit && !sw_dtype_is_float(node->input[i]->dtype) && (!*own || limit < *own))
                *own = limit;
        }
    }
    return bound;
}

static double draw(dice *d, const sw_node *node)
{
    double unit = sw_random_unit(&d->random);
    if (node->dtype == SW_BOOL || (node->kind != SW_PARAMETER && strstr(node->name, "mask")))
        return unit < 0.8 || d->range;
    if (!sw_dtype_is_float(node->dtype))
        return d->bound[node->id] ? floor(unit * ldexp((double)d->bound[node->id], -d->halvings))
                                  : floor(1 + 4 * unit);
    if (node->kind == SW_INPUT)
        return ranges[d->range].least + ranges[d->range].width * unit;
    if (node->kind == SW_CONSTANT || node->shape.rank < 2) /* a gain or a variance, perhaps */
        return 0.5 + unit;
    double fan_in = (double)sw_shape_elements(&node->shape) / (double)node->shape.dim[0];
    return (d->range ? unit : 2 * unit - 1) * sqrt(3 / fan_in);
}

/* Where the loss ignores padding, makes some labels so: more of the later ones, so that shards and
 * micro-batches count different numbers. */
static void pad_labels(sw_oracle *oracle, const sw_node *loss, dice *d)
{
    const sw_node *weight = loss && loss->input_count ? loss->input[loss->input_count - 1] : NULL;
    if (!weight || !weight->data.is_tally)
        return;
    double *labels = oracle->run.value[loss->input[1]->id];
    const int64_t count = sw_shape_elements(&loss->input[1]->shape);
    for (int64_t i = 1; i < count && !sw_node_has_values(loss->input[1]); i++)
        if (i == count - 1 || sw_random_unit(&d->random) < 0.5 * (double)i / (double)count)
            labels[i] = SW_IGNORED_LABEL;
    *oracle->run.value[weight->id] = sw_label_weight(labels, count);
}

static sw_status fill_leaves(sw_oracle *oracle, sw_arena *arena, const sw_graph *graph, dice *d,
                             sw_error *err)
{
    SW_EACH_NODE (node, graph->nodes) {
        double **values = &oracle->run.value[node->id];
        int64_t count = sw_shape_elements(&node->shape);
        if (node->kind == SW_OPERATOR)
            continue;
        /* Weights that are all one number would hide shards that went to the wrong device. */
        if (sw_node_has_values(node) && !(node->kind == SW_PARAMETER && node->data.uniform)) {
            SW_TRY(sw_node_values(values, arena, node, err));
            continue;
        }
        oracle->invented += node->kind != SW_INPUT;
        *values = SW_NEW(arena, double, count);
        for (int64_t i = 0; i < count; i++)
            (*values)[i] = draw(d, node);
    }
    pad_labels(oracle, graph->loss, d);
    return SW_OK;
}

static const sw_node *find_undefined_output(const sw_oracle *oracle, const sw_graph *graph)
{
    SW_EACH_NODE (node, graph->outputs)
        for (int64_t i = 0, count = sw_shape_elements(&node->shape); i < count; i++)
            if (isnan(oracle->run.value[node->id][i]))
                return node;
    return NULL;
}

static sw_status run_forward(sw_oracle *out, sw_arena *arena, const sw_graph *graph, uint64_t seed,
                             sw_error *err)
{
    enum { HALVINGS_A_TRY = 2, MOST_HALVINGS = 32 };
    for (dice d = {{seed}, find_bounds(arena, graph)};;) {
        sw_arena *attempt = sw_arena_child(arena);
        *out = (sw_oracle){sw_reference_make(attempt, graph)};
        SW_TRY(fill_leaves(out, attempt, graph, &d, err));
        sw_status status = sw_reference_forward(&out->run, attempt, graph, err);
        const sw_node *undefined = status == SW_OK ? find_undefined_output(out, graph) : NULL;
        if (status != SW_OK && !out->run.failed->unknown_type && d.halvings < MOST_HALVINGS)
            d.halvings += HALVINGS_A_TRY;
        else if (undefined && d.range + 1 < SW_COUNT(ranges))
            d.range++;
        else if (undefined)
            return sw_fail(err, SW_EINPUT,
                           "the unsplit model's output '%s' is NaN for random inputs, so it would "
                           "prove nothing",
                           undefined->tensor);
        else
            return status;
        sw_arena_free(attempt);
    }
}

static void note_largest_gradient(sw_oracle *oracle, const sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        for (int64_t i = 0, count = sw_shape_elements(&node->shape);
             i < count && node->needs_gradient; i++)
            if (isfinite(oracle->run.gradient[node->id][i]))
                oracle->largest_gradient =
                    fmax(oracle->largest_gradient, fabs(oracle->run.gradient[node->id][i]));
}

/* `before` is the oracle of the step before; or NULL. */
static void update(sw_oracle *oracle, sw_arena *arena, const sw_graph *graph, const sw_node *node,
                   const sw_oracle *before)
{
    const sw_optimizer_spec *optimizer = sw_graph_optimizer(graph);
    const int64_t *size = node->shape.dim, count = sw_shape_elements(&node->shape);
    const size_t moments = (size_t)(count * optimizer->moments);
    const double *tied = node->tie ? oracle->run.gradient[node->tie->id] : NULL;
    double *gradient =
        sw_copy(arena, oracle->run.gradient[node->id], (size_t)count, sizeof(double));
    for (int64_t i = 0; i < count && tied; i++)
        gradient[i] += tied[i % size[1] * size[0] + i / size[1]];
    oracle->updated[node->id] =
        sw_copy(arena, oracle->run.value[node->id], (size_t)count, sizeof(double));
    oracle->moments[node->id] =
        before ? sw_copy(arena, before->moments[node->id], moments, sizeof(double))
               : SW_NEW(arena, double, moments);
    optimizer->step_f64(oracle->updated[node->id], oracle->moments[node->id], gradient,
                        &(sw_descent){count, count, SW_VERIFIED_RATE, before ? 2 : 1});
}

static sw_status train(sw_oracle *oracle, sw_arena *arena, const sw_graph *graph,
                       const sw_oracle *before, sw_error *err)
{
    SW_TRY(sw_reference_backward(&oracle->run, arena, graph, err));
    note_largest_gradient(oracle, graph);
    oracle->updated = SW_NEW(arena, double *, graph->nodes.count);
    oracle->moments = SW_NEW(arena, double *, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes)
        if (sw_node_is_trained(graph, node))
            update(oracle, arena, graph, node, before);
    return SW_OK;
}

sw_status sw_oracle_make(sw_oracle *out, sw_arena *arena, const sw_graph *graph, uint64_t seed,
                         sw_error *err)
{
    SW_TRY(run_forward(out, arena, graph, seed, err));
    return graph->loss ? train(out, arena, graph, NULL, err) : SW_OK;
}

sw_status sw_oracle_add_step(sw_oracle *oracle, sw_arena *arena, const sw_graph *graph,
                             sw_error *err)
{
    if (!graph->loss)
        return SW_OK;
    sw_oracle *next = SW_NEW(arena, sw_oracle, 1);
    next->run = sw_reference_make(arena, graph);
    SW_EACH_NODE (node, graph->nodes)
        if (!node->op)
            next->run.value[node->id] =
                oracle->updated[node->id] ? oracle->updated[node->id] : oracle->run.value[node->id];
    SW_TRY(sw_reference_forward(&next->run, arena, graph, err));
    SW_TRY(train(next, arena, graph, oracle, err));
    oracle->next = next;
    return SW_OK;
}
