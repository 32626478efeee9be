/* Expands fused attention so that its scores are materialised: a product, a scale and a mask, a
 * softmax and a product.
 *
 * As in the frameworks that run it so, a row that sees no key has no defined result.
 */
#include <math.h>

#include "passes/compound.h"

static sw_node *causal_mask(sw_builder *b, const sw_attributes *attention, const sw_node *scores)
{
    const int64_t *last = &scores->shape.dim[scores->shape.rank - 1];
    sw_node *rows = sw_build_reshape(b, sw_build_iota(b, SW_I64, last[-1], 0, 1),
                                     &(sw_shape){2, {last[-1], 1}});
    sw_node *keys = sw_build_iota(b, SW_I64, *last, 0, 1), *hidden = SW_MAP(b, "less", rows, keys);
    if (attention->sliding_window) {
        sw_node *window = sw_build_scalar(b, SW_I64, (double)attention->sliding_window);
        hidden =
            SW_MAP(b, "or", hidden, SW_MAP(b, "less_equal", keys, SW_MAP(b, "sub", rows, window)));
    }
    if (attention->chunk) {
        sw_node *inside =
            SW_MAP(b, "mod", rows, sw_build_scalar(b, SW_I64, (double)attention->chunk));
        hidden = SW_MAP(b, "or", hidden, SW_MAP(b, "less", keys, SW_MAP(b, "sub", rows, inside)));
    }
    return SW_MAP(b, "where", hidden, sw_build_scalar(b, scores->dtype, -INFINITY),
                  sw_build_scalar(b, scores->dtype, 0));
}

sw_node *sw_scaled_scores(sw_builder *b, const sw_node *attention, sw_node *product)
{
    const double scale = attention->attributes.scale, cap = attention->attributes.soft_cap;
    if (!product)
        return NULL;
    sw_node *scaled = SW_MAP(b, "mul", product,
                             sw_build_scalar(b, product->dtype, cap > 0 ? scale / cap : scale));
    return cap > 0 ? SW_MAP(b, "mul", SW_MAP(b, "tanh", scaled),
                            sw_build_scalar(b, product->dtype, cap))
                   : scaled;
}

/* The sink is one more column of the softmax, which is then dropped. */
static sw_node *weights_beside_sinks(sw_builder *b, sw_node *scores, sw_node *sinks)
{
    const int last = scores->shape.rank - 1;
    sw_shape column = scores->shape;
    column.dim[last] = 1;
    sw_node *both =
        sw_build_concat(b, (sw_node *[]){scores, sw_build_expand(b, sinks, &column)}, 2, last);
    return sw_build_slice(b, sw_build_softmax(b, both, 1U << last), last, 0,
                          scores->shape.dim[last], 1);
}

/* Marks the nodes from `first` on that are computed from it. */
static void recompute_from(sw_graph *graph, sw_node *first)
{
    first->is_always_recomputed = true;
    for (int id = first->id + 1; id < graph->nodes.count; id++) {
        sw_node *node = graph->nodes.at[id];
        for (int i = 0; i < node->input_count; i++)
            node->is_always_recomputed |= node->input[i]->is_always_recomputed;
    }
}

static sw_node *write_out(sw_builder *b, const sw_node *attention, bool is_always_recomputed)
{
    sw_node *product = sw_build_matmul(b, attention->input[0], attention->input[1]);
    sw_node *mask = attention->input[3],
            *sinks = attention->input_count > 4 ? attention->input[4] : NULL;
    if (!product)
        return NULL;
    if (attention->attributes.causal)
        mask = sw_constant_scalar(mask) == 0
                   ? causal_mask(b, &attention->attributes, product)
                   : SW_MAP(b, "add", mask, causal_mask(b, &attention->attributes, product));
    sw_node *masked = SW_MAP(b, "add", sw_scaled_scores(b, attention, product), mask);
    if (!masked)
        return NULL;
    sw_node *weights = sinks ? weights_beside_sinks(b, masked, sinks)
                             : sw_build_softmax(b, masked, 1U << (masked->shape.rank - 1));
    if (weights && is_always_recomputed)
        recompute_from(b->graph, product);
    return sw_build_matmul(b, weights, attention->input[2]);
}

sw_status sw_write_out_attention(sw_graph *graph, bool is_always_recomputed, sw_error *err)
{
    for (int id = 0, count = graph->nodes.count; id < count; id++) {
        sw_node *node = graph->nodes.at[id];
        if (!sw_node_is(node, "attention"))
            continue;
        sw_builder b = {graph, err, node->name, node->module};
        sw_node *mixed = write_out(&b, node, is_always_recomputed);
        SW_TRY_AT(b.status, err, "writing out the attention '%s'", node->name);
        sw_node_become(node, mixed);
    }
    return SW_OK;
}
