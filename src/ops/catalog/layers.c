/* Normalisations and attention by name. */
#include <math.h>

#include "ops/catalog/use.h"

static double epsilon(sw_use *u)
{
    return sw_use_number_in(u, "epsilon", 0, INFINITY);
}

static unsigned axes_from(int first, int rank)
{
    return (1U << rank) - (1U << first);
}

static sw_node *softmax(sw_use *u)
{
    unsigned axes = 1U << sw_use_axis(u, "axis", u->input[0]->shape.rank);
    return (u->op->variant ? sw_build_log_softmax : sw_build_softmax)(u->b, u->input[0], axes);
}

static sw_node *layer_norm(sw_use *u)
{
    int rank = u->input[0]->shape.rank, first = sw_use_axis(u, "begin_norm_axis", rank);
    return sw_build_layer_norm(u->b, u->input[0], u->input[1], u->input[2], axes_from(first, rank),
                               epsilon(u));
}

static sw_node *rms_norm(sw_use *u)
{
    int rank = u->input[0]->shape.rank, own = u->input[1]->shape.rank;
    if (!sw_use_requires(u, own >= 1 && own <= rank, 1, "the last dimensions of x"))
        return NULL;
    return sw_build_rms_norm(u->b, u->input[0], u->input[1], axes_from(rank - own, rank),
                             epsilon(u));
}

static sw_node *group_norm(sw_use *u)
{
    const sw_shape *shape = &u->input[0]->shape;
    sw_node *gain = sw_use_per_channel(u, 1), *bias = sw_use_per_channel(u, 2);
    int64_t groups = sw_use_integer(u, "num_groups", 1, SW_LARGEST_SETTING);
    if (!sw_use_requires(u, shape->dim[1] % groups == 0, 0, "equal groups of channels"))
        return NULL;
    sw_node *x = SW_SHAPED(u, u->input[0], shape->dim[0], groups,
                           sw_shape_span(shape, 1, shape->rank) / groups),
            *one = sw_use_scalar(u, 1);
    x = sw_build_layer_norm(u->b, x, one, sw_use_scalar(u, 0), 4, epsilon(u));
    return SW_EXPRESS(u, "add(mul(A, B), C)", sw_build_reshape(u->b, x, shape), gain, bias);
}

/* The running variance is the unbiased one. */
static sw_node *batch_norm(sw_use *u)
{
    sw_node *x = u->input[0], *given[4];
    for (int i = 0; i < SW_COUNT(given); i++)
        given[i] = sw_use_per_channel(u, 1 + i);
    sw_use_number_in(u, "momentum", 0, 1);
    if (!sw_use_flag(u, "is_training") || !sw_build_ok(u->b))
        return sw_use_express(u, "batch_norm(x, A, B, C, add(D, epsilon))", given);
    const int64_t channels = x->shape.dim[1], count = sw_shape_elements(&x->shape) / channels;
    const unsigned axes = axes_from(0, x->shape.rank) & ~2U;
    sw_node *mean = sw_build_mean(u->b, x, axes, true), *gap = SW_MAP(u->b, "sub", x, mean);
    sw_node *spread = sw_build_mean(u->b, SW_MAP(u->b, "mul", gap, gap), axes, false);
    spread =
        SW_MAP(u->b, "mul", spread, sw_use_scalar(u, (double)count / (double)SW_MAX(count - 1, 1)));
    sw_use_also(
        u, SW_EXPRESS(u, "add(mean, mul(sub(A, mean), momentum))", SW_SHAPED(u, mean, channels)));
    sw_use_also(u, SW_EXPRESS(u, "add(variance, mul(sub(A, variance), momentum))", spread));
    return sw_build_layer_norm(u->b, x, given[0], given[1], axes, epsilon(u));
}

/* Heads that share a key and a value get an axis of their own. */
static sw_node *by_group(sw_use *u, sw_node *x, int64_t groups)
{
    if (!sw_build_ok(u->b))
        return NULL;
    const int64_t *size = x->shape.dim, outer = SW_MIN(groups, size[1]);
    return SW_SHAPED(u, x, size[0], outer, size[1] / outer, size[2], size[3]);
}

/* The softmax of the scores, written out, with zeros for a row that sees no key. Each row's maximum
 * and sum become results. None of it is computed unless something reads it. */
static sw_node *written_weights(sw_use *u, sw_node *query, sw_node *key, sw_node *mask)
{
    enum { KEYS = 4 };
    const int64_t *size = u->input[0]->shape.dim;
    sw_node *scores = SW_EXPRESS(u, "mul(A, scale_value)", sw_build_matmul(u->b, query, key));
    scores = SW_MAP(u->b, "add", scores, mask);
    if (sw_use_flag(u, "causal"))
        scores = SW_EXPRESS(u, "where(less_equal(A, B), C, -inf)",
                            sw_use_positions(u, u->input[1]->shape.dim[2]),
                            sw_use_along(u, sw_use_positions(u, size[2]), 0, 2), scores);
    sw_node *most = sw_build_reduce(u->b, SW_MAXIMUM, scores, 1U << KEYS, true);
    sw_node *terms = SW_EXPRESS(u, "exp(sub(A, where(is_inf(B), 0, B)))", scores, most);
    sw_node *sum = sw_build_reduce(u->b, SW_SUM, terms, 1U << KEYS, true);
    sw_use_also(u, SW_SHAPED(u, most, size[0], size[1], size[2]));
    sw_use_also(u, SW_SHAPED(u, sum, size[0], size[1], size[2]));
    return SW_EXPRESS(u, "div(A, where(nonzero(B), B, 1))", terms, sum);
}

static sw_node *attention(sw_use *u)
{
    const int64_t *size = u->input[0]->shape.dim, groups = u->input[1]->shape.dim[1];
    sw_use_requires(u, size[1] % groups == 0, 1, "heads that divide the query's");
    sw_use_requires(u, u->input[2]->shape.dim[1] == groups, 2, "the key's heads");
    sw_node *query = by_group(u, u->input[0], groups),
            *key = SW_ORDERED(u, by_group(u, u->input[1], groups), 0, 1, 2, 4, 3),
            *value = by_group(u, u->input[2], groups), *mask = sw_use_scalar(u, 0);
    if (u->input_count > 3) {
        int64_t heads = u->input[3]->shape.dim[1];
        sw_use_requires(u, heads == 1 || heads == size[1], 3, "one head, or the query's");
        mask = by_group(u, SW_EXPRESS(u, "where(mask, -inf, 0)", NULL), groups);
    }
    double scale = sw_use_number(u, "scale_value");
    if (u->input_count > 4) {
        int64_t heads = u->input[4]->shape.dim[1];
        sw_use_requires(u, heads == 1 || heads == size[1], 4, "one head, or the query's");
        sw_node *shift = by_group(u, SW_EXPRESS(u, "mul(real_shift, scale_value)", NULL), groups);
        mask = SW_MAP(u->b, "add", mask, shift);
    }
    sw_node *weights = written_weights(u, query, key, mask);
    sw_node *result =
        sw_use_number_in(u, "keep_prob", 0, 1) < 1
            ? sw_build_matmul(u->b, sw_use_dropout(u, weights, NULL), value)
            : sw_build_attention(u->b, query, key, value, mask, scale, sw_use_flag(u, "causal"));
    return SW_SHAPED(u, result, size[0], size[1], size[2], u->input[2]->shape.dim[3]);
}

static sw_node *rotary(sw_use *u)
{
    return sw_build_rotary(u->b, u->input[0], u->input[1], u->input[2]);
}

/* clang-format off */
const sw_operator sw_named_layers[] = {
    {"BatchNorm",  "x:f[4,6,8] scale:F[6] bias:F[6] mean:F[6] variance:F[6]", "epsilon=1e-5 is_training=0 momentum=0.1",
                   "x normalised along axis 1; in training, by the batch, and then the new mean and variance",
                   "BatchNormalization epsilon=float:epsilon", batch_norm},
    {"FlashAttentionScore", "query:F[2,4,8,6] key:F[2,2,8,6] value:F[2,2,8,6] mask:B[2,1,8,8]? real_shift:F[2,4,8,8]?",
                   "scale_value=1 causal=0 keep_prob=1 seed=0",
                   "attention on [B,H,S,D], with grouped heads; a true mask hides a key, and the shift is added before scaling; each softmax's maximum; its sum", NULL, attention},
    {"GroupNorm",  "x:f[4,6,8] gamma:F[6] beta:F[6]", "num_groups:2 epsilon=1e-5", "x normalised within each group of channels",
                   "GroupNormalization num_groups=int:num_groups epsilon=float:epsilon", group_norm},
    {"LayerNorm",  "x:f[4,6] gamma:f[6] beta:f[6]", "begin_norm_axis=-1 epsilon=1e-7", "x normalised over the axes from that one on",
                   "LayerNormalization axis=int:begin_norm_axis epsilon=float:epsilon", layer_norm},
    {"LogSoftmax", "x:f[4,6]", "axis=-1", "the logarithm of the softmax", "LogSoftmax axis=int:axis", softmax, true},
    {"RmsNorm",    "x:f[4,6] gamma:f[6]", "epsilon=1e-6", "x over its root mean square along gamma's axes, times gamma", NULL, rms_norm},
    {"RotaryPositionEmbedding", "x:f[2,4,8] cos:f[4,8] sin:f[4,8]", "", "x * cos + (-second half, first half) * sin", NULL, rotary},
    {"Softmax",    "x:f[4,6]", "axis=-1", "exp(x) over its sum along the axis", "Softmax axis=int:axis", softmax},
    {0},
};
/* clang-format on */
