/* attention.c - ONNX's own Attention and RotaryEmbedding, and the Attention of our domain. */
#include "import/onnx/ops/heads.h"

#include <inttypes.h>
#include <math.h>

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, VALID_KEYS };
enum { PRESENT_KEY = 1, PRESENT_VALUE, SCORES };

static sw_node *separate_heads(sw_call *c, int input, const char *attribute)
{
    return sw_call_has_rank(c, input, 3, 4)
               ? sw_heads_apart(c, c->input[input], sw_call_int(c, attribute, 0))
               : NULL;
}

/* Gives the result the rank of the first input. */
static sw_node *merge_heads(sw_call *c, sw_node *y)
{
    return c->input[0]->shape.rank == 4 ? y : sw_heads_together(c, y);
}

static sw_node *with_past(sw_call *c, int input, int past)
{
    sw_node *latest = separate_heads(c, input, "kv_num_heads");
    return !c->input[past] || sw_call_has_rank(c, past, 4, 4)
               ? sw_heads_after(c, c->input[past], latest)
               : NULL;
}

/* A mask that is too short hides the keys past its end. */
static sw_node *additive_mask(sw_call *c, int64_t keys)
{
    sw_node *mask = c->input[MASK];
    sw_dtype dtype = c->input[QUERY]->dtype;
    if (!mask || !sw_call_has_rank(c, MASK, 0, 4))
        return NULL;
    int last = mask->shape.rank - 1;
    int64_t width = last < 0 ? 1 : mask->shape.dim[last];
    mask = mask->dtype == SW_BOOL
               ? sw_call_keep(c, mask, sw_build_scalar(c->b, dtype, 0), -INFINITY)
               : sw_build_cast(c->b, mask, dtype);
    return width > 1 && width < keys ? sw_build_pad(c->b, mask, last, 0, keys - width, -INFINITY)
                                     : mask;
}

static sw_node *attention(sw_call *c)
{
    sw_node *stages[SW_STAGES] = {0};
    sw_attending a = {separate_heads(c, QUERY, "q_num_heads"),
                      .stages = c->wanted[SCORES] ? stages : NULL};
    a.key = c->output[PRESENT_KEY] = with_past(c, KEY, PAST_KEY);
    a.value = c->output[PRESENT_VALUE] = with_past(c, VALUE, PAST_VALUE);
    int64_t shown = sw_call_int(c, "qk_matmul_output_mode", SW_RAW_SCORES);
    if (!a.query || !a.key || !a.value || shown < 0 || shown >= SW_STAGES)
        return sw_build_fail(c->b, "qk_matmul_output_mode must be from 0 to 3");
    a.mask = additive_mask(c, a.key->shape.dim[SW_SEQUENCE]);
    a.scale = sw_call_float(c, "scale", 0);
    a.cap = sw_call_float(c, "softcap", 0);
    a.behind = sw_call_int(c, "left_window_size", -1);
    a.ahead = sw_call_int(c, "is_causal", 0) ? 0 : sw_call_int(c, "right_window_size", -1);
    if (c->input[VALID_KEYS])
        a.lengths = sw_heads_per_sample(c, SW_INPUT_OF_SHAPE(c, VALID_KEYS, a.query->shape.dim[0]));
    if (c->input[PAST_KEY])
        a.past = c->input[PAST_KEY]->shape.dim[SW_SEQUENCE];
    else
        a.pasts = sw_call_with(c, "sub", a.lengths, (double)a.query->shape.dim[SW_SEQUENCE]);
    sw_node *y = sw_heads_attend(c, &a);
    c->output[SCORES] = stages[shown];
    return merge_heads(c, y);
}

/* As ONNX's, on four axes and without a cache, but with sinks and chunks. */
static sw_node *own_attention(sw_call *c)
{
    enum { SINKS = MASK + 1 };
    for (int i = QUERY; i <= VALUE; i++)
        if (!sw_call_has_rank(c, i, 4, 4))
            return NULL;
    sw_attending a = {c->input[QUERY], c->input[KEY], c->input[VALUE]};
    a.mask = additive_mask(c, a.key->shape.dim[SW_SEQUENCE]);
    a.sinks = c->input[SINKS] ? sw_build_cast(c->b, c->input[SINKS], a.query->dtype) : NULL;
    a.scale = sw_call_float(c, "scale", 0);
    a.cap = sw_call_float(c, "softcap", 0);
    a.behind = sw_call_int(c, "left_window_size", -1);
    a.ahead = sw_call_int(c, "is_causal", 0) ? 0 : -1;
    a.chunk = sw_call_int(c, "chunk_size", 0);
    return sw_heads_attend(c, &a);
}

const sw_onnx_row sw_onnx_own_attention_row = {
    "Attention", own_attention, 3, 5, "chunk_size is_causal left_window_size scale softcap"};

static sw_node *angle_table(sw_call *c, int input, int64_t turned)
{
    sw_node *table = c->input[input], *positions = c->input[3];
    if (positions ? !sw_call_has_rank(c, input, 2, 2) || !sw_call_has_rank(c, 3, 2, 2)
                  : !sw_call_has_rank(c, input, 3, 3))
        return NULL;
    if (2 * table->shape.dim[table->shape.rank - 1] != turned)
        return sw_build_fail(c->b, "'%s', of shape %s, cannot rotate %" PRId64 " features",
                             c->node->input[input], sw_shape_text(c->scratch, &table->shape),
                             turned);
    return positions ? sw_build_gather(c->b, table, positions, 0) : table;
}

static sw_node *rotary_embedding(sw_call *c)
{
    sw_node *x = separate_heads(c, 0, "num_heads");
    if (!x)
        return NULL;
    int64_t turned = sw_call_int(c, "rotary_embedding_dim", 0);
    turned = turned ? turned : x->shape.dim[SW_DEPTH];
    sw_node *cosine = angle_table(c, 1, turned), *sine = angle_table(c, 2, turned);
    return merge_heads(c, sw_heads_rotate(c, x, cosine, sine, sw_call_int(c, "interleaved", 0)));
}

const sw_onnx_row sw_onnx_attention_rows[] = {
    {"Attention", attention, 3, 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision"},
    {"RotaryEmbedding", rotary_embedding, 3, 4, "interleaved num_heads rotary_embedding_dim",
     SW_OPERAND(1) | SW_OPERAND(2)},
    {0},
};
