/* heads.h - attention and rotary embedding over [batch, heads, sequence, depth], as ONNX's
 * operators and ONNX Runtime's share them. Like the builders, all pass a NULL on. */
#ifndef SW_IMPORT_ONNX_OPS_HEADS_H
#define SW_IMPORT_ONNX_OPS_HEADS_H

#include "import/onnx/compose.h"

enum { SW_HEADS = 1, SW_SEQUENCE, SW_DEPTH };

/* From and to [batch, sequence, heads * depth]. What has four axes is already apart. */
sw_node *sw_heads_apart(sw_call *c, sw_node *x, int64_t heads);
sw_node *sw_heads_together(sw_call *c, sw_node *x);

/* `past` may be absent. */
sw_node *sw_heads_after(sw_call *c, sw_node *past, sw_node *latest);

typedef enum {
    SW_RAW_SCORES,
    SW_CAPPED_SCORES,
    SW_MASKED_SCORES,
    SW_WEIGHTS,
    SW_STAGES
} sw_stage_of_scores;

typedef struct {
    sw_node *query, *key, *value; /* several query heads may share a key head */
    sw_node *mask;                /* added to the scores; or absent */
    double scale, cap;            /* 0 stands for 1 / sqrt(depth), and for no cap */

    /* Query i stands at key `past` + i; `pasts`, if it is there, gives that for each sample. It
     * sees the keys up to `behind` before and `ahead` after its own, and -1 sets no limit. */
    int64_t past, behind, ahead;
    sw_node *pasts;
    sw_node *lengths; /* the keys that each sample has; or absent */

    sw_node *sinks; /* a score for each query head; or absent */
    int64_t chunk;  /* see sw_attention_settings; only for causal attention with no past */

    double dropout;

    sw_node **stages; /* if set, receives the scores at each stage */
} sw_attending;

sw_node *sw_heads_attend(sw_call *c, const sw_attending *a);

/* A vector over the batch, as int64 [batch, 1, 1, 1]. */
sw_node *sw_heads_per_sample(sw_call *c, sw_node *vector);

/* Turns the first features of x, by tables [batch or 1, sequence, pairs]. */
sw_node *sw_heads_rotate(sw_call *c, sw_node *x, sw_node *cosine, sw_node *sine, bool interleaved);

#endif
