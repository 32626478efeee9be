/* build.h - adds operators to a graph: checks their inputs, and works out shapes and rules.
 *
 * 1. A function that fails records the first cause in the builder and returns NULL. Given a NULL
 *    input it returns NULL too, so calls nest and the caller checks once.
 * 2. Axes count from the front and must be in range. Sets of axes are bits. Inputs broadcast as
 *    in NumPy. A result with no elements is an empty constant.
 * 3. A function that has nothing to do may return its input, and one may add several nodes.
 */
#ifndef SW_OPS_BUILD_H
#define SW_OPS_BUILD_H

#include "graph/graph.h"

typedef struct {
    sw_graph *graph;
    sw_error *err;
    const char *name, *module; /* given to each new node; NULL for "" */
    sw_status status;
} sw_builder;

/* Records SW_EINPUT in the builder, unless a failure came before. */
sw_node *sw_build_fail(sw_builder *b, const char *format, ...) SW_PRINTF(2, 3);

/* Leaves. Values are copied. */
sw_node *sw_build_leaf(sw_builder *b, sw_node_kind kind, sw_dtype dtype, const sw_shape *shape);
sw_node *sw_build_constant(sw_builder *b, sw_dtype dtype, const sw_shape *shape,
                           const double *values);
sw_node *sw_build_fill(sw_builder *b, sw_dtype dtype, const sw_shape *shape, double value);
sw_node *sw_build_scalar(sw_builder *b, sw_dtype dtype, double value);

/* An elementwise function, by its name in map.c. */
sw_node *sw_build_map(sw_builder *b, const char *function, sw_node *const *inputs, int count);
#define SW_MAP(b, function, ...)                                                                   \
    sw_build_map(b, function, (sw_node *[]){__VA_ARGS__}, SW_COUNT(((sw_node *[]){__VA_ARGS__})))
sw_node *sw_build_cast(sw_builder *b, sw_node *x, sw_dtype dtype);

/* Views. Dimension d of a transpose is dimension order[d] of `x`; a copy is always a new node. */
sw_node *sw_build_reshape(sw_builder *b, sw_node *x, const sw_shape *shape);
sw_node *sw_build_transpose(sw_builder *b, sw_node *x, const int *order);
sw_node *sw_build_expand(sw_builder *b, sw_node *x, const sw_shape *shape);
sw_node *sw_build_copy(sw_builder *b, sw_node *x);

/* Element i of a slice is element start + i * step of `x`. Padding is not negative. */
sw_node *sw_build_slice(sw_builder *b, sw_node *x, int axis, int64_t start, int64_t count,
                        int64_t step);
sw_node *sw_build_pad(sw_builder *b, sw_node *x, int axis, int64_t before, int64_t after,
                      double value);
sw_node *sw_build_concat(sw_builder *b, sw_node *const *inputs, int count, int axis);

/* As numpy.matmul and numpy.einsum; a letter may not repeat within one operand. */
sw_node *sw_build_matmul(sw_builder *b, sw_node *x, sw_node *y);
sw_node *sw_build_einsum(sw_builder *b, const char *equation, sw_node *const *inputs, int count);

/* Reduces by SW_SUM, SW_PRODUCT, SW_MINIMUM or SW_MAXIMUM. With `keep`, reduced axes stay, at size
 * 1. */
sw_node *sw_build_reduce(sw_builder *b, sw_combiner combiner, sw_node *x, unsigned axes, bool keep);
sw_node *sw_build_mean(sw_builder *b, sw_node *x, unsigned axes, bool keep);

/* Rows of a table. The row `padding` gets no gradient; -1 names none. */
sw_node *sw_build_embedding(sw_builder *b, sw_node *table, sw_node *indices, int64_t padding);

/* Gathers and scatters, as in ONNX. Negative indices count from the end; evaluation refuses any out
 * of range. A scatter under SW_NO_COMBINER assigns. */
sw_node *sw_build_gather(sw_builder *b, sw_node *table, sw_node *indices, int axis);
sw_node *sw_build_gather_elements(sw_builder *b, sw_node *table, sw_node *indices, int axis);
sw_node *sw_build_gather_nd(sw_builder *b, sw_node *table, sw_node *indices, int batch_axes);
sw_node *sw_build_scatter_elements(sw_builder *b, sw_combiner combiner, sw_node *base,
                                   sw_node *indices, sw_node *updates, int axis);
sw_node *sw_build_scatter_nd(sw_builder *b, sw_combiner combiner, sw_node *base, sw_node *indices,
                             sw_node *updates);

/* Combines the slices of `data` that have the same id, into [count, the data's remaining axes].
 * The shape of `ids` begins the data's. A negative id is skipped; one past the count is refused. */
sw_node *sw_build_segments(sw_builder *b, sw_combiner combiner, sw_node *data, sw_node *ids,
                           int64_t count);

/* The window of a convolution or a pool, per spatial axis of a tensor [batch, channels,
 * spatial...], with the meanings of ONNX. */
typedef struct {
    int64_t kernel[SW_MAX_SPATIAL]; /* of pools; a convolution's is its weight's */
    int64_t stride[SW_MAX_SPATIAL], dilation[SW_MAX_SPATIAL];
    int64_t before[SW_MAX_SPATIAL], after[SW_MAX_SPATIAL];
    int64_t extra[SW_MAX_SPATIAL]; /* a transposed convolution's output padding */
    int64_t groups;
    bool rounds_up, counts_padding;
} sw_window;

sw_node *sw_build_conv(sw_builder *b, sw_node *x, sw_node *weight, const sw_window *window);
sw_node *sw_build_conv_transposed(sw_builder *b, sw_node *x, sw_node *weight,
                                  const sw_window *window);
sw_node *sw_build_max_pool(sw_builder *b, sw_node *x, const sw_window *window);
sw_node *sw_build_average_pool(sw_builder *b, sw_node *x, const sw_window *window);

/* Gains and biases broadcast to the shape of `x`. */
sw_node *sw_build_softmax(sw_builder *b, sw_node *x, unsigned axes);
sw_node *sw_build_log_softmax(sw_builder *b, sw_node *x, unsigned axes);
sw_node *sw_build_layer_norm(sw_builder *b, sw_node *x, sw_node *gain, sw_node *bias, unsigned axes,
                             double epsilon);
sw_node *sw_build_rms_norm(sw_builder *b, sw_node *x, sw_node *gain, unsigned axes, double epsilon);

/* Scalars: half the mean square, and the mean cross-entropy over the last axis. */
sw_node *sw_build_mean_square(sw_builder *b, sw_node *x);
sw_node *sw_build_cross_entropy(sw_builder *b, sw_node *logits, sw_node *labels);

/* The mean cross-entropy over the labels that are not SW_IGNORED_LABEL. It reads a tally, so it
 * must be the graph's loss, and `labels` an input. */
sw_node *sw_build_padded_cross_entropy(sw_builder *b, sw_node *logits, sw_node *labels);

/* softmax(scale * query @ key + mask) @ value, for query [..., rows, depth], key [..., depth, keys]
 * and value [..., keys, width]. With `causal`, row i sees keys 0 to i. A row that sees no key
 * gives zeros. */
sw_node *sw_build_attention(sw_builder *b, sw_node *query, sw_node *key, sw_node *value,
                            sw_node *mask, double scale, bool causal);

/* A zero leaves a setting out. A window and a chunk need `causal`. */
typedef struct {
    double scale;
    bool causal;
    int64_t sliding_window; /* a row sees this many keys, up to its own */
    int64_t chunk;          /* a row sees only the keys in its own run of this many positions */
    double soft_cap;        /* a scaled product x becomes soft_cap * tanh(x / soft_cap) */
    sw_node *sinks;         /* [..., 1, 1]: one more score in each softmax, whose value is zero */
    double dropout;
} sw_attention_settings;

sw_node *sw_build_attention_with(sw_builder *b, sw_node *query, sw_node *key, sw_node *value,
                                 sw_node *mask, const sw_attention_settings *settings);

/* The first key that a row of an attention may see. */
int64_t sw_first_visible_key(const sw_attributes *attention, int64_t row);

/* The weights of a mixture's MLPs. Their `projections`, one or two, come from as many stacks of
 * matrices [experts, hidden, width], or both from one [experts, 2 * hidden, width]. Either each
 * stack has a bias, of its shape without the width, or none has. */
typedef struct {
    sw_node *up[SW_PROJECTIONS], *bias[SW_PROJECTIONS];
    sw_node *down; /* [experts, width, hidden] */
    int projections;
    sw_activation activation;
} sw_experts;

/* For x [tokens, width], the sum over each token's [tokens, choices] of gate * down @
 * activation(up @ x + bias), with the weights of the expert that was chosen. */
sw_node *sw_build_routed_mlp(sw_builder *b, sw_node *x, sw_node *chosen, sw_node *gates,
                             const sw_experts *experts);

/* The same for SwiGLU from one stack, as the first set of passes has it: the backward pass
 * recomputes the projections. */
sw_node *sw_build_experts(sw_builder *b, sw_node *x, sw_node *chosen, sw_node *gates, sw_node *up,
                          sw_node *down);

/* The inputs of a recurrence over [..., positions, width]; ops/scan.c has its equations. */
typedef struct {
    sw_node *query, *key; /* [..., positions, depth]: a state-space layer's C and B */
    sw_node *value;       /* [..., positions, width] */
    sw_node *step;        /* [..., positions, 1]: the time step, or the delta rule's beta */
    sw_node *decay;       /* [..., positions or 1, depth or 1], as a logarithm */
} sw_scan_inputs;

/* Mamba's scans, and the gated delta rule. `chunk` changes only their cost. */
sw_node *sw_build_state_space(sw_builder *b, const sw_scan_inputs *inputs, int64_t chunk);
sw_node *sw_build_delta_rule(sw_builder *b, const sw_scan_inputs *inputs, int64_t chunk);

/* SiLU of a causal convolution of x [batch, positions, channels] with weight [channels, taps]. The
 * bias is [channels] or a scalar. */
sw_node *sw_build_short_conv(sw_builder *b, sw_node *x, sw_node *weight, sw_node *bias,
                             int64_t dilation);

/* x * cosine + (-second half of x, first half of x) * sine, along the last axis. */
sw_node *sw_build_rotary(sw_builder *b, sw_node *x, sw_node *cosine, sw_node *sine);

sw_node *sw_build_cumulative_sum(sw_builder *b, sw_node *x, int axis, bool exclusive, bool reverse);

/* It has no gradient. */
sw_node *sw_build_cumulative_max(sw_builder *b, sw_node *x, int axis);

/* As torch.searchsorted: how many elements of a sorted line come before each value. */
sw_node *sw_build_search_sorted(sw_builder *b, sw_node *sorted, sw_node *sought,
                                bool passes_equals);

/* The positions of the first `count` elements in sorted order; of equals, the earliest first. */
sw_node *sw_build_arg_sort(sw_builder *b, sw_node *x, int axis, int64_t count, bool descending);

/* [start, start + step, ...], and numbers in [0, 1) that depend on the seed and position alone. */
sw_node *sw_build_iota(sw_builder *b, sw_dtype dtype, int64_t count, double start, double step);
sw_node *sw_build_uniform(sw_builder *b, const sw_shape *shape, int64_t seed);

/* One result of an operator that has no rule: its cost is estimated, but it is never split or
 * evaluated. */
sw_node *sw_build_unknown(sw_builder *b, const char *type, sw_node *const *inputs, int count,
                          sw_dtype dtype, const sw_shape *shape);

/* One result of an operator whose rule the user gave: it is split, but never evaluated. Each axis
 * has a letter, as in einsum. A capital is never split, and a small letter that no result has is
 * summed over. */
typedef struct {
    const char *type;
    int count;
    sw_node *const *inputs;
    const char *const *letters;  /* of each input */
    const char *result, *others; /* of this result, and of all of them */
    double flops;                /* at each point of all the axes; if negative, 2 for a product */
} sw_custom;

sw_node *sw_build_custom(sw_builder *b, const sw_custom *call, sw_dtype dtype,
                         const sw_shape *shape);

#endif
