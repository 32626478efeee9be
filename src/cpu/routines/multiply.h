/* multiply.h - products of blocks of floats that fit the cache. It knows nothing of nests. */
#ifndef SW_CODEGEN_SUPPORT_MULTIPLY_H
#define SW_CODEGEN_SUPPORT_MULTIPLY_H

#include "nest.h"
#include "vector.h"

typedef struct {
    const float *at;
    int64_t rows, columns;
    int64_t down, across; /* the strides */
} sw_matrix;

/* Added to a stride: rows a power of two apart would share a few sets of the cache. */
enum { SW_PADDING = 16 };

/* Copies into rows that lie `stride` apart. */
void sw_matrix_copy(float *into, int64_t stride, const sw_matrix *from);

SW_INLINE sw_matrix sw_matrix_transposed(sw_matrix m)
{
    return (sw_matrix){m.at, m.columns, m.rows, m.across, m.down};
}

/* A product's right side, ready for use. Columns before `in_place` are read where they lie. The
 * rest are packed: panel after panel of SW_PANEL columns, row by row, and padded with zeros. */
typedef struct {
    sw_matrix source;
    int64_t in_place;
    const float *packed;
    bool by_dots; /* vectors run along the depth, and nothing is packed */
} sw_panels;

/* A lower tile would wait for its own sums. */
enum { SW_LEAST_ROWS = 4 };

/* With no more rows than this on the left, packing the right costs more than it saves. */
enum { SW_FEW_ROWS = SW_TILE_ROWS, SW_FEW_DOTS = SW_LANES / 2 };

SW_INLINE bool sw_prefers_dots(int64_t rows, int64_t columns, int64_t depth)
{
    return sw_least(rows, columns) <= SW_FEW_DOTS && depth >= SW_LANES;
}

SW_INLINE int64_t sw_panels_floats(int64_t depth, int64_t columns)
{
    return depth * sw_round_up(columns, SW_PANEL);
}

/* Packs as much as pays, if it is to meet `rows` rows. */
sw_panels sw_panels_for(const sw_matrix *right, int64_t rows, float *room);
sw_panels sw_panels_pack(const sw_matrix *right, int64_t in_place, float *room);

/* Sets or adds to the sums, whose rows lie `stride` apart and have room for whole vectors. The
 * left side's rows are contiguous. It may use only the first rows and `columns` of the right. */
void sw_multiply(float *sums, int64_t stride, const sw_matrix *left, const sw_panels *right,
                 int64_t columns, bool add);

/* Memory that will be wanted next, and is fetched while the arithmetic runs. Sizes are bytes. */
typedef struct {
    const char *at;
    int64_t lines, length, stride;
    int64_t pace, due; /* lines with each turn, and lines owed; SW_WHOLE_LINE is one */
} sw_upcoming;

enum { SW_WHOLE_LINE = 256 };

SW_INLINE void sw_fetch_some(sw_upcoming *next)
{
    for (next->due += next->pace; next->due > 0 && next->lines; next->due -= SW_WHOLE_LINE) {
        for (const char *at = next->at, *end = at + next->length; at < end; at += SW_CACHE_LINE)
            sw_fetch_line((uintptr_t)at);
        next->at += next->stride;
        next->lines--;
    }
}

/* Whole tiles give the `upcoming` a turn each. They also fetch at `stream`, and move that on by
 * `pace` bytes with each step of the depth. */
typedef struct {
    sw_upcoming *upcoming;
    int count;
    uintptr_t stream, pace;
} sw_ahead;

enum { SW_FASTEST_PACE = 2 * SW_LANES }; /* a faster one would skip lines */

/* As sw_multiply. */
void sw_multiply_ahead(float *sums, int64_t stride, const sw_matrix *left, const sw_panels *right,
                       int64_t columns, bool add, sw_ahead *ahead);

#endif
