/* GEMM packing: copies and transposes blocks of floats into the panels that the micro-kernels
 * read. */
#include <string.h>

#include "multiply.h"

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (square_order){__VA_ARGS__})
#endif

/* A strip is one or two quads (of four floats). Shuffles stay within a quad, where every CPU does
 * them fast. */
#if SW_LANES > 4
enum { STRIP = 8 };
#define IN_QUADS(a, b, c, d)                                                                       \
    PICK(a, 0), PICK(b, 0), PICK(c, 0), PICK(d, 0), PICK(a, 4), PICK(b, 4), PICK(c, 4), PICK(d, 4)
#else
enum { STRIP = 4 };
#define IN_QUADS(a, b, c, d) a, b, c, d
#endif
#define PICK(lane, quad) (lane % 4 + lane / 4 * STRIP + quad)

typedef float strip __attribute__((vector_size(4 * STRIP), aligned(4), may_alias));
typedef int32_t square_order __attribute__((vector_size(4 * STRIP)));

SW_INLINE strip load_quads(const float *from, int64_t apart)
{
#if SW_LANES > 4 && defined __clang__
    return SHUFFLE(*(const sw_quad *)from, *(const sw_quad *)(from + apart), 0, 1, 2, 3, 4, 5, 6,
                   7);
#elif SW_LANES > 4
    strip low = __builtin_ia32_ps256_ps(*(const sw_quad *)from);
    return __builtin_ia32_vinsertf128_ps256(low, *(const sw_quad *)(from + apart), 1);
#else
    (void)apart;
    return *(const strip *)from;
#endif
}

SW_INLINE void store_quads(float *into, int64_t apart, strip quads)
{
#if SW_LANES > 4 && defined __clang__
    *(sw_quad *)into = SHUFFLE(quads, quads, 0, 1, 2, 3);
    *(sw_quad *)(into + apart) = SHUFFLE(quads, quads, 4, 5, 6, 7);
#elif SW_LANES > 4
    *(sw_quad *)into = __builtin_ia32_ps_ps256(quads);
    *(sw_quad *)(into + apart) = __builtin_ia32_vextractf128_ps256(quads, 1);
#else
    (void)apart;
    *(strip *)into = quads;
#endif
}

/* Transposes each square of four quads. */
SW_INLINE void transpose_quads(strip *line)
{
    strip ab_low = SHUFFLE(line[0], line[1], IN_QUADS(0, 4, 1, 5)),
          ab_high = SHUFFLE(line[0], line[1], IN_QUADS(2, 6, 3, 7));
    strip cd_low = SHUFFLE(line[2], line[3], IN_QUADS(0, 4, 1, 5)),
          cd_high = SHUFFLE(line[2], line[3], IN_QUADS(2, 6, 3, 7));
    line[0] = SHUFFLE(ab_low, cd_low, IN_QUADS(0, 1, 4, 5));
    line[1] = SHUFFLE(ab_low, cd_low, IN_QUADS(2, 3, 6, 7));
    line[2] = SHUFFLE(ab_high, cd_high, IN_QUADS(0, 1, 4, 5));
    line[3] = SHUFFLE(ab_high, cd_high, IN_QUADS(2, 3, 6, 7));
}

/* Four rows of STRIP columns, from columns that are contiguous and lie `across` apart. */
SW_INLINE void transpose_strip(float *into, int64_t stride, const float *from, int64_t across)
{
    strip line[4];
    SW_UNROLL
    for (int i = 0; i < 4; i++)
        line[i] = load_quads(from + i * across, 4 * across);
    transpose_quads(line);
    SW_UNROLL
    for (int i = 0; i < 4; i++)
        *(strip *)(into + i * stride) = line[i];
}

/* As transpose_strip, for STRIP rows of four columns. */
SW_INLINE void transpose_upright(float *into, int64_t stride, const float *from, int64_t across)
{
    strip line[4];
    SW_UNROLL
    for (int i = 0; i < 4; i++)
        line[i] = *(const strip *)(from + i * across);
    transpose_quads(line);
    SW_UNROLL
    for (int i = 0; i < 4; i++)
        store_quads(into + i * stride, 4 * stride, line[i]);
}

/* The last strip of a row or a column overlaps the one before it. */
void sw_matrix_copy(float *into, int64_t stride, const sw_matrix *from)
{
    const sw_matrix m = *from;
    if (m.across == 1 && m.columns >= 4) {
        for (int64_t r = 0; r < m.rows; r++)
            sw_copy_floats(into + r * stride, m.at + r * m.down, m.columns);
    } else if (m.across == 2) {
        for (int64_t r = 0; r < m.rows; r++)
            sw_copy_every_other(into + r * stride, m.at + r * m.down, m.columns);
    } else if (m.down == 1 && m.columns >= STRIP && m.rows >= 4) {
        for (int64_t left = 0; left < m.columns; left += STRIP)
            for (int64_t top = 0, c = sw_least(left, m.columns - STRIP); top < m.rows; top += 4) {
                int64_t r = sw_least(top, m.rows - 4);
                transpose_strip(into + r * stride + c, stride, m.at + r + c * m.across, m.across);
            }
    } else if (m.down == 1 && m.columns >= 4 && m.rows >= STRIP) {
        for (int64_t top = 0; top < m.rows; top += STRIP) {
            const int64_t r = sw_least(top, m.rows - STRIP), c = m.columns - 4;
            transpose_upright(into + r * stride, stride, m.at + r, m.across);
            transpose_upright(into + r * stride + c, stride, m.at + r + c * m.across, m.across);
        }
    } else {
        for (int64_t r = 0; r < m.rows; r++)
            for (int64_t c = 0; c < m.columns; c++)
                into[r * stride + c] = m.at[r * m.down + c * m.across];
    }
}

/* A few rows at a time, so that reads follow the source's rows and writes fill whole lines. */
static void pack_rows(float *into, const sw_matrix *from, int64_t first, int64_t end)
{
    enum { TOGETHER = 8 };
    const sw_matrix m = *from;
    for (int64_t top = 0; top < m.rows; top += TOGETHER)
        for (int64_t c = first, bottom = sw_least(top + TOGETHER, m.rows); c < end; c += SW_PANEL)
            for (int64_t r = top; r < bottom; r++) {
                SW_UNROLL
                for (int v = 0; v < SW_PANEL; v += SW_LANES)
                    SW_VECTOR_AT(into + (c - first) * m.rows + r * SW_PANEL + v) =
                        SW_VECTOR_AT(m.at + r * m.down + c + v);
            }
}

sw_panels sw_panels_pack(const sw_matrix *right, int64_t in_place, float *room)
{
    int64_t c = in_place;
    if (right->across == 1) {
        c = right->columns / SW_PANEL * SW_PANEL;
        if (c > in_place)
            pack_rows(room, right, in_place, c);
    }
    for (sw_matrix part = *right; c < right->columns; c += SW_PANEL) {
        float *panel = room + (c - in_place) * right->rows;
        part.at = right->at + c * right->across;
        part.columns = sw_least(SW_PANEL, right->columns - c);
        if (part.columns < SW_PANEL)
            memset(panel, 0, (size_t)right->rows * SW_PANEL * sizeof *panel);
        sw_matrix_copy(panel, SW_PANEL, &part);
    }
    return (sw_panels){*right, in_place, room, false};
}

sw_panels sw_panels_for(const sw_matrix *right, int64_t rows, float *room)
{
    if (right->down == 1 && sw_prefers_dots(rows, right->columns, right->rows))
        return (sw_panels){*right, right->columns, room, true};
    bool stays = right->across == 1 && rows <= SW_FEW_ROWS;
    return sw_panels_pack(right, stays ? right->columns / SW_PANEL * SW_PANEL : 0, room);
}
