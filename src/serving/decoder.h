/* decoder.h - a decoder as an engine runs it: the kernels of one token, with like ones counted
 * together. It is read off the graph once, and holds for any batch and any layout.
 *
 * 1. A linear layer is split by column, unless its input is split already, and then by row. One
 * that only narrows the tokens for a norm and another layer is left whole, and so is a router.
 * 2. A block ends where the results of row-split layers and experts are summed over the devices.
 * 3. Layers of one block that read the same tensor are one product.
 */
#ifndef SW_SERVING_DECODER_H
#define SW_SERVING_DECODER_H

#include "import/source.h"

typedef enum { SW_WHOLE_PRODUCT, SW_COLUMN_PRODUCT, SW_ROW_PRODUCT } sw_product_split;

/* Each of these four starts with how many there are of it. None has padding. */
typedef struct {
    int64_t count, split, depth, width;
    double bytes; /* of a weight */
    const sw_storage_type *type;
} sw_served_product;

typedef struct {
    int64_t count, heads, kv_heads, depth, width;
    int64_t latent;        /* the width that all heads share in the cache; or 0 */
    int64_t window, chunk; /* or 0 */
    int64_t shares_cache;  /* with an earlier layer */
} sw_served_attention;

typedef struct {
    int64_t count, experts, choices, width;
    double weights, bytes; /* of one expert; and of a weight */
    const sw_storage_type *type;
} sw_served_experts;

typedef struct {
    int64_t count, width, depth, unit; /* the state is `width` x `depth` */
    double flops;                      /* for a token */
} sw_served_scan;

typedef struct {
    SW_VEC(sw_served_product) products;
    SW_VEC(sw_served_attention) attentions;
    SW_VEC(sw_served_experts) experts;
    SW_VEC(sw_served_scan) scans;
    sw_served_product head; /* its count is 0 if there is none */
    sw_dtype dtype;
    int64_t width, blocks, layers, norms;
    double norm_elements;            /* for a token */
    double table_bytes, other_bytes; /* of embeddings; and of weights that are in no kernel here */
    bool is_tied;
    sw_strings doubts;
} sw_decoder;

/* The job has a batch of 1, and `positions` as its sequence: the longest that will be served. */
sw_status sw_decoder_read(sw_decoder *out, sw_arena *arena, const sw_model_source *source,
                          const sw_job *job, int64_t positions, sw_error *err);

#endif
