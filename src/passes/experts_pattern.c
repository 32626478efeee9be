/* Recognises a mixture of SwiGLU experts in which every expert runs on every token, and the results
 * or the inputs are masked; and the one export with gathered weights that the first set of passes
 * knows. */
#include <math.h>

#include "ops/activation.h"
#include "passes/compound.h"

static bool has_shape(const sw_node *node, int rank, int64_t a, int64_t b, int64_t c)
{
    return sw_shape_equal(&node->shape, &(sw_shape){rank, {a, b, c}});
}

/* The tensor u of silu(first half of u) * second half of u, along its last axis; or NULL. */
static sw_node *ungated(sw_node *node)
{
    node = sw_node_unshaped(node);
    for (int i = 0; i < 2 && sw_node_is(node, "mul"); i++) {
        sw_node *silu = sw_node_uncast(node->input[i]), *second = sw_node_uncast(node->input[!i]);
        sw_node *first = sw_node_is(silu, "silu") ? sw_node_uncast(silu->input[0]) : NULL;
        if (first && sw_node_is(first, "slice") && sw_node_is(second, "slice") &&
            first->input[0] == second->input[0] && sw_slice_is_half(first, 0) &&
            sw_slice_is_half(second, 1))
            return first->input[0];
    }
    return NULL;
}

/* Whether the tensor is [tokens, experts], with the gates at the experts chosen, and else `rest`.
 */
static bool spreads_gates(const sw_node *node, double rest)
{
    return sw_node_is(node, "scatter") && node->shape.rank == 2 && node->attributes.rank == 1 &&
           node->attributes.bound[0] == node->shape.dim[1] &&
           sw_shape_equal(&node->input[0]->shape, &node->input[1]->shape) &&
           node->input[1]->shape.rank == 2 && sw_node_is(node->input[1], "arg_sort") &&
           node->input[1]->attributes.axes == 2 &&
           node->rule
                   .factor[node->rule.operand[SW_OUTPUT]
                               .factor[node->rule.operand[SW_OUTPUT].count - 1]]
                   .role == SW_INDEXED &&
           sw_constant_scalar(node->input[2]) == rest;
}

static sw_node *read_masked(sw_builder *b, sw_node *results, sw_node *mask)
{
    const sw_node *down = sw_node_uncast(results);
    if (!sw_node_is(down, "matmul") || down->shape.rank != 3 ||
        !has_shape(mask, 3, down->shape.dim[0], down->shape.dim[1], 1) ||
        !sw_contracts_as(b, down, "etf,ehf->eth"))
        return NULL;
    sw_node *up = ungated(down->input[0]), *gates = sw_node_unshaped(mask);
    bool is_transposed = sw_node_is(gates, "view") && gates->rule.count == 2 &&
                         gates->rule.operand[0].count == 2 &&
                         has_shape(gates, 2, down->shape.dim[0], down->shape.dim[1], 0);
    gates = is_transposed ? sw_node_uncast(gates->input[0]) : gates;
    up = up ? sw_node_uncast(up) : NULL;
    if (!up || !sw_node_is(up, "matmul") || !sw_contracts_as(b, up, "th,efh->etf") ||
        !(is_transposed || down->shape.dim[1] == 1) || !spreads_gates(gates, 0) ||
        !has_shape(gates, 2, down->shape.dim[1], down->shape.dim[0], 0))
        return NULL;
    return sw_build_experts(b, up->input[0], gates->input[1], gates->input[0], up->input[1],
                            down->input[1]);
}

/* For [slots, rows, columns] @ [slots, columns, 1], the gather of whole matrices; or NULL. */
static const sw_node *picked_matrices(const sw_builder *b, const sw_node *product, int64_t slots)
{
    const sw_node *picked = sw_node_is(product, "matmul") ? product->input[0] : NULL;
    if (!picked || !sw_node_is(picked, "gather") || picked->input[0]->shape.rank != 3)
        return NULL;
    const int64_t *size = picked->input[0]->shape.dim;
    bool is_by_expert = picked->attributes.rank == 1 &&
                        picked->rule.factor[picked->rule.operand[0].factor[0]].role == SW_INDEXED &&
                        picked->attributes.bound[0] == size[0] &&
                        sw_shape_elements(&picked->input[1]->shape) == slots;
    return is_by_expert && has_shape(picked, 3, slots, size[1], size[2]) &&
                   has_shape(product->input[1], 3, slots, size[2], 1) &&
                   sw_contracts_as(b, product, "smk,skn->smn")
               ? picked
               : NULL;
}

/* `terms` is [tokens, choices, width]. */
static sw_node *read_gathered(sw_builder *b, const sw_shape *terms, sw_node *results,
                              sw_node *gates)
{
    const int64_t tokens = terms->dim[0], choices = terms->dim[1], width = terms->dim[2];
    const sw_node *down = sw_node_unshaped(results),
                  *downs = picked_matrices(b, down, tokens * choices);
    sw_node *both = downs ? ungated(down->input[1]) : NULL;
    const sw_node *up = both ? sw_node_unshaped(both) : NULL,
                  *ups = up ? picked_matrices(b, up, tokens * choices) : NULL;
    if (!ups || ups->input[1] != downs->input[1] ||
        !has_shape(both, 2, tokens * choices, up->shape.dim[1], 0) ||
        !has_shape(results, 2, tokens * choices, width, 0) ||
        !has_shape(gates, 2, tokens * choices, 1, 0))
        return NULL;
    sw_node *x = sw_node_unshaped(up->input[1]);
    if (choices > 1) {
        sw_builder trial = *b;
        if (!sw_node_is(x, "view") || !has_shape(x->input[0], 3, tokens, 1, width) ||
            !sw_same_rule(x, sw_build_expand(&trial, x->input[0], terms)))
            return NULL;
        x = x->input[0];
    }
    const sw_shape slots = {2, {tokens, choices}};
    return sw_build_experts(b, sw_build_reshape(b, x, &(sw_shape){2, {tokens, width}}),
                            sw_build_reshape(b, ups->input[1], &slots),
                            sw_build_reshape(b, gates, &slots), ups->input[0], downs->input[0]);
}

sw_node *sw_recognise_experts(sw_builder *b, const sw_match *match)
{
    const sw_node *sum = match->at['s'];
    const sw_shape *terms = &sum->input[0]->shape;
    sw_node *product = sw_node_unshaped(sum->input[0]), *found = NULL;
    for (int i = 0; i < 2 && !found && terms->rank == 3 && sw_node_is(product, "mul"); i++)
        if (sum->attributes.axes == 1 && sw_shape_equal(terms, &product->shape))
            found = read_masked(b, product->input[i], product->input[!i]);
        else if (sum->attributes.axes == 2)
            found = read_gathered(b, terms, product->input[i], product->input[!i]);
    return found;
}

sw_node *sw_recognise_masked_experts(sw_builder *b, const sw_match *match)
{
    const sw_node *found = sw_recognise_experts(b, match);
    if (!found)
        return NULL;
    sw_node *const *in = found->input;
    return sw_build_routed_mlp(
        b, in[0], in[1], in[2],
        &(sw_experts){{in[3]}, .down = in[4], .projections = 2, .activation = sw_swiglu()});
}

/* For x [tokens, width] once for each expert, x; or NULL. */
static sw_node *repeated_tokens(const sw_builder *b, sw_node *node, const sw_shape *terms)
{
    const sw_node *view = sw_node_unshaped(node);
    sw_builder trial = *b;
    return sw_node_is(view, "view") &&
                   has_shape(view->input[0], 3, 1, terms->dim[1], terms->dim[2]) &&
                   sw_same_rule(view, sw_build_expand(&trial, view->input[0], terms))
               ? view->input[0]
               : NULL;
}

/* For the transposed sigmoid of scores that are minus infinity but at the experts chosen, the
 * scatter that makes those; or NULL. */
static const sw_node *chosen_scores(const sw_builder *b, sw_node *node, const sw_shape *terms)
{
    const sw_node *view = sw_node_unshaped(node);
    sw_builder trial = *b;
    if (!sw_node_is(view, "view") ||
        !has_shape(view->input[0], 2, terms->dim[1], terms->dim[0], 0) ||
        !sw_same_rule(view, sw_build_transpose(&trial, view->input[0], (const int[]){1, 0})))
        return NULL;
    const sw_node *sigmoid = sw_node_uncast(view->input[0]),
                  *scores =
                      sw_node_is(sigmoid, "sigmoid") ? sw_node_uncast(sigmoid->input[0]) : NULL;
    return scores && spreads_gates(scores, -INFINITY) ? scores : NULL;
}

/* Each choice scales its own copy of the token, and so is a token of the operator. */
static sw_node *route_scaled(sw_builder *b, sw_node *x, const sw_node *scores, sw_node *up,
                             sw_node *down)
{
    const int64_t tokens = x->shape.dim[1], width = x->shape.dim[2],
                  choices = scores->input[1]->shape.dim[1];
    const sw_shape slots = {2, {tokens * choices, 1}};
    const int across[] = {0, 2, 1};
    sw_node *gates = sw_build_cast(b, SW_MAP(b, "sigmoid", scores->input[0]), x->dtype);
    gates = sw_build_reshape(b, gates, &(sw_shape){3, {tokens, choices, 1}});
    x = SW_MAP(b, "mul", sw_build_reshape(b, x, &(sw_shape){3, {tokens, 1, width}}), gates);
    x = sw_build_reshape(b, x, &(sw_shape){2, {tokens * choices, width}});
    sw_experts experts = {
        {sw_build_transpose(b, up, across)}, .projections = 2, .activation = sw_swiglu()};
    experts.down = sw_build_transpose(b, down, across);
    sw_node *chosen = sw_build_reshape(b, scores->input[1], &slots);
    x = sw_build_routed_mlp(b, x, chosen, sw_build_fill(b, up->dtype, &slots, 1), &experts);
    x = sw_build_reshape(b, x, &(sw_shape){3, {tokens, choices, width}});
    return sw_build_reduce(b, SW_SUM, x, 1U << 1, false);
}

/* An expert gets zeros for the tokens that did not choose it, and SwiGLU of zeros is zero. */
sw_node *sw_recognise_scaled_experts(sw_builder *b, const sw_match *match)
{
    const sw_node *sum = match->at['s'], *down = sw_node_unshaped(sum->input[0]);
    const sw_shape *terms = &sum->input[0]->shape;
    if (sum->attributes.axes != 1 || terms->rank != 3 || !sw_node_is(down, "matmul") ||
        !sw_shape_equal(&down->shape, terms) || !sw_contracts_as(b, down, "etf,efh->eth"))
        return NULL;
    sw_node *both = ungated(down->input[0]);
    const sw_node *up = both ? sw_node_uncast(both) : NULL;
    if (!up || !sw_node_is(up, "matmul") || !sw_shape_equal(&up->input[0]->shape, terms) ||
        !sw_contracts_as(b, up, "eth,ehf->etf"))
        return NULL;
    const sw_node *scaled = sw_node_unshaped(up->input[0]);
    const int64_t rows = terms->dim[0] * terms->dim[1];
    for (int i = 0; i < 2 && sw_node_is(scaled, "mul"); i++) {
        sw_node *x = repeated_tokens(b, scaled->input[i], terms);
        const sw_node *scores = chosen_scores(b, scaled->input[!i], terms);
        if (x && scores && has_shape(scaled->input[i], 2, rows, terms->dim[2], 0) &&
            has_shape(scaled->input[!i], 2, rows, 1, 0))
            return route_scaled(b, x, scores, up->input[1], down->input[1]);
    }
    return NULL;
}
