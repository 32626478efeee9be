/* attention.h - what attention's forward and backward routines share. */
#ifndef SW_CPU_ROUTINES_ATTENTION_H
#define SW_CPU_ROUTINES_ATTENTION_H

#include "operand.h"

enum { SW_HEADS, SW_ROWS, SW_KEYS, SW_DEPTH, SW_WIDTH };
enum {
    SW_QUERY,
    SW_KEY,
    SW_VALUE,
    SW_MASK,
    SW_SINKS,
    SW_RESULT,
    SW_GRADIENT,
    SW_TOTALS = 2 * SW_GRADIENT
};
enum { SW_SCALE, SW_IS_CAUSAL, SW_SLIDING_WINDOW, SW_CHUNK, SW_SOFT_CAP };

/* Keys are taken this many at a time. */
enum { SW_KEY_BLOCK = 256 };

typedef struct {
    const sw_nest *nest;
    sw_operand operand[SW_TOTALS]; /* a key is a row, but for the mask, where it is a column */
    int64_t heads, rows, keys, depth, width;
    bool in_doubles, mask_has_keys, is_capped;
    double work;
} sw_attention;

void sw_attention_make(sw_attention *a, const sw_nest *nest, int tensors);

/* How many keys of a ring's block stand at or before a position. */
int64_t sw_block_keys_until(const sw_attention *a, int64_t position);

/* How many keys a row may see, as far as causality goes. */
SW_INLINE int64_t sw_keys_in_reach(const sw_attention *a, int64_t row)
{
    if (a->nest->setting[SW_IS_CAUSAL] == 0)
        return a->keys;
    const int64_t position = sw_span_whole(&a->nest->span, row);
    return a->nest->key_span.count ? sw_block_keys_until(a, position)
                                   : sw_least(position + 1, a->keys);
}

/* The first key that a row may see. No later row has an earlier one. */
SW_INLINE int64_t sw_first_key(const sw_attention *a, int64_t row)
{
    const int64_t window = (int64_t)a->nest->setting[SW_SLIDING_WINDOW],
                  chunk = (int64_t)a->nest->setting[SW_CHUNK];
    if (!window && !chunk)
        return 0;
    const int64_t place = sw_span_whole(&a->nest->span, row);
    return sw_most(window ? place - window + 1 : 0, chunk ? place - place % chunk : 0);
}

/* Minus infinity if there are no sinks. */
double sw_sink_of(const sw_attention *a, int64_t head);

/* A row's largest score, and the sum of its weights beside that. */
typedef struct {
    double most, sum;
} sw_total;

SW_INLINE bool sw_is_ring_step(const sw_attention *a)
{
    return a->nest->tensor[SW_TOTALS].data;
}

/* What a row has met before these keys: its sink, or what a ring has kept. */
sw_total sw_total_before(const sw_attention *a, int64_t head, int64_t row);

/* Keeps a row's total, if this is a step of a ring. */
void sw_total_keep(const sw_attention *a, int64_t head, int64_t row, sw_total total);

/* The state of one row's online softmax. `most` is the running maximum. */
typedef struct {
    float most, sum;
    float correction; /* what the weights of earlier keys must now be multiplied by */
    int64_t first, reach;
    int64_t skipped, seen; /* of the current block's keys, all but those between are masked */
    const float *mask;     /* for the current block's keys */
} sw_softmax_row;

void sw_softmax_start(const sw_attention *a, sw_softmax_row *row, int64_t head, sw_range rows);

/* Starts on a block of keys: reads its mask, and returns the most keys that any row sees. */
int64_t sw_softmax_look(const sw_attention *a, sw_softmax_row *row, const sw_block *block,
                        float *stage);

/* Scales and caps products in place. `slopes`, unless it is NULL, gets the cap's slope at each. */
void sw_cap_scores(const sw_attention *a, float *products, float *slopes, int64_t rows,
                   int64_t stride, int64_t count);

/* Turns each row's scores, and the rest of its last vector, into softmax weights that are not yet
 * divided by the sum. */
void sw_softmax_weigh(const sw_attention *a, sw_softmax_row *row, int64_t rows, float *products,
                      int64_t stride, int64_t count);

SW_INLINE void sw_scale_vectors(float *floats, int64_t count, float factor)
{
    for (int64_t i = 0; i < count; i += SW_LANES)
        SW_VECTOR_AT(floats + i) *= factor;
}

/* Attention in plain loops, for types that do not fit a float. The workspace is two doubles a
 * key. */
void sw_attend_in_doubles(const sw_attention *a, double *weight, bool backward);

#endif
