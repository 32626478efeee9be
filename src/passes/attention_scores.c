/* Expands fused attention so that its scores are materialised: a product, a scale and a mask, a
 * softmax and a product.
 *
 * As in the frameworks that run it so, a row that sees no key has no defined result.
 */
#include <math.h>

#include "passes/compound.h"

static sw_node *causal_mask(sw_builder *b, const sw_node *scores)
{
    const int64_t *last = &scores->shape.dim[scores->shape.rank - 1];
    sw_node *rows = sw_build_reshape(b, sw_build_iota(b, SW_I64, last[-1], 0, 1),
                                     &(sw_shape){2, {last[-1], 1}});
    return SW_MAP(b, "where", SW_MAP(b, "less", rows, sw_build_iota(b, SW_I64, *last, 0, 1)),
                  sw_build_scalar(b, scores->dtype, -INFINITY),
                  sw_build_scalar(b, scores->dtype, 0));
}

static sw_node *write_out(sw_builder *b, const sw_node *attention, bool is_always_recomputed)
{
    sw_node *product = sw_build_matmul(b, attention->input[0], attention->input[1]);
    sw_node *mask = attention->input[3];
    if (!product)
        return NULL;
    if (attention->attributes.causal)
        mask = sw_constant_scalar(mask) == 0 ? causal_mask(b, product)
                                             : SW_MAP(b, "add", mask, causal_mask(b, product));
    sw_node *scaled =
        SW_MAP(b, "mul", product, sw_build_scalar(b, product->dtype, attention->attributes.scale));
    sw_node *masked = SW_MAP(b, "add", scaled, mask);
    sw_node *weights = masked ? sw_build_softmax(b, masked, 1U << (masked->shape.rank - 1)) : NULL;
    if (weights && is_always_recomputed)
        product->is_always_recomputed = scaled->is_always_recomputed =
            masked->is_always_recomputed = weights->is_always_recomputed = true;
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
