#include "import/onnx/ops/heads.h"

#include <inttypes.h>
#include <math.h>

sw_node *sw_heads_apart(sw_call *c, sw_node *x, int64_t heads)
{
    if (!x || x->shape.rank == 4)
        return x;
    const int64_t *size = x->shape.dim;
    if (x->shape.rank != 3 || heads < 1 || size[2] % heads)
        return sw_build_fail(c->b, "the shape %s does not divide into %" PRId64 " heads",
                             sw_shape_text(c->scratch, &x->shape), heads);
    return sw_call_swap(c, SW_RESHAPE(c, x, size[0], size[1], heads, size[2] / heads), 1, 2);
}

sw_node *sw_heads_together(sw_call *c, sw_node *x)
{
    if (!x)
        return NULL;
    const int64_t *size = x->shape.dim;
    return SW_RESHAPE(c, sw_call_swap(c, x, 1, 2), size[0], size[SW_SEQUENCE],
                      size[SW_HEADS] * size[SW_DEPTH]);
}

sw_node *sw_heads_after(sw_call *c, sw_node *past, sw_node *latest)
{
    return past ? sw_build_concat(c->b, (sw_node *[]){past, latest}, 2, SW_SEQUENCE) : latest;
}

sw_node *sw_heads_per_sample(sw_call *c, sw_node *vector)
{
    return sw_call_along(c, sw_build_cast(c->b, vector, SW_I64), 0, 4);
}

static sw_node *repeat_heads(sw_call *c, sw_node *x, int64_t heads)
{
    const int64_t *size = x->shape.dim;
    if (size[SW_HEADS] == heads)
        return x;
    if (!size[SW_HEADS] || heads % size[SW_HEADS])
        return sw_build_fail(c->b, "%" PRId64 " query heads cannot share %" PRId64 " key heads",
                             heads, size[SW_HEADS]);
    sw_shape grouped = sw_call_shape(c,
                                     (int64_t[]){size[0], size[SW_HEADS], heads / size[SW_HEADS],
                                                 size[SW_SEQUENCE], size[SW_DEPTH]},
                                     5);
    x = SW_RESHAPE(c, x, size[0], size[SW_HEADS], 1, size[SW_SEQUENCE], size[SW_DEPTH]);
    return SW_RESHAPE(c, sw_build_expand(c->b, x, &grouped), size[0], heads, size[SW_SEQUENCE],
                      size[SW_DEPTH]);
}

static sw_node *hide_unless(sw_call *c, sw_node *visible, sw_node *mask)
{
    return sw_call_keep(c, visible, mask, -INFINITY);
}

/* The key that lies `shift` after each query's own. */
static sw_node *frontier(sw_call *c, const sw_attending *a, double shift)
{
    sw_node *rows =
        sw_build_iota(c->b, SW_I64, a->query->shape.dim[SW_SEQUENCE], (double)a->past + shift, 1);
    return sw_call_add_any(c, sw_call_along(c, rows, 0, 2), a->pasts);
}

static sw_node *limited_mask(sw_call *c, const sw_attending *a, bool is_plain_causal,
                             bool has_window)
{
    sw_node *mask = a->mask ? a->mask : sw_build_scalar(c->b, a->query->dtype, 0);
    sw_node *keys = sw_call_positions(c, a->key->shape.dim[SW_SEQUENCE], 0, 1);
    if (a->ahead >= 0 && !is_plain_causal)
        mask = hide_unless(c, SW_MAP(c->b, "less_equal", keys, frontier(c, a, (double)a->ahead)),
                           mask);
    if (a->behind >= 0 && !has_window)
        mask = hide_unless(
            c, SW_MAP(c->b, "greater_equal", keys, frontier(c, a, -(double)a->behind)), mask);
    return a->lengths ? hide_unless(c, SW_MAP(c->b, "less", keys, a->lengths), mask) : mask;
}

sw_node *sw_heads_attend(sw_call *c, const sw_attending *a)
{
    if (sw_call_failed(c))
        return NULL;
    const int64_t *size = a->query->shape.dim;
    double scale = a->scale != 0 ? a->scale : 1 / sqrt((double)size[SW_DEPTH]);
    /* The first set of passes fused neither a soft cap nor a window. */
    const bool fused = (a->cap <= 0 || c->pass_set >= 2 || a->sinks || a->chunk) && !a->stages;
    const bool causal = fused && !a->ahead && !a->past && !a->pasts;
    const bool has_window = causal && a->behind >= 0 && c->pass_set >= 2;
    sw_node *key = sw_call_swap(c, repeat_heads(c, a->key, size[SW_HEADS]), SW_SEQUENCE, SW_DEPTH);
    sw_node *value = repeat_heads(c, a->value, size[SW_HEADS]),
            *mask = limited_mask(c, a, causal, has_window);
    if (fused) {
        const sw_attention_settings settings = {
            scale,
            causal,
            .chunk = a->chunk,
            .dropout = a->dropout,
            .soft_cap = fmax(a->cap, 0),
            .sliding_window = has_window ? SW_MIN(a->behind, size[SW_SEQUENCE]) + 1 : 0,
            .sinks = a->sinks ? SW_RESHAPE(c, a->sinks, size[SW_HEADS], 1, 1) : NULL};
        return sw_build_attention_with(c->b, a->query, key, value, mask, &settings);
    }
    sw_node *unread[SW_STAGES], **stage = a->stages ? a->stages : unread;
    sw_node *scores = sw_call_with(c, "mul", sw_build_matmul(c->b, a->query, key), scale);
    stage[SW_RAW_SCORES] = scores;
    if (a->cap > 0)
        scores = sw_call_with(c, "mul",
                              SW_MAP(c->b, "tanh", sw_call_with(c, "div", scores, a->cap)), a->cap);
    stage[SW_CAPPED_SCORES] = scores;
    stage[SW_MASKED_SCORES] = SW_MAP(c->b, "add", scores, mask);
    sw_node *weights = sw_build_softmax(c->b, stage[SW_MASKED_SCORES], 1U << SW_DEPTH);
    sw_node *sees_nothing = SW_MAP(c->b, "is_nan", weights);
    stage[SW_WEIGHTS] =
        SW_MAP(c->b, "where", sees_nothing, sw_build_scalar(c->b, a->query->dtype, 0), weights);
    return sw_build_matmul(c->b, stage[SW_WEIGHTS], value);
}

/* Reads the depth as [rows, columns], and writes it out by columns. */
static sw_node *shuffle_depth(sw_call *c, sw_node *x, int64_t rows, int64_t columns)
{
    if (!x)
        return NULL;
    sw_node *grid = SW_RESHAPE(c, x, x->shape.dim[0], x->shape.dim[SW_HEADS],
                               x->shape.dim[SW_SEQUENCE], rows, columns);
    return sw_build_reshape(c->b, sw_build_transpose(c->b, grid, (int[]){0, 1, 2, 4, 3}),
                            &x->shape);
}

static sw_node *for_both_halves(sw_call *c, sw_node *table)
{
    table = sw_call_new_axis(c, table, SW_HEADS);
    return sw_build_concat(c->b, (sw_node *[]){table, table}, 2, SW_DEPTH);
}

sw_node *sw_heads_rotate(sw_call *c, sw_node *x, sw_node *cosine, sw_node *sine, bool interleaved)
{
    if (sw_call_failed(c))
        return NULL;
    int64_t depth = x->shape.dim[SW_DEPTH], pairs = cosine->shape.dim[2];
    if (cosine->shape.rank != 3 || !sw_shape_equal(&cosine->shape, &sine->shape) || pairs < 1 ||
        2 * pairs > depth)
        return sw_build_fail(c->b, "angles of shape %s cannot rotate %" PRId64 " features",
                             sw_shape_text(c->scratch, &cosine->shape), depth);
    cosine = for_both_halves(c, cosine);
    sine = for_both_halves(c, sine);
    sw_node *y = sw_build_slice(c->b, x, SW_DEPTH, 0, 2 * pairs, 1);
    y = sw_build_rotary(c->b, interleaved ? shuffle_depth(c, y, pairs, 2) : y, cosine, sine);
    y = interleaved ? shuffle_depth(c, y, 2, pairs) : y;
    if (2 * pairs == depth)
        return y;
    sw_node *rest = sw_build_slice(c->b, x, SW_DEPTH, 2 * pairs, depth - 2 * pairs, 1);
    return sw_build_concat(c->b, (sw_node *[]){y, rest}, 2, SW_DEPTH);
}
