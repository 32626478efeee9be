/* Recognises a mixture of experts in which each of a token's choices gathers its expert's weights,
 * whatever the activation, the biases and the order of the weights' dimensions.
 *
 * A *slot* is one choice of one token. Tensors are compared by their elements' order in memory, so
 * their shapes do not matter.
 */
#include <math.h>
#include <string.h>

#include "ops/activation.h"
#include "passes/compound.h"

/* stack[choice] @ input + bias[choice], for each slot. */
typedef struct {
    const sw_node *product;
    sw_node *input, *stack, *bias;
    int64_t rows, inputs, outputs; /* the input has a row for each slot, or for each token */
    bool is_transposed;            /* the stack is [experts, inputs, outputs] */
} linear;

typedef struct {
    sw_builder *b;
    int64_t tokens, choices, width;
    sw_node *chosen;
    linear down, up[SW_PROJECTIONS];
    int matrices;
    int64_t step; /* of the slices of one stack's product: 2 if they interleave; 0 for none */
    sw_activation activation;
    const sw_node *node_of[SW_ACTIVATION_STEPS];
} mixture;

static bool begins_with(const sw_access *access, const sw_access *start)
{
    return start->count <= access->count && !memcmp(access->factor, start->factor, start->count);
}

static bool is_joined(const sw_access *access, const sw_access *start, const sw_access *end)
{
    return access->count == start->count + end->count && begins_with(access, start) &&
           !memcmp(access->factor + start->count, end->factor, end->count);
}

/* Moves the first factors of `from`, whose sizes must multiply to `size`, into `out`. */
static bool take(sw_access *out, sw_access *from, const sw_rule *rule, int64_t size)
{
    int64_t taken = 1;
    for (*out = (sw_access){0}; taken < size && out->count < from->count; out->count++)
        taken *= rule->factor[out->factor[out->count] = from->factor[out->count]].size;
    from->count -= out->count;
    memmove(from->factor, from->factor + out->count, from->count);
    return taken == size;
}

/* Whether a view only reshapes and broadcasts. */
static bool is_in_order(const sw_node *view)
{
    const sw_access *in = &view->rule.operand[0], *out = &view->rule.operand[SW_OUTPUT];
    int matched = 0;
    for (int i = 0; i < out->count && matched < in->count; i++)
        matched += out->factor[i] == in->factor[matched];
    return matched == in->count;
}

/* Folds the views of one of a node's inputs into `rule`, and returns what lies behind them. */
static sw_node *behind_views(sw_rule *rule, const sw_node *node, int input, bool may_transpose)
{
    sw_node *source = sw_node_uncast(node->input[input]);
    while (sw_node_is(source, "view") && (may_transpose || is_in_order(source)) &&
           sw_rule_absorb(rule, input, &source->rule))
        source = sw_node_uncast(source->input[0]);
    return source;
}

/* For a gather of one expert's part of a stack for each slot, the stack; or NULL. */
static sw_node *gathered_stack(mixture *m, const sw_node *node, int rank)
{
    if (!sw_node_is(node, "gather") || node->input[0]->shape.rank != rank)
        return NULL;
    sw_node *stack = node->input[0], *chosen = sw_node_unshaped(node->input[1]);
    const int64_t slots = m->tokens * m->choices, experts = stack->shape.dim[0];
    const int64_t elements = sw_shape_elements(&node->shape);
    if (node->attributes.rank != 1 || node->attributes.skips_negatives || experts < 2 ||
        node->attributes.bound[0] != experts ||
        node->rule.factor[node->rule.operand[0].factor[0]].role != SW_INDEXED ||
        sw_shape_elements(&chosen->shape) != slots || elements % slots ||
        elements / slots != sw_shape_span(&stack->shape, 1, rank) ||
        (m->chosen && m->chosen != chosen))
        return NULL;
    m->chosen = chosen;
    return stack;
}

static bool read_product(linear *out, mixture *m, const sw_node *product, int weight)
{
    sw_rule rule = product->rule;
    sw_node *stack = gathered_stack(m, behind_views(&rule, product, weight, true), 3);
    if (!stack)
        return false;
    sw_node *input = behind_views(&rule, product, !weight, false);
    sw_access rest = rule.operand[weight], slots, side[2];
    if (!take(&slots, &rest, &rule, m->tokens * m->choices) ||
        !take(&side[0], &rest, &rule, stack->shape.dim[1]) ||
        !take(&side[1], &rest, &rule, stack->shape.dim[2]))
        return false;
    for (int summed = 0; summed < 2; summed++) {
        const int64_t inputs = stack->shape.dim[1 + summed],
                      count = sw_shape_elements(&input->shape) / inputs;
        sw_access rows, unused = slots;
        *out = (linear){product, input, stack, NULL, count, inputs, stack->shape.dim[2 - summed],
                        !summed};
        if (take(&rows, &unused, &rule, count) &&
            is_joined(&rule.operand[!weight], &rows, &side[summed]) &&
            is_joined(&rule.operand[SW_OUTPUT], &slots, &side[!summed]))
            return true;
    }
    return false;
}

static bool read_unbiased(linear *out, mixture *m, const sw_node *node)
{
    return sw_node_is(node, "matmul") &&
           (read_product(out, m, node, 0) || read_product(out, m, node, 1));
}

static bool read_linear(linear *out, mixture *m, sw_node *node)
{
    node = sw_node_unshaped(node);
    for (int i = 0; i < 2 && sw_node_is(node, "add"); i++) {
        sw_node *bias = gathered_stack(m, sw_node_unshaped(node->input[i]), 2);
        if (bias && read_unbiased(out, m, sw_node_unshaped(node->input[!i])) &&
            sw_shape_elements(&node->shape) == sw_shape_elements(&out->product->shape) &&
            sw_shape_equal(&bias->shape,
                           &(sw_shape){2, {out->stack->shape.dim[0], out->outputs}})) {
            out->bias = bias;
            return true;
        }
    }
    return read_unbiased(out, m, node);
}

/* The number of a stack that makes `halves` projections of the tokens; or SW_NO_VALUE. */
static int read_stack(mixture *m, sw_node *node, int halves)
{
    linear up;
    if (!read_linear(&up, m, node) || up.rows != m->tokens || up.inputs != m->width ||
        up.outputs != halves * m->down.inputs)
        return SW_NO_VALUE;
    for (int i = 0; i < m->matrices; i++)
        if (m->up[i].product == up.product && m->up[i].bias == up.bias)
            return i;
    if (m->matrices && (m->matrices == SW_PROJECTIONS || m->step || halves > 1 ||
                        m->up->input != up.input || !m->up->bias != !up.bias))
        return SW_NO_VALUE;
    m->up[m->matrices] = up;
    return m->matrices++;
}

/* Which of one stack's two projections a slice is; or SW_NO_VALUE. */
static int read_half(mixture *m, const sw_node *slice)
{
    const sw_attributes *at = &slice->attributes;
    const int axis = __builtin_ctzll((uint64_t)at->axes);
    const int64_t hidden = m->down.inputs;
    const sw_shape *whole = &slice->input[0]->shape;
    /* With a step of 1, `start` counts pieces, and a half is one piece. */
    const bool is_half = at->step == 2 || (at->step == 1 && slice->rule.operand[SW_OUTPUT].count <
                                                                slice->rule.operand[0].count);
    if (!is_half || at->start > 1 || slice->shape.dim[axis] != hidden ||
        sw_shape_span(whole, axis, whole->rank) != 2 * hidden || whole->dim[axis] != 2 * hidden ||
        (m->step && m->step != at->step) || read_stack(m, slice->input[0], 2) != 0)
        return SW_NO_VALUE;
    m->step = at->step;
    return (int)at->start;
}

/* The number of a value of the activation; or SW_NO_VALUE. */
static int read_value(mixture *m, sw_node *node, int depth)
{
    int inputs[SW_MAX_MAP_INPUTS] = {0};
    node = sw_node_unshaped(node);
    if (!isnan(sw_constant_scalar(node)))
        return sw_activation_constant(&m->activation, sw_constant_scalar(node));
    for (int s = 0; s < m->activation.step_count; s++)
        if (m->node_of[s] == node)
            return SW_PROJECTIONS + s;
    if (!node->op || depth > SW_ACTIVATION_STEPS ||
        sw_shape_elements(&node->shape) != sw_shape_elements(&m->down.input->shape))
        return SW_NO_VALUE;
    if (sw_node_is(node, "slice"))
        return read_half(m, node);
    const int stack = read_stack(m, node, 1);
    if (stack != SW_NO_VALUE || !node->op->formula ||
        !(sw_dtype_is_float(node->dtype) || node->dtype == SW_BOOL))
        return stack;
    for (int i = 0; i < node->input_count; i++)
        if ((inputs[i] = read_value(m, node->input[i], depth + 1)) == SW_NO_VALUE)
            return SW_NO_VALUE;
    const int value = sw_activation_step(&m->activation, node->op, inputs);
    if (value != SW_NO_VALUE)
        m->node_of[value - SW_PROJECTIONS] = node;
    return value;
}

/* As [experts, outputs, inputs]. */
static sw_node *upright(sw_builder *b, const linear *l)
{
    return l->is_transposed ? sw_build_transpose(b, l->stack, (const int[]){0, 2, 1}) : l->stack;
}

/* A stack or a bias with one projection's rows before the other's. */
static sw_node *uninterleaved(const mixture *m, sw_node *stack)
{
    if (!stack || m->step != 2)
        return stack;
    const sw_shape pairs = {4,
                            {stack->shape.dim[0], m->down.inputs, 2,
                             sw_shape_span(&stack->shape, 2, stack->shape.rank)}};
    sw_node *halves =
        sw_build_transpose(m->b, sw_build_reshape(m->b, stack, &pairs), (const int[]){0, 2, 1, 3});
    return sw_build_reshape(m->b, halves, &stack->shape);
}

/* The last bias is apart from the operator, as a product with the gates of all experts. Within it,
 * each device of a split by hidden unit would add it. */
static sw_node *with_bias(const mixture *m, sw_node *result, sw_node *chosen, sw_node *gates)
{
    sw_builder *b = m->b;
    sw_node *bias = m->down.bias;
    if (!bias)
        return result;
    sw_node *zeros =
                sw_build_fill(b, bias->dtype, &(sw_shape){2, {m->tokens, bias->shape.dim[0]}}, 0),
            *spread = sw_build_scatter_elements(b, SW_SUM, zeros, chosen,
                                                sw_build_cast(b, gates, bias->dtype), 1);
    return SW_MAP(b, "add", result, sw_build_matmul(b, spread, bias));
}

static sw_node *read_mixture(mixture m, sw_node *results, sw_node *gates)
{
    sw_builder *b = m.b;
    if (!read_linear(&m.down, &m, results) || m.down.rows != m.tokens * m.choices ||
        m.down.outputs != m.width || read_value(&m, m.down.input, 0) == SW_NO_VALUE ||
        !m.matrices || !m.activation.step_count)
        return NULL;
    sw_experts experts = {.down = upright(b, &m.down),
                          .projections = m.step ? 2 : m.matrices,
                          .activation = m.activation};
    for (int i = 0; i < m.matrices; i++) {
        experts.up[i] = uninterleaved(&m, upright(b, &m.up[i]));
        experts.bias[i] = uninterleaved(&m, m.up[i].bias);
    }
    const sw_shape slots = {2, {m.tokens, m.choices}};
    sw_node *x = sw_build_reshape(b, m.up->input, &(sw_shape){2, {m.tokens, m.width}}),
            *chosen = sw_build_reshape(b, m.chosen, &slots);
    gates = sw_build_reshape(b, gates, &slots);
    return with_bias(&m, sw_build_routed_mlp(b, x, chosen, gates, &experts), chosen, gates);
}

/* The sum over one axis of results times gates. */
static sw_node *read_weighted_sum(sw_builder *b, const sw_node *sum)
{
    const sw_shape *terms = &sum->input[0]->shape;
    const sw_node *product = sw_node_unshaped(sum->input[0]);
    if (__builtin_popcountll((uint64_t)sum->attributes.axes) != 1 || !sw_node_is(product, "mul"))
        return NULL;
    const int axis = __builtin_ctzll((uint64_t)sum->attributes.axes);
    const mixture m = {b, sw_shape_span(terms, 0, axis), terms->dim[axis],
                       sw_shape_span(terms, axis + 1, terms->rank)};
    sw_node *found = NULL;
    for (int i = 0; i < 2 && !found; i++)
        if (sw_shape_elements(&product->input[i]->shape) == m.tokens * m.choices &&
            begins_with(&product->rule.operand[SW_OUTPUT], &product->rule.operand[i]))
            found = read_mixture(m, product->input[!i], product->input[i]);
    return found;
}

/* The same as one product, in which input `i` has the gates. */
static sw_node *read_weighted_product(sw_builder *b, const sw_node *product, int i)
{
    const sw_rule *rule = &product->rule;
    const int64_t slots = sw_shape_elements(&product->input[i]->shape),
                  width = sw_shape_elements(&product->input[!i]->shape) / slots;
    sw_access columns = rule->operand[SW_OUTPUT], tokens;
    if (!width)
        return NULL;
    const int64_t count = sw_shape_elements(&product->shape) / width;
    if (!take(&tokens, &columns, rule, count) || !begins_with(&rule->operand[i], &tokens) ||
        !is_joined(&rule->operand[!i], &rule->operand[i], &columns))
        return NULL;
    return read_mixture((mixture){b, count, slots / count, width}, product->input[!i],
                        product->input[i]);
}

sw_node *sw_recognise_gathered_experts(sw_builder *b, const sw_match *match)
{
    const sw_node *sum = match->at['s'];
    sw_node *found =
        sw_node_is(sum, "matmul") ? read_weighted_product(b, sum, 0) : read_weighted_sum(b, sum);
    if (!found && sw_node_is(sum, "matmul"))
        found = read_weighted_product(b, sum, 1);
    return found ? sw_build_cast(b, sw_build_reshape(b, found, &sum->shape), sum->dtype) : NULL;
}
