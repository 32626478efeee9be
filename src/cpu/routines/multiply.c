/* The GEMM micro-kernels: the innermost loop of every matmul is a tile of accumulators that stays
 * in registers. */
#include "multiply.h"

enum { STEPS = 8 };

/* An edge panel of this many vectors still keeps the FMA units busy, and is worth prefetching
 * for. */
enum { LEAST_VECTORS = SW_TILE_VECTORS - SW_TILE_VECTORS / 4 };

/* Keeps the compiler from computing every address derived from this one early, and spilling
 * them. */
#define HIDE(address) __asm__("" : "+r"(address))

typedef struct {
    float *sums;
    const float *left, *right;
    int64_t sums_stride, left_stride, right_stride, depth;
    bool add;
} tile;

/* An FMA in assembly: left to itself, GCC moves the accumulators between registers and back. */
SW_INLINE sw_vector add_product(sw_vector sum, sw_vector a, sw_vector b)
{
#if defined __x86_64__ && defined __FMA__ && SW_LANES > 4
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    sum += a * b;
    SW_PIN(sum);
#endif
    return sum;
}

/* A rank-1 update: one step along the depth. `row` points into each row of the left operand. */
SW_INLINE void add_products(sw_vector *sum, const float *const *row, int64_t k, const float *right,
                            int rows, int vectors)
{
    sw_vector column[SW_TILE_VECTORS];
    SW_UNROLL
    for (int v = 0; v < vectors; v++) {
        sw_vector loaded = SW_VECTOR_AT(right + v * SW_LANES);
        SW_PIN(loaded);
        column[v] = loaded;
    }
    SW_UNROLL
    for (int r = 0; r < rows; r++) {
        sw_vector left = sw_splat(row[r][k]);
        SW_UNROLL
        for (int v = 0; v < vectors; v++)
            sum[r * vectors + v] = add_product(sum[r * vectors + v], left, column[v]);
    }
}

SW_INLINE void start_tile(sw_vector *sum, int count, const float **row, const float *left,
                          int64_t stride, int rows)
{
    SW_UNROLL
    for (int i = 0; i < count; i++)
        sum[i] = (sw_vector){0};
    SW_UNROLL
    for (int r = 0; r < rows; r++) {
        const float *start = left + r * stride;
        HIDE(start);
        row[r] = start;
    }
}

SW_INLINE void store_sums(float *sums, int64_t stride, bool add, sw_vector *sum, int rows,
                          int vectors)
{
    HIDE(sums);
    if (add) {
        SW_UNROLL
        for (int i = 0; i < rows * vectors; i++) {
            SW_VECTOR_AT(sums + i % vectors * SW_LANES) += sum[i];
            sums += i % vectors == vectors - 1 ? stride : 0;
        }
        return;
    }
    SW_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        SW_VECTOR_AT(sums + i % vectors * SW_LANES) = sum[i];
        sums += i % vectors == vectors - 1 ? stride : 0;
    }
}

SW_INLINE void multiply_tile(const tile *t, int rows, int vectors)
{
    const float *row[SW_TILE_ROWS], *right = t->right;
    sw_vector sum[SW_TILE_ROWS * SW_TILE_VECTORS];
    start_tile(sum, rows * vectors, row, t->left, t->left_stride, rows);
#pragma GCC unroll 2
    for (int64_t k = 0; k < t->depth; k++)
        add_products(sum, row, k, right + k * t->right_stride, rows, vectors);
    store_sums(t->sums, t->sums_stride, t->add, sum, rows, vectors);
}

#define TILE(rows, vectors)                                                                        \
    static void tile_##rows##_by_##vectors(const tile *t)                                          \
    {                                                                                              \
        multiply_tile(t, rows, vectors);                                                           \
    }
#define NAME(rows, vectors) tile_##rows##_by_##vectors,
#define EACH_HEIGHT(F, vectors)                                                                    \
    F(1, vectors) F(2, vectors) F(3, vectors) F(4, vectors) F(5, vectors) F(6, vectors)
#if SW_TILE_VECTORS == 4
#define EACH_TILE(F) EACH_HEIGHT(F, 1) EACH_HEIGHT(F, 2) EACH_HEIGHT(F, 3) EACH_HEIGHT(F, 4)
#else
#define EACH_TILE(F) EACH_HEIGHT(F, 1) EACH_HEIGHT(F, 2)
#endif

EACH_TILE(TILE)
static void (*const tiles[])(const tile *t) = {EACH_TILE(NAME)};

SW_INLINE void fetch_sums(const float *sums, int64_t stride, int rows)
{
    SW_UNROLL
    for (int r = 0; r < rows; r++)
        for (size_t at = 0; at < SW_PANEL * sizeof *sums; at += SW_CACHE_LINE)
            sw_fetch_line((uintptr_t)(sums + r * stride) + at);
}

/* The hot loop: multiplies `count` strips of rows, one below the other, by one panel. */
SW_INLINE void multiply_strips(const tile *t, int rows, int vectors, bool is_packed, int64_t count,
                               sw_ahead *ahead)
{
    const uintptr_t pace = ahead->pace * STEPS;
    const int64_t whole = t->depth & -STEPS, stride = is_packed ? SW_PANEL : t->right_stride;
    for (int64_t top = 0; top < count * rows; top += rows) {
        const float *row[SW_TILE_ROWS], *right = t->right;
        float *sums = t->sums + top * t->sums_stride;
        sw_vector sum[SW_TILE_ROWS * SW_TILE_VECTORS];
        uintptr_t stream = ahead->stream;
        if (t->add)
            fetch_sums(sums, t->sums_stride, rows);
        for (int i = 0; i < ahead->count; i++)
            sw_fetch_some(&ahead->upcoming[i]);
        start_tile(sum, rows * vectors, row, t->left + top * t->left_stride + whole, t->left_stride,
                   rows);
        /* Counting up to zero leaves one addition for all the rows and the test. */
        for (int64_t at = -whole; at < 0; at += STEPS, stream += pace) {
            HIDE(at);
            SW_UNROLL
            for (int line = 0; line < STEPS * SW_FASTEST_PACE; line += SW_CACHE_LINE)
                sw_fetch_line(stream + (uintptr_t)line);
            SW_UNROLL
            for (int k = 0; k < STEPS; k++, right += stride) {
                if (!is_packed)
                    HIDE(right);
                add_products(sum, row, at + k, right, rows, vectors);
            }
        }
        for (int64_t k = 0; k < t->depth - whole; k++)
            add_products(sum, row, k, right + k * stride, rows, vectors);
        store_sums(sums, t->sums_stride, t->add, sum, rows, vectors);
        ahead->stream = stream;
    }
}

__attribute__((noinline)) static void multiply_whole_strips(const tile *t, int64_t vectors,
                                                            int64_t count, sw_ahead *ahead)
{
    if (vectors < SW_TILE_VECTORS)
        multiply_strips(t, SW_TILE_ROWS, LEAST_VECTORS, true, count, ahead);
    else if (t->right_stride == SW_PANEL)
        multiply_strips(t, SW_TILE_ROWS, SW_TILE_VECTORS, true, count, ahead);
    else
        multiply_strips(t, SW_TILE_ROWS, SW_TILE_VECTORS, false, count, ahead);
}

__attribute__((noinline)) static void multiply_middling_strip(const tile *t, sw_ahead *ahead)
{
    multiply_strips(t, SW_LEAST_ROWS, SW_TILE_VECTORS, true, 1, ahead);
}

/* Multiplies a few rows by several panels at once, which start `apart` floats from each other. That
 * gives more independent accumulators, and memory, which is then the limit, serves several streams
 * faster than one. Returns how many of the `count` panels it took. */
SW_INLINE int64_t multiply_low_strip(const tile *t, int rows, int64_t count, int64_t apart)
{
    const int parts = rows == 1 ? 4 : SW_TILE_ROWS / rows, size = rows * SW_TILE_VECTORS;
    const bool is_packed = t->right_stride == SW_PANEL; /* or else its rows are the streams */
    const int64_t each = count / parts, gap = is_packed ? each : 1;
    for (int64_t turn = 0; turn < each; turn++) {
        const int64_t panel = is_packed ? turn : turn * parts;
        const float *row[SW_TILE_ROWS], *right = t->right + panel * apart;
        sw_vector sum[SW_TILE_ROWS * SW_TILE_VECTORS];
        start_tile(sum, parts * size, row, t->left, t->left_stride, rows);
        for (int64_t k = 0; k < t->depth; k++, right += t->right_stride) {
            SW_UNROLL
            for (int part = 0; part < parts; part++)
                add_products(sum + part * size, row, k, right + part * gap * apart, rows,
                             SW_TILE_VECTORS);
        }
        SW_UNROLL
        for (int part = 0; part < parts; part++)
            store_sums(t->sums + (part * gap + panel) * SW_PANEL, t->sums_stride, t->add,
                       sum + part * size, rows, SW_TILE_VECTORS);
    }
    return each * parts;
}

/* Returns how many columns it took. */
static int64_t multiply_few_rows(tile t, int64_t rows, const sw_panels *right, int64_t columns)
{
    const int64_t count =
        (right->in_place ? sw_least(right->in_place, columns) : columns) / SW_PANEL;
    const int64_t apart = right->in_place ? SW_PANEL : right->source.rows * SW_PANEL;
    t.right = right->in_place ? right->source.at : right->packed;
    t.right_stride = right->in_place ? right->source.down : SW_PANEL;
    return SW_PANEL * (rows == 1   ? multiply_low_strip(&t, 1, count, apart)
                       : rows == 2 ? multiply_low_strip(&t, 2, count, apart)
                                   : multiply_low_strip(&t, 3, count, apart));
}

/* Dot products of `one` with each of `count` vectors, which start `apart` floats from each
 * other. */
SW_INLINE void dot(float *sums, int64_t sums_apart, const float *one, const float *others,
                   int64_t apart, int count, int64_t depth, bool add)
{
    sw_vector sum[SW_TILE_ROWS] = {{0}};
    int64_t whole = depth / SW_LANES * SW_LANES;
    for (int64_t k = 0; k < whole; k += SW_LANES) {
        SW_UNROLL
        for (int i = 0; i < count; i++)
            sum[i] += SW_VECTOR_AT(one + k) * SW_VECTOR_AT(others + i * apart + k);
    }
    float total[SW_TILE_ROWS];
    SW_UNROLL
    for (int i = 0; i < count; i++)
        total[i] = sw_vector_sum(sum[i]) + (add ? sums[i * sums_apart] : 0);
    for (int64_t k = whole; k < depth; k++) {
        SW_UNROLL
        for (int i = 0; i < count; i++)
            total[i] += one[k] * others[i * apart + k];
    }
    SW_UNROLL
    for (int i = 0; i < count; i++)
        sums[i * sums_apart] = total[i];
}

/* Multiplies by dot products. Both operands have contiguous rows of one length. The one with many
 * rows is read once, as several streams. */
static void multiply_by_dots(float *sums, int64_t few_apart, int64_t many_apart, sw_matrix few,
                             sw_matrix many, int64_t depth, bool add)
{
    const int64_t each = many.rows / SW_TILE_ROWS, skipped = (SW_TILE_ROWS - 1) * each;
    for (int64_t m = 0; m < many.rows - skipped; m++)
        for (int64_t f = 0, line = m < each ? m : m + skipped; f < few.rows; f++) {
            float *into = sums + f * few_apart + line * many_apart;
            const float *one = few.at + f * few.down, *others = many.at + line * many.down;
            if (m < each)
                dot(into, each * many_apart, one, others, each * many.down, SW_TILE_ROWS, depth,
                    add);
            else
                dot(into, 0, one, others, 0, 1, depth, add);
        }
}

/* Multiplies all rows by one panel. Two strips of medium height are faster than a full one and a
 * short one. */
static void multiply_column(const tile *first, int64_t height, int64_t vectors, sw_ahead *ahead)
{
    const bool is_panel = vectors == SW_TILE_VECTORS;
    tile t = *first;
    for (int64_t r = 0, count; r < height; r += count) {
        const int64_t left = height - r, spare = left % SW_TILE_ROWS;
        const int64_t whole = left / SW_TILE_ROWS - (left > SW_TILE_ROWS && spare && spare < 3);
        t.sums = first->sums + r * t.sums_stride;
        t.left = first->left + r * t.left_stride;
        count = whole ? SW_TILE_ROWS : left > SW_TILE_ROWS ? SW_LEAST_ROWS : left;
        if (whole && (is_panel || (vectors == LEAST_VECTORS && t.right_stride == SW_PANEL))) {
            multiply_whole_strips(&t, vectors, whole, ahead);
            count *= whole;
        } else if (is_panel && count == SW_LEAST_ROWS && t.right_stride == SW_PANEL) {
            multiply_middling_strip(&t, ahead);
        } else {
            tiles[(vectors - 1) * SW_TILE_ROWS + count - 1](&t);
        }
    }
}

void sw_multiply_ahead(float *sums, int64_t stride, const sw_matrix *left, const sw_panels *right,
                       int64_t columns, bool add, sw_ahead *ahead)
{
    if (right->by_dots) {
        sw_matrix lines = sw_matrix_transposed(right->source);
        bool wide = left->rows <= columns;
        lines.rows = columns;
        multiply_by_dots(sums, wide ? stride : 1, wide ? 1 : stride, wide ? *left : lines,
                         wide ? lines : *left, left->columns, add);
        return;
    }
    tile t = {sums, left->at, .sums_stride = stride, left->down, .depth = left->columns, add};
    int64_t c = left->rows && left->rows < SW_LEAST_ROWS
                    ? multiply_few_rows(t, left->rows, right, columns)
                    : 0;
    for (int64_t vectors; c < columns; c += vectors * SW_LANES) {
        const int64_t lane = c % SW_PANEL, packed = c - lane - right->in_place;
        vectors = sw_least(sw_parts(columns - c, SW_LANES), SW_TILE_VECTORS);
        t.sums = sums + c;
        t.right =
            packed < 0 ? right->source.at + c : right->packed + packed * right->source.rows + lane;
        t.right_stride = packed < 0 ? right->source.down : SW_PANEL;
        multiply_column(&t, left->rows, vectors, ahead);
    }
}

void sw_multiply(float *sums, int64_t stride, const sw_matrix *left, const sw_panels *right,
                 int64_t columns, bool add)
{
    sw_multiply_ahead(sums, stride, left, right, columns, add,
                      &(sw_ahead){.stream = (uintptr_t)sums});
}
