/* fused_attention.c - ONNX Runtime's attention operators, and its rotary embedding. */
#include "import/onnx/ops/heads.h"

#include <inttypes.h>

static int64_t heads(sw_call *c)
{
    return sw_call_int(c, "num_heads", 0);
}

/* Which keys count: as lengths [batch], as ends and then starts [2 * batch], or as flags
 * [batch, keys] or [batch, rows, keys]. */
static sw_node *visible_keys(sw_call *c, sw_node *given, int64_t batch, int64_t keys)
{
    const sw_shape *shape = &given->shape;
    if (shape->rank == 2 || shape->rank == 3) {
        sw_node *flags = sw_call_new_axis(c, sw_call_with(c, "greater", given, 0), SW_HEADS);
        return shape->rank == 2 ? sw_call_new_axis(c, flags, SW_SEQUENCE) : flags;
    }
    if (shape->rank != 1 || (shape->dim[0] != batch && shape->dim[0] != 2 * batch))
        return sw_call_unsupported(c, "a mask of shape %s is not supported",
                                   sw_shape_text(c->scratch, shape));
    sw_node *positions = sw_call_positions(c, keys, 0, 1);
    sw_node *ends = sw_heads_per_sample(c, sw_build_slice(c->b, given, 0, 0, batch, 1));
    sw_node *visible = SW_MAP(c->b, "less", positions, ends);
    if (shape->dim[0] == batch)
        return visible;
    sw_node *starts = sw_heads_per_sample(c, sw_build_slice(c->b, given, 0, batch, batch, 1));
    return SW_MAP(c->b, "and", visible, SW_MAP(c->b, "greater_equal", positions, starts));
}

/* A hidden key's score is lowered by a finite amount. */
static sw_node *attend_masked(sw_call *c, sw_attending *a, sw_node *padding, sw_node *bias)
{
    if (sw_call_int(c, "do_rotary", 0) || sw_call_int(c, "past_present_share_buffer", 0))
        return sw_call_unsupported(c, "do_rotary and past_present_share_buffer are not supported");
    if (!a->query || !a->key || sw_call_failed(c))
        return NULL;
    a->scale = sw_call_float(c, "scale", 0);
    a->behind = -1;
    a->ahead = sw_call_int(c, "unidirectional", 0) && a->query->shape.dim[SW_SEQUENCE] > 1 ? 0 : -1;
    a->mask = bias;
    if (padding) {
        sw_node *visible =
            visible_keys(c, padding, a->query->shape.dim[0], a->key->shape.dim[SW_SEQUENCE]);
        sw_node *lowered = sw_call_keep(c, visible, sw_build_scalar(c->b, a->query->dtype, 0),
                                        sw_call_float(c, "mask_filter_value", -10000));
        a->mask = sw_call_add_any(c, lowered, bias);
    }
    return sw_heads_together(c, sw_heads_attend(c, a));
}

static sw_node *projecting_attention(sw_call *c)
{
    enum { INPUT, WEIGHTS, BIAS, PADDING, PAST, SCORE_BIAS };
    if (!sw_call_has_rank(c, INPUT, 3, 3) || !sw_call_has_rank(c, WEIGHTS, 2, 2) ||
        (c->input[PAST] && !sw_call_has_rank(c, PAST, 5, 5)))
        return NULL;
    sw_integers widths = sw_call_integers(c, "qkv_hidden_sizes", SW_NO_INPUT);
    if (widths.count && !sw_call_has_count(c, "qkv_hidden_sizes", widths.count, 3))
        return NULL;
    sw_node *all = sw_call_add_any(c, sw_build_matmul(c->b, c->input[INPUT], c->input[WEIGHTS]),
                                   c->input[BIAS]);
    sw_node *part[3] = {0};
    for (int64_t i = 0, start = 0; i < 3 && !sw_call_failed(c); i++) {
        int64_t width = widths.count ? widths.at[i] : c->input[WEIGHTS]->shape.dim[1] / 3;
        part[i] = sw_heads_apart(c, sw_build_slice(c->b, all, 2, start, width, 1), heads(c));
        if (i && c->input[PAST])
            part[i] = sw_heads_after(c, sw_call_pick(c, c->input[PAST], 0, i - 1), part[i]);
        start += part[i] ? width : 0;
    }
    if (c->wanted[1])
        c->output[1] = sw_call_stack(c, &(sw_nodes){part + 1, 2, 2}, 0);
    sw_attending a = {part[0], part[1], part[2],
                      .past = c->input[PAST] ? c->input[PAST]->shape.dim[3] : 0};
    return attend_masked(c, &a, c->input[PADDING], c->input[SCORE_BIAS]);
}

/* Keys and values that come with their heads apart have had their bias. */
static sw_node *multi_head_attention(sw_call *c)
{
    enum { BIAS = 3, PADDING, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, INDIRECTION };
    if (!c->input[1] || !c->input[2] || c->input[PAST_LENGTH] || c->input[INDIRECTION])
        return sw_call_unsupported(c, "packed inputs and shared caches are not supported");
    sw_node *part[3];
    for (int i = 0; i < 3; i++) {
        sw_node *x = c->input[i], *past = i ? c->input[PAST_KEY + i - 1] : NULL;
        if (!sw_call_has_rank(c, i, 3, i ? 4 : 3) ||
            (past && !sw_call_has_rank(c, PAST_KEY + i - 1, 4, 4)))
            return NULL;
        if (c->input[BIAS] && x->shape.rank == 3 && sw_call_has_rank(c, BIAS, 1, 1))
            x = SW_MAP(c->b, "add", x,
                       sw_build_slice(c->b, c->input[BIAS], 0, i * c->input[0]->shape.dim[2],
                                      x->shape.dim[2], 1));
        c->output[i] = part[i] = sw_heads_after(c, past, sw_heads_apart(c, x, heads(c)));
    }
    sw_attending a = {part[0], part[1], part[2],
                      .past = c->input[PAST_KEY] ? c->input[PAST_KEY]->shape.dim[SW_SEQUENCE] : 0};
    return attend_masked(c, &a, c->input[PADDING], c->input[SCORE_BIAS]);
}

/* The tables are inputs `cosines` and the next. Positions are [batch or 1, sequence]. */
static sw_node *rotate_at(sw_call *c, sw_node *x, int cosines, sw_node *positions,
                          const char *interleaved)
{
    if (!sw_call_has_inputs(c, cosines, cosines + 2) || !sw_call_has_rank(c, cosines, 2, 2) ||
        !sw_call_has_rank(c, cosines + 1, 2, 2))
        return NULL;
    sw_node *cosine = sw_build_gather(c->b, c->input[cosines], positions, 0);
    sw_node *sine = sw_build_gather(c->b, c->input[cosines + 1], positions, 0);
    return sw_heads_rotate(c, x, cosine, sine, sw_call_int(c, interleaved, 0));
}

static sw_node *counting_from(sw_call *c, sw_node *starts, int64_t count)
{
    return sw_call_add_any(c, sw_call_positions(c, count, 0, 1), sw_call_along(c, starts, 0, 2));
}

static sw_node *rotary_embedding(sw_call *c)
{
    enum { INPUT, POSITIONS, COSINES };
    sw_node *x = c->input[INPUT], *positions = c->input[POSITIONS];
    int64_t turned = 2 * c->input[COSINES]->shape.dim[1],
            asked = sw_call_int(c, "rotary_embedding_dim", 0);
    if (!sw_call_has_rank(c, INPUT, 3, 4) || !sw_call_has_rank(c, COSINES, 2, 2))
        return NULL;
    if (sw_call_int(c, "is_packed_batching", 0) || sw_call_float(c, "scale", 1) != 1 ||
        (asked && asked != turned))
        return sw_call_unsupported(c, "packed batches, a scale and wider tables are not supported");
    x = sw_heads_apart(c, x, heads(c) ? heads(c) : x->shape.dim[2] / SW_MAX(turned, 1));
    if (x && positions->shape.rank < 2)
        positions = counting_from(c, SW_RESHAPE(c, positions, 1), x->shape.dim[SW_SEQUENCE]);
    x = rotate_at(c, x, COSINES, positions, "interleaved");
    return c->input[INPUT]->shape.rank == 4 ? x : sw_heads_together(c, x);
}

enum {
    QUERY,
    KEY,
    VALUE,
    CACHED_KEY,
    CACHED_VALUE,
    LAST_KEYS,
    TOTAL,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    SINKS
};

/* The query, key and value may lie side by side in the first input. */
static void read_grouped_heads(sw_call *c, sw_node *part[3])
{
    int64_t count[] = {heads(c), sw_call_int(c, "kv_num_heads", 0),
                       sw_call_int(c, "kv_num_heads", 0)};
    if (SW_MIN(count[0], count[1]) < 1 || SW_MAX(count[0], count[1]) > INT32_MAX) {
        sw_build_fail(c->b, "its numbers of heads are out of range");
    } else if (c->input[KEY]) {
        for (int i = 0; i < 3 && sw_call_has_inputs(c, i, i + 1) && sw_call_has_rank(c, i, 3, 3);
             i++)
            part[i] = sw_heads_apart(c, c->input[i], count[i]);
    } else if (sw_call_has_rank(c, QUERY, 3, 3)) {
        sw_node *all = sw_heads_apart(c, c->input[QUERY], count[0] + 2 * count[1]);
        for (int64_t i = 0, start = 0; i < 3; start += count[i++])
            part[i] = sw_build_slice(c->b, all, SW_HEADS, start, count[i], 1);
    }
}

/* Each sample keeps its own past, and then has the latest, and then zeros. */
static sw_node *extended_cache(sw_call *c, sw_node *cache, sw_node *latest, sw_node *pasts,
                               int64_t length)
{
    if (!latest)
        return NULL;
    sw_shape shape = latest->shape;
    int64_t count = shape.dim[SW_SEQUENCE];
    if (!pasts || !cache)
        return sw_build_pad(c->b, latest, SW_SEQUENCE, 0, length - count, 0);
    shape.dim[SW_SEQUENCE] = length;
    sw_node *offset = SW_MAP(c->b, "sub", sw_call_positions(c, length, SW_SEQUENCE, 4), pasts);
    sw_node *source = sw_build_expand(c->b, sw_call_clip(c, offset, 0, (double)count - 1), &shape);
    latest = sw_build_gather_elements(c->b, latest, source, SW_SEQUENCE);
    latest = sw_call_keep(c, sw_call_with(c, "less", offset, (double)count), latest, 0);
    cache = sw_build_pad(c->b, cache, SW_SEQUENCE, 0, length - cache->shape.dim[SW_SEQUENCE], 0);
    return SW_MAP(c->b, "where", sw_call_with(c, "less", offset, 0), cache, latest);
}

static sw_node *group_query_attention(sw_call *c)
{
    sw_node *part[3] = {0}, *cache = c->input[CACHED_KEY];
    int64_t window = sw_call_int(c, "local_window_size", -1);
    const bool takes_sinks = c->pass_set >= 2, is_smooth = sw_call_int(c, "smooth_softmax", 0) > 0;
    for (int i = SINKS + takes_sinks; i < c->input_count; i++)
        if (c->input[i])
            return sw_call_unsupported(c, "input %d is not supported", i);
    if (is_smooth && !takes_sinks)
        return sw_call_unsupported(c, "smooth_softmax is not supported");
    read_grouped_heads(c, part);
    int64_t total = sw_to_integer(sw_call_scalar(c, "total_sequence_length", TOTAL, 0));
    if (!sw_call_has_inputs(c, cache ? CACHED_KEY : LAST_KEYS, TOTAL + 1) || !part[VALUE] ||
        (cache &&
         !(sw_call_has_rank(c, CACHED_KEY, 4, 4) && sw_call_has_rank(c, CACHED_VALUE, 4, 4))))
        return NULL;
    int64_t rows = part[QUERY]->shape.dim[SW_SEQUENCE],
            length = SW_MAX(total, cache ? cache->shape.dim[SW_SEQUENCE] : 0);
    if (total < rows)
        return sw_build_fail(c->b,
                             "its total length, %" PRId64 ", is less than its %" PRId64 " queries",
                             total, rows);
    sw_attending a = {.mask = c->input[SCORE_BIAS], .behind = window > 0 ? window - 1 : -1};
    a.scale = sw_call_float(c, "scale", 0);
    a.cap = sw_call_float(c, "softcap", 0);
    a.sinks = c->input[SINKS];
    if (is_smooth && !a.sinks) /* a sink of zero */
        a.sinks = sw_build_expand(c->b, sw_build_scalar(c->b, part[QUERY]->dtype, 0),
                                  &(sw_shape){1, {heads(c)}});
    a.lengths = sw_call_with(c, "add", sw_heads_per_sample(c, c->input[LAST_KEYS]), 1);
    a.pasts = total > rows ? sw_call_with(c, "sub", a.lengths, (double)rows) : NULL;
    for (int i = QUERY; i <= KEY && sw_call_int(c, "do_rotary", 0); i++) {
        sw_node *positions =
            c->input[POSITIONS]
                ? c->input[POSITIONS]
                : counting_from(c, a.pasts ? a.pasts : sw_build_scalar(c->b, SW_I64, 0), rows);
        part[i] = rotate_at(c, part[i], COSINES, positions, "rotary_interleaved");
    }
    a.query = part[QUERY];
    a.key = c->output[KEY] = extended_cache(c, cache, part[KEY], a.pasts, length);
    a.value = c->output[VALUE] =
        extended_cache(c, c->input[CACHED_VALUE], part[VALUE], a.pasts, length);
    return sw_heads_together(c, sw_heads_attend(c, &a));
}

#define MASKED "mask_filter_value num_heads scale unidirectional "

const sw_onnx_row sw_onnx_fused_attention_rows[] = {
    {"Attention", projecting_attention, 2, 7,
     MASKED "do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim"},
    {"GroupQueryAttention", group_query_attention, 1, SW_MOST_PLACES,
     "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax "
     "softcap",
     SW_OPERAND(TOTAL) | SW_OPERAND(COSINES) | SW_OPERAND(SINES)},
    {"MultiHeadAttention", multi_head_attention, 1, 10, MASKED},
    {"RotaryEmbedding", rotary_embedding, 4, 4,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
     SW_OPERAND(2) | SW_OPERAND(3)},
    {0},
};
