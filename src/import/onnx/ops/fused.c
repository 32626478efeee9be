/* fused.c - ONNX Runtime's fused activations, normalisations and products, taken apart. */
#include "import/onnx/codes.h"
#include "import/onnx/compose.h"

static sw_node *biased_activation(sw_call *c)
{
    return SW_MAP(c->b, c->row->function, sw_call_add_any(c, c->input[0], c->input[1]));
}

static sw_node *quick_gelu(sw_call *c)
{
    return sw_call_swish(c, c->input[0], sw_call_float(c, "alpha", 1.702F));
}

/* Over the last axis, by the mean square alone if there is no centring. */
static sw_node *normalise(sw_call *c, sw_node *x, sw_node *gain, sw_node *bias, bool centres)
{
    double epsilon = sw_call_float(c, "epsilon", 1e-12F);
    if (!x || !x->shape.rank)
        return sw_build_fail(c->b, "it cannot normalise a scalar");
    unsigned last = 1U << (x->shape.rank - 1);
    if (!centres)
        return sw_build_rms_norm(c->b, x, gain, last, epsilon);
    return sw_build_layer_norm(c->b, x, gain, bias ? bias : sw_build_scalar(c->b, x->dtype, 0),
                               last, epsilon);
}

static sw_node *skip_norm(sw_call *c)
{
    enum { INPUT, SKIP, GAIN, OFFSET, SUM = 3 };
    bool centres = c->row->variant;
    sw_node *x = sw_call_add_any(c, c->input[INPUT], c->input[OFFSET + centres]);
    c->output[SUM] = SW_MAP(c->b, "add", x, c->input[SKIP]);
    return normalise(c, c->output[SUM], c->input[GAIN], c->input[OFFSET], centres);
}

static sw_node *embed_and_normalise(sw_call *c)
{
    enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAIN, OFFSET, MASK, POSITION_IDS };
    enum { LENGTHS = 1, SUM };
    if (!sw_call_has_inputs(c, WORDS, SEGMENTS) || !sw_call_has_inputs(c, GAIN, MASK) ||
        !sw_call_has_rank(c, WORD_IDS, 2, 2) || !sw_call_has_rank(c, WORDS, 2, 2) ||
        !sw_call_has_rank(c, POSITIONS, 2, 2))
        return NULL;
    const int64_t *size = c->input[WORD_IDS]->shape.dim;
    sw_node *sum = sw_build_gather(c->b, c->input[WORDS], c->input[WORD_IDS], 0);
    sum = SW_MAP(c->b, "add", sum,
                 c->input[POSITION_IDS]
                     ? sw_build_gather(c->b, c->input[POSITIONS], c->input[POSITION_IDS], 0)
                     : sw_build_slice(c->b, c->input[POSITIONS], 0, 0, size[1], 1));
    if (c->input[SEGMENT_IDS] && c->input[SEGMENTS] && sw_call_has_rank(c, SEGMENTS, 2, 2))
        sum = SW_MAP(c->b, "add", sum,
                     sw_build_gather(c->b, c->input[SEGMENTS], c->input[SEGMENT_IDS], 0));
    c->output[SUM] = sum;
    c->output[LENGTHS] =
        c->input[MASK] ? sw_build_reduce(c->b, SW_SUM, SW_INPUT_OF_SHAPE(c, MASK, size[0], size[1]),
                                         1U << 1, false)
                       : sw_build_fill(c->b, SW_I32, &(sw_shape){1, {size[0]}}, 0);
    return normalise(c, sum, c->input[GAIN], c->input[OFFSET], true);
}

static sw_node *matrices(sw_call *c, int input, const char *transposed)
{
    sw_node *x = c->input[input];
    int last = x->shape.rank - 1;
    return last > 0 && sw_call_int(c, transposed, 0) ? sw_call_swap(c, x, last - 1, last) : x;
}

static sw_node *fused_matmul(sw_call *c)
{
    if (sw_call_int(c, "transBatchA", 0) || sw_call_int(c, "transBatchB", 0))
        return sw_call_unsupported(c, "transposing the batch is not supported");
    sw_node *left = matrices(c, 0, "transA"),
            *y = sw_build_matmul(c->b, left, matrices(c, 1, "transB"));
    double alpha = sw_call_float(c, "alpha", 1);
    return alpha == 1 ? y : sw_call_with(c, "mul", y, alpha);
}

/* Each row's bytes hold several numbers, the first in the low bits. Gives [rows, count]. */
static sw_node *unpacked(sw_call *c, sw_node *bytes, int64_t rows, int64_t count, int64_t bits)
{
    int64_t width = sw_shape_elements(&bytes->shape) / rows;
    sw_node *x = sw_call_spread_bits(c, SW_RESHAPE(c, bytes, rows, width), (int)bits);
    return sw_build_cast(c->b, sw_build_slice(c->b, x, 1, 0, count, 1), c->input[0]->dtype);
}

static sw_node *packed_matmul(sw_call *c)
{
    enum { INPUT, LEVELS, SCALES, ZEROS, GROUPS, BIAS };
    int64_t depth = sw_call_int(c, "K", 0), rows = sw_call_int(c, "N", 0);
    int64_t bits = sw_call_int(c, "bits", 4), block = sw_call_int(c, "block_size", 0);
    if (c->input[GROUPS] || (bits != 2 && bits != 4 && bits != 8))
        return sw_call_unsupported(c, "only 2, 4 and 8 bits are supported, without g_idx");
    if (SW_MIN(SW_MIN(depth, rows), block) < 1 || SW_MAX(depth, block) > INT32_MAX)
        return sw_build_fail(c->b, "K, N or block_size is out of range");
    int64_t blocks = (depth + block - 1) / block;
    sw_node *weight = SW_RESHAPE(c, unpacked(c, c->input[LEVELS], rows, blocks * block, bits), rows,
                                 blocks, block);
    sw_node *zeros = c->input[ZEROS];
    if (zeros && zeros->dtype == SW_U8)
        zeros = unpacked(c, zeros, rows, blocks, bits);
    weight = zeros ? SW_MAP(c->b, "sub", weight, SW_RESHAPE(c, zeros, rows, blocks, 1))
                   : sw_call_with(c, "sub", weight, 1 << (bits - 1));
    weight = SW_MAP(c->b, "mul", weight, SW_RESHAPE(c, c->input[SCALES], rows, blocks, 1));
    weight = sw_build_slice(c->b, SW_RESHAPE(c, weight, rows, blocks * block), 1, 0, depth, 1);
    return sw_call_add_any(c, sw_build_matmul(c->b, c->input[INPUT], sw_call_swap(c, weight, 0, 1)),
                           c->input[BIAS]);
}

const sw_onnx_row sw_onnx_fused_rows[] = {
    {"BiasGelu", biased_activation, 2, 2, .function = "gelu"},
    {"EmbedLayerNormalization", embed_and_normalise, 1, 9, "epsilon mask_index_type"},
    {"FastGelu", biased_activation, 1, 2, .function = "gelu_tanh"},
    {"FusedMatMul", fused_matmul, 2, 2, "alpha transA transB transBatchA transBatchB"},
    {"Gelu", biased_activation, 1, 1, .function = "gelu"},
    {"MatMulNBits", packed_matmul, 3, 6, "K N accuracy_level bits block_size"},
    {"QuickGelu", quick_gelu, 1, 1, "alpha"},
    {"SkipLayerNormalization", skip_norm, 3, 5, "epsilon", .variant = true},
    {"SkipSimplifiedLayerNormalization", skip_norm, 3, 4, "epsilon"},
    {0},
};
