/* Linear recurrences along a sequence: state-space layers and the gated delta rule.
 *
 * Each column of a head's value has a state of `depth` numbers, which starts at zero:
 *
 *     state *= exp(decay), or in a state space exp(step * decay)
 *     state += key * step * value, where the delta rule first takes key . state from the value
 *     result = query . state
 *
 * Training saves only the inputs: as in the fused kernels, the backward pass recomputes the states.
 * The attribute `chunk` is the positions that such a kernel takes together. It changes no result.
 */
#include <math.h>

#include "ops/family.h"

enum { QUERY, KEY, VALUE, STEP, DECAY, INPUTS };
enum { HEADS, TIME, DEPTH, WIDTH };
enum { STATE_SPACE, SELECTIVE_SCAN, DELTA_RULE };

static bool is_delta_rule(const sw_node *node)
{
    return node->op == &sw_scan_rows[DELTA_RULE];
}

typedef struct {
    sw_evaluation *eval;
    sw_loop time, depth;
    int64_t at[SW_OPERANDS]; /* of the head and the column */
    double *state;           /* the latest; in the backward pass, its gradient */
    double *decayed, *news;  /* by position: the state before it is added to, and what is new */
} walker;

static int64_t place(const walker *w, int operand, int64_t t, int64_t d)
{
    return w->at[operand] + w->time.at[operand][t] + w->depth.at[operand][d];
}

static double input(const walker *w, int operand, int64_t t, int64_t d)
{
    return w->eval->value[operand][place(w, operand, t, d)];
}

static void add_gradient(const walker *w, int operand, int64_t t, int64_t d, double term)
{
    if (w->eval->gradient[operand])
        w->eval->gradient[operand][place(w, operand, t, d)] += term;
}

static double decay_scale(const walker *w, int64_t t)
{
    return is_delta_rule(w->eval->node) ? 1 : input(w, STEP, t, 0);
}

/* Returns the result at position t. */
static double advance(const walker *w, int64_t t)
{
    double *decayed = w->decayed + t * w->depth.count, result = 0;
    w->news[t] = input(w, VALUE, t, 0);
    for (int64_t d = 0; d < w->depth.count; d++) {
        decayed[d] = t ? w->state[d] * exp(decay_scale(w, t) * input(w, DECAY, t, d)) : 0;
        w->news[t] -= is_delta_rule(w->eval->node) ? decayed[d] * input(w, KEY, t, d) : 0;
    }
    for (int64_t d = 0; d < w->depth.count; d++) {
        w->state[d] = decayed[d] + input(w, KEY, t, d) * input(w, STEP, t, 0) * w->news[t];
        result += input(w, QUERY, t, d) * w->state[d];
    }
    return result;
}

static void retreat(const walker *w, int64_t t)
{
    const bool is_delta = is_delta_rule(w->eval->node);
    const double *decayed = w->decayed + t * w->depth.count, step = input(w, STEP, t, 0),
                 seed = w->eval->gradient[SW_OUTPUT][place(w, SW_OUTPUT, t, 0)],
                 written = step * w->news[t];
    double of_written = 0;
    for (int64_t d = 0; d < w->depth.count; d++) {
        w->state[d] += seed * input(w, QUERY, t, d);
        of_written += w->state[d] * input(w, KEY, t, d);
        add_gradient(w, QUERY, t, d, seed * (decayed[d] + input(w, KEY, t, d) * written));
    }
    add_gradient(w, VALUE, t, 0, of_written * step);
    add_gradient(w, STEP, t, 0, of_written * w->news[t]);
    const double of_prediction = is_delta ? -of_written * step : 0;
    for (int64_t d = 0; d < w->depth.count; d++) {
        const double of_decayed = w->state[d] + of_prediction * input(w, KEY, t, d),
                     of_exponent = of_decayed * decayed[d];
        add_gradient(w, KEY, t, d, w->state[d] * written + of_prediction * decayed[d]);
        add_gradient(w, DECAY, t, d, of_exponent * decay_scale(w, t));
        add_gradient(w, STEP, t, d, is_delta ? 0 : of_exponent * input(w, DECAY, t, d));
        w->state[d] = of_decayed * exp(decay_scale(w, t) * input(w, DECAY, t, d));
    }
}

static void scan_column(const walker *w)
{
    for (int64_t t = 0; t < w->time.count; t++)
        w->eval->value[SW_OUTPUT][place(w, SW_OUTPUT, t, 0)] = advance(w, t);
}

static void pass_column_back(const walker *w)
{
    for (int64_t t = 0; t < w->time.count; t++)
        advance(w, t);
    for (int64_t d = 0; d < w->depth.count; d++)
        w->state[d] = 0;
    for (int64_t t = w->time.count - 1; t >= 0; t--)
        retreat(w, t);
}

static sw_status walk(sw_evaluation *eval, void (*visit)(const walker *))
{
    const sw_loop heads = sw_evaluation_loop(eval, HEADS), width = sw_evaluation_loop(eval, WIDTH);
    walker w = {eval, sw_evaluation_loop(eval, TIME), sw_evaluation_loop(eval, DEPTH)};
    w.state = SW_NEW(eval->scratch, double, w.depth.count);
    w.decayed = SW_NEW(eval->scratch, double, (w.time.count) * w.depth.count);
    w.news = SW_NEW(eval->scratch, double, w.time.count);
    for (int64_t h = 0; h < heads.count; h++)
        for (int64_t c = 0; c < width.count; c++) {
            for (int i = 0; i < SW_OPERANDS; i++)
                w.at[i] = heads.at[i][h] + width.at[i][c];
            visit(&w);
        }
    return SW_OK;
}

static sw_status forward(sw_evaluation *eval)
{
    return walk(eval, scan_column);
}

static sw_status backward(sw_evaluation *eval)
{
    return walk(eval, pass_column_back);
}

/* A device's part of the loops. */
typedef struct {
    double heads, time, depth, width, chunk;
    double key_heads; /* those that differ in their queries or keys */
} sizes;

static sizes sizes_of(const sw_node *node, const sw_shape *extents)
{
    double local[] = {1, 1, 1, 1}, key_heads = 1;
    for (int f = 0; f < node->rule.count; f++) {
        const int loop = node->rule.factor[f].loop;
        local[loop] *= (double)extents->dim[f];
        if (loop == HEADS && sw_rule_users(&node->rule, f) & (SW_IN0 | SW_IN1))
            key_heads *= (double)extents->dim[f];
    }
    return (sizes){local[HEADS],
                   local[TIME],
                   local[DEPTH],
                   local[WIDTH],
                   fmin((double)node->attributes.chunk, local[TIME]),
                   key_heads};
}

/* Within a chunk it is causal attention. Each position also writes and reads the chunk's state. */
static double state_space_points(const sw_node *node, const sw_shape *extents)
{
    const sizes s = sizes_of(node, extents);
    return s.time * (s.chunk / 2 * (s.key_heads * s.depth + s.heads * s.width) +
                     2 * s.heads * s.depth * s.width);
}

/* Keys meet queries and keys, a triangular system is inverted and applied to keys and values, and
 * the new values are mixed. The state is read twice and written once. */
static double delta_rule_points(const sw_node *node, const sw_shape *extents)
{
    const sizes s = sizes_of(node, extents);
    return s.time * s.heads *
           (s.chunk / 2 * (3 * s.depth + 2 * s.width + s.chunk / 3) + 3 * s.depth * s.width);
}

/* A state for each chunk goes to memory and back, in float32. */
static double chunk_state_bytes(const sw_node *node, const sw_shape *extents)
{
    const sizes s = sizes_of(node, extents);
    return 2 * sizeof(float) * s.heads * ceil(s.time / s.chunk) * s.depth * s.width;
}

static void lower(sw_lowering *l)
{
    sw_lower_routine(l, l->phase == SW_FORWARD ? "sw_recur" : "sw_recur_backward",
                     is_delta_rule(l->node));
}

/* The backward pass has two products for each of the forward's, and redoes about half of those. */
#define SCAN                                                                                       \
    {NULL, forward, NULL, backward},                                                               \
        .differentiable = SW_INPUTS,                                                               \
        .reads = {SW_INPUTS, SW_INPUTS, SW_INPUTS, SW_INPUTS, SW_INPUTS}, .kind = SW_OP_SCAN,      \
        .sees_positions = true, .gradient_work = 2.5 / 3,                                          \
        .free_gradients = SW_OPERAND(STEP) | SW_OPERAND(DECAY), .lower = lower
#define CHUNKED .unit = SW_ATTENTION_UNIT, .work = 2, .inner_bytes = chunk_state_bytes

const sw_op sw_scan_rows[] = {
    [STATE_SPACE] = {"state_space", SCAN, CHUNKED, .points = state_space_points},
    /* No product: each number of the state has an exponential, and three multiplications. */
    [SELECTIVE_SCAN] = {"selective_scan", SCAN, .work = 14},
    [DELTA_RULE] = {"delta_rule", SCAN, CHUNKED, .points = delta_rule_points},
    {0},
};

static bool ends_with(const sw_node *node, int64_t rows, int64_t columns)
{
    return sw_size_from_end(node, 2) == rows && sw_size_from_end(node, 1) == columns;
}

static sw_node *build(sw_builder *b, int row, const sw_scan_inputs *in, int64_t chunk)
{
    sw_draft draft = {&sw_scan_rows[row],
                      INPUTS,
                      {in->query, in->key, in->value, in->step, in->decay},
                      .attributes.chunk = chunk};
    if (!sw_build_ok(b) || !sw_draft_broadcast(b, &draft, 2))
        return NULL;
    const int64_t time = sw_size_from_end(in->value, 2), width = sw_size_from_end(in->value, 1),
                  depth = sw_size_from_end(in->key, 1);
    const bool decays_by_time = sw_size_from_end(in->decay, 2) != 1,
               decays_by_depth = sw_size_from_end(in->decay, 1) != 1;
    if (in->value->shape.rank < 2 || !ends_with(in->query, time, depth) ||
        !ends_with(in->key, time, depth) || !ends_with(in->step, time, 1) ||
        !ends_with(in->decay, decays_by_time ? time : 1, decays_by_depth ? depth : 1))
        return sw_build_fail(
            b, "query %s, key %s, value %s, step %s and decay %s do not fit together",
            sw_build_shape_text(b, &in->query->shape), sw_build_shape_text(b, &in->key->shape),
            sw_build_shape_text(b, &in->value->shape), sw_build_shape_text(b, &in->step->shape),
            sw_build_shape_text(b, &in->decay->shape));
    if (chunk < 1)
        return sw_build_fail(b, "a scan's chunk must be positive");
    const unsigned decay = SW_OPERAND(DECAY);
    sw_rule *rule = &draft.rule;
    for (int d = 0; d < draft.shape.rank; d++)
        sw_rule_add(rule, draft.shape.dim[d], SW_KEPT, HEADS,
                    sw_draft_users(&draft, draft.shape.rank + 2, d) | SW_OUT);
    sw_rule_add(rule, time, SW_WHOLE, TIME, (decay - 1) | SW_OUT | (decays_by_time ? decay : 0));
    sw_rule_add(rule, depth, SW_WHOLE, DEPTH, SW_IN0 | SW_IN1 | (decays_by_depth ? decay : 0));
    sw_rule_add(rule, width, SW_KEPT, WIDTH, SW_IN2 | SW_OUT);
    sw_shape_append(&draft.shape, time);
    sw_shape_append(&draft.shape, width);
    draft.dtype = in->value->dtype;
    return sw_build_finish(b, &draft);
}

/* A chunk is a matrix product only if a head's whole state decays alike. */
sw_node *sw_build_state_space(sw_builder *b, const sw_scan_inputs *inputs, int64_t chunk)
{
    const bool is_chunked = sw_build_ok(b) && sw_size_from_end(inputs->decay, 1) == 1;
    return build(b, is_chunked ? STATE_SPACE : SELECTIVE_SCAN, inputs, chunk);
}

sw_node *sw_build_delta_rule(sw_builder *b, const sw_scan_inputs *inputs, int64_t chunk)
{
    return build(b, DELTA_RULE, inputs, chunk);
}
