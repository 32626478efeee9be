#include "passes/latent.h"

#include "passes/compound.h"

enum { QUERY, KEY, VALUE, MASK, SINKS };
enum { BATCH, HEADS, POSITIONS, COLUMNS, RANK };

typedef struct {
    sw_node *latent, *rotary; /* what the cache holds */
    sw_node *weight;          /* [latent, heads * (the keys' columns and the values')] */
    int64_t key_columns;      /* that come from the latent */
} latent_parts;

/* Some columns of a tensor, from `first` on. */
typedef struct {
    sw_node *node;
    int64_t first;
} columns;

static int64_t width_of(const sw_node *node)
{
    return node->shape.dim[node->shape.rank - 1];
}

/* A slice counts in the largest unit that divides its sizes. */
static int64_t first_column(const sw_node *slice)
{
    int64_t unit = width_of(slice->input[0]);
    for (int f = 0; f < slice->rule.count; f++)
        unit /= slice->rule.factor[f].role == SW_PIECES ? slice->rule.factor[f].size : 1;
    return slice->attributes.start * unit;
}

/* Follows `count` columns back through slices and joins of the last axis. */
static columns source_of(columns at, int64_t count)
{
    const sw_node *node = at.node;
    if (!node->input_count || !node->input[0]->shape.rank ||
        width_of(node->input[0]) == width_of(node))
        return at;
    if (sw_node_is(node, "slice") && node->attributes.step == 1)
        return source_of((columns){node->input[0], at.first + first_column(node)}, count);
    int64_t first = at.first;
    for (int i = 0; i < node->input_count && sw_node_is(node, "concat") && first >= 0; i++) {
        if (first + count <= width_of(node->input[i]))
            return source_of((columns){node->input[i], first}, count);
        first -= width_of(node->input[i]);
    }
    return at;
}

/* What a view transposes in this order; or NULL. */
static sw_node *before_transpose(const sw_builder *b, const sw_node *view, const int *order)
{
    sw_builder trial = *b;
    return view->op && view->op->is_view && view->input[0]->shape.rank == RANK &&
                   sw_same_rule(view, sw_build_transpose(&trial, view->input[0], order))
               ? view->input[0]
               : NULL;
}

/* What a view repeats for each head; or NULL. */
static sw_node *before_repeat(const sw_builder *b, const sw_node *view)
{
    sw_builder trial = *b;
    sw_shape one_head = view->shape;
    one_head.dim[HEADS] = 1;
    return view->op && view->op->is_view && sw_shape_equal(&view->input[0]->shape, &one_head) &&
                   sw_same_rule(view, sw_build_expand(&trial, view->input[0], &view->shape))
               ? view->input[0]
               : NULL;
}

static bool is_weight(const sw_node *node)
{
    return node->op && node->op->is_view ? is_weight(node->input[0]) : node->kind == SW_PARAMETER;
}

static bool find_parts(latent_parts *out, const sw_builder *b, const sw_node *attention)
{
    static const int heads_first[] = {0, 2, 1, 3}, columns_first[] = {0, 1, 3, 2};
    sw_node *keys = before_transpose(b, attention->input[KEY], columns_first),
            *value = attention->input[VALUE];
    if (!keys || value->shape.rank != RANK || attention->input[QUERY]->shape.rank != RANK ||
        keys->shape.dim[HEADS] != attention->shape.dim[HEADS])
        return false;
    const columns values = source_of((columns){value}, width_of(value));
    const int64_t projected = values.first, shared = width_of(keys) - projected;
    if (!projected || shared < 1 || projected + width_of(value) != width_of(values.node))
        return false;
    const columns head = source_of((columns){keys}, projected),
                  tail = source_of((columns){keys, projected}, shared);
    sw_node *by_head = before_transpose(b, values.node, heads_first),
            *rotary = before_repeat(b, tail.node);
    if (head.node != values.node || head.first || !by_head || !rotary || width_of(rotary) != shared)
        return false;
    const sw_node *product = sw_node_unshaped(by_head);
    if (!sw_node_is(product, "matmul") || product->input[1]->shape.rank != 2 ||
        !is_weight(product->input[1]) || !sw_contracts_as(b, product, "...k,kn->...n") ||
        width_of(product) != keys->shape.dim[HEADS] * width_of(values.node))
        return false;
    *out = (latent_parts){product->input[0], rotary, product->input[1], projected};
    return out->latent->dtype == rotary->dtype;
}

static sw_node *join_parts(sw_builder *b, const latent_parts *parts)
{
    sw_shape shape = parts->rotary->shape;
    shape.dim[COLUMNS] = width_of(parts->latent);
    return sw_build_concat(
        b, (sw_node *[]){sw_build_reshape(b, parts->latent, &shape), parts->rotary}, 2, COLUMNS);
}

sw_node *sw_latent_cache(sw_builder *b, const sw_node *attention)
{
    latent_parts parts;
    return find_parts(&parts, b, attention) ? join_parts(b, &parts) : NULL;
}

sw_node *sw_absorb_latents(sw_builder *b, const sw_node *attention)
{
    latent_parts parts;
    if (!find_parts(&parts, b, attention))
        return NULL;
    sw_node *query = attention->input[QUERY], *cache = join_parts(b, &parts);
    const int64_t latent = width_of(parts.latent), own = parts.key_columns,
                  values = width_of(attention);
    sw_node *weight = sw_build_reshape(
        b, parts.weight, &(sw_shape){3, {latent, attention->shape.dim[HEADS], own + values}});
    sw_node *absorbed = sw_build_einsum(b, "bhpk,lhk->bhpl",
                                        (sw_node *[]){sw_build_slice(b, query, COLUMNS, 0, own, 1),
                                                      sw_build_slice(b, weight, 2, 0, own, 1)},
                                        2);
    query = sw_build_concat(
        b,
        (sw_node *[]){absorbed, sw_build_slice(b, query, COLUMNS, own, width_of(parts.rotary), 1)},
        2, COLUMNS);
    sw_node *mixed = sw_build_attention_with(
        b, query, sw_build_transpose(b, cache, (int[]){0, 1, 3, 2}), cache, attention->input[MASK],
        &(sw_attention_settings){.sinks = attention->input_count > SINKS ? attention->input[SINKS]
                                                                         : NULL});
    if (mixed)
        mixed->attributes = attention->attributes;
    return sw_build_einsum(b, "bhpl,lhv->bhpv",
                           (sw_node *[]){sw_build_slice(b, mixed, COLUMNS, 0, latent, 1),
                                         sw_build_slice(b, weight, 2, own, values, 1)},
                           2);
}
