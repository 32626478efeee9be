/* multiply.h - the GEMM macro-kernel: multiplies blocks of floats that fit the cache. It knows
 * nothing of loop nests. */
#ifndef SW_CPU_ROUTINES_MULTIPLY_H
#define SW_CPU_ROUTINES_MULTIPLY_H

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

/* A matmul's right operand, ready for use. Columns before `in_place` are read in place. The rest
 * are packed: panel after panel of SW_PANEL columns, row by row, and padded with zeros. */
typedef struct {
    sw_matrix source;
    int64_t in_place;
    const float *packed;
    bool by_dots; /* vectors run along the depth, and nothing is packed */
} sw_panels;

/* A tile with fewer rows would stall on the latency of its own accumulators. */
enum { SW_LEAST_ROWS = 4 };

/* With no more rows than this, packing the right operand costs more than it saves. */
enum { SW_FEW_ROWS = SW_TILE_ROWS, SW_FEW_DOTS = SW_LANES / 2 };

SW_INLINE bool sw_prefers_dots(int64_t rows, int64_t columns, int64_t depth)
{
    return sw_least(rows, columns) <= SW_FEW_DOTS && depth >= SW_LANES;
}

SW_INLINE int64_t sw_panels_floats(int64_t depth, int64_t columns)
{
    return depth * sw_round_up(columns, SW_PANEL);
}

/* Packs as much of the right operand as pays, for a left operand of `rows` rows. */
sw_panels sw_panels_for(const sw_matrix *right, int64_t rows, float *room);
sw_panels sw_panels_pack(const sw_matrix *right, int64_t in_place, float *room);

/* Sets the sums to left x right, or adds that to them. Their rows lie `stride` apart and have room
 * for whole vectors. The left operand's rows are contiguous. The product may use only the first
 * rows and `columns` of the right. */
void sw_multiply(float *sums, int64_t stride, const sw_matrix *left, const sw_panels *right,
                 int64_t columns, bool add);

/* Memory to prefetch while the arithmetic runs, a little at each sw_fetch_some. Sizes are bytes. */
typedef struct {
    const char *at;
    int64_t lines, length, stride;
    int64_t pace, due; /* lines for each call, and lines owed, in units of 1 / SW_WHOLE_LINE */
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

/* A prefetch plan. Each full tile calls sw_fetch_some on every `upcoming`. It also prefetches at
 * `stream`, and advances that by `pace` bytes with each step of the depth. */
typedef struct {
    sw_upcoming *upcoming;
    int count;
    uintptr_t stream, pace;
} sw_ahead;

enum { SW_FASTEST_PACE = 2 * SW_LANES }; /* a faster one would skip lines */

/* sw_multiply, with prefetching. */
void sw_multiply_ahead(float *sums, int64_t stride, const sw_matrix *left, const sw_panels *right,
                       int64_t columns, bool add, sw_ahead *ahead);

#endif
