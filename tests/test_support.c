/* Tests cpu/routines (matmul, convolution, attention, scan and sort) against plain loops, on each
 * instruction set that this CPU has. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/check.h"
#include "support/nests.h"

/* Runs a case for each seed, spread over the code paths and over 1 to 3 threads. */
static void for_seeds(sw_arena *arena, int seeds,
                      int64_t (*check)(drawn_nest *, const sw_library *, int threads))
{
    static const char *const paths[] = {"avx512", "avx2", "portable"};
    for (int p = 0; p < SW_COUNT(paths); p++) {
        sw_library *library;
        sw_error err;
        int64_t compared = 0;
        setenv("SHARDWRIGHT_ISA", paths[p], 1); /* NOLINT(concurrency-mt-unsafe) */
        CHECK_OK(sw_library_load(&library, arena, &(sw_strings){0}, &err));
        for (int seed = p * seeds; seed < (p + 1) * seeds; seed++) {
            drawn_nest d = {sw_arena_child(arena), {(uint64_t)seed}};
            compared += check(&d, library, 1 + seed % 3);
            sw_arena_free(d.arena);
        }
        assert_true(compared > 10 * seeds);
    }
}

static int64_t draw_from(drawn_nest *d, const int64_t *choices, int count)
{
    return choices[draw_below(d, count)];
}

#define DRAW(d, ...) draw_from(d, (int64_t[]){__VA_ARGS__}, SW_COUNT(((int64_t[]){__VA_ARGS__})))

static int draw_float_type(drawn_nest *d)
{
    return (int)(draw_below(d, 3) ? SW_ELEMENT_F32
                                  : DRAW(d, SW_ELEMENT_F16, SW_ELEMENT_BF16, SW_ELEMENT_F64));
}

static int draw_type(drawn_nest *d)
{
    return (int)(draw_below(d, 10)
                     ? draw_float_type(d)
                     : DRAW(d, SW_ELEMENT_I8, SW_ELEMENT_I16, SW_ELEMENT_I32, SW_ELEMENT_I64));
}

/* The tensor as [first][second][third], over three loops. With `offsets`, where each element is. */
static double *unfold(drawn_nest *d, int tensor, int first, int second, int third, bool offsets)
{
    const sw_nest *nest = &d->nest;
    int64_t rows = loop_size(nest, second), columns = loop_size(nest, third);
    int64_t count = loop_size(nest, first) * rows * columns, index[SW_NEST_AXES] = {0};
    double *values = SW_NEW(d->arena, double, count);
    for (int64_t i = 0; i < count; i++) {
        place_loop(index, nest, first, i / columns / rows);
        place_loop(index, nest, second, i / columns % rows);
        place_loop(index, nest, third, i % columns);
        int64_t offset = offset_at(nest, tensor, index);
        values[i] = offsets ? (double)offset : offset < 0 ? 0 : get_element(nest, tensor, offset);
    }
    return values;
}

enum { BATCH, ROWS, COLUMNS, DEPTH, SUMS = 2 };

static bool sums_are_floats(const sw_nest *nest)
{
    bool narrow = true;
    for (int t = 0; t < 2; t++)
        narrow &= nest->tensor[t].element == SW_ELEMENT_F32 ||
                  nest->tensor[t].element == SW_ELEMENT_F16 ||
                  nest->tensor[t].element == SW_ELEMENT_BF16;
    return narrow;
}

/* An epilogue that stores the sums, plus a half to count its visits. A run that passes its axis's
 * end gives NaN. */
static void add_sums(const sw_kernel_call *call, const int64_t *index, const void *sums,
                     int64_t count)
{
    const sw_nest *nest = call->nest;
    int64_t stride = 0, room = 1;
    for (int a = nest->axis_count - 1, joined = 0; a >= 0; a--)
        if (nest->axis[a].loop == COLUMNS && joined++ <= nest->joined_columns) {
            stride = joined == 1 ? nest->axis[a].stride[SUMS] : stride;
            room = joined == 1
                       ? nest->axis[a].extent - index[a]
                       : room + (nest->axis[a].extent - 1) * nest->axis[a].stride[SUMS] / stride;
        }
    double *into = (double *)nest->tensor[SUMS].data + offset_at(nest, SUMS, index);
    bool floats = sums_are_floats(nest);
    for (int64_t i = 0; i < SW_MIN(count, room); i++)
        into[i * stride] += (floats ? ((const float *)sums)[i] : ((const double *)sums)[i]) +
                            (count > room ? NAN : 0.5);
}

static void pack_some(drawn_nest *d, const sw_library *library)
{
    sw_pack_fn *pack = (sw_pack_fn *)sw_library_function(library, "sw_contract_pack");
    float *packed = SW_NEW(d->arena, float, d->nest.tensor[1].count);
    d->nest.tensor[1].is_packed = draw_below(d, 2) && pack(&d->nest, packed);
    if (d->nest.tensor[1].is_packed)
        memcpy(d->nest.tensor[1].data, packed, (size_t)d->nest.tensor[1].count * sizeof *packed);
}

/* Elements are small whole numbers, so sums are exact in any order. Only Winograd's method rounds:
 * `rounding` is the error allowed, for each term. Returns how many were exact. */
static int64_t compare_sums(drawn_nest *d, const sw_library *library, int threads, double rounding)
{
    const sw_nest *nest = &d->nest;
    const double *left = unfold(d, 0, BATCH, ROWS, DEPTH, false),
                 *right = unfold(d, 1, BATCH, COLUMNS, DEPTH, false);
    pack_some(d, library);
    sw_kernel_call call = call_for(d, library, "sw_contract", threads);
    ((void (*)(const sw_kernel_call *, sw_finish_fn *))sw_library_function(library, "sw_contract"))(
        &call, add_sums);

    int64_t rows = loop_size(nest, ROWS), columns = loop_size(nest, COLUMNS),
            depth = loop_size(nest, DEPTH), exact = 0;
    const double *got = unfold(d, SUMS, BATCH, ROWS, COLUMNS, false);
    for (int64_t i = 0; i < nest->tensor[SUMS].count; i++) {
        int64_t row = i / columns, column = row / rows * columns + i % columns;
        double want = 0.5;
        for (int64_t k = 0; k < depth; k++)
            want += left[row * depth + k] * right[column * depth + k];
        const bool is_exact = got[i] == want || (isnan(got[i]) && isnan(want));
        exact += is_exact;
        if (!is_exact && !(fabs(got[i] - want) <= rounding * (double)depth))
            fail_msg("%" PRId64 "x%" PRId64 "x%" PRId64 ": sum %" PRId64 " is %g, not %g", rows,
                     columns, depth, i, got[i], want);
    }
    return exact;
}

static int64_t check_contract(drawn_nest *d, const sw_library *library, int threads)
{
    add_tensor(d, 0, draw_type(d), 1);
    add_tensor(d, 1, draw_type(d), 1);
    add_tensor(d, SUMS, SW_ELEMENT_F64, 0);
    return compare_sums(d, library, threads, 0);
}

static int64_t check_product(drawn_nest *d, const sw_library *library, int threads)
{
    int64_t size[3];
    do
        for (int i = 0; i < 3; i++)
            size[i] = 1 + draw_below(d, DRAW(d, 1, 4, 9, 40, 150, 600, 2500));
    while ((size[0] + 20) * (size[1] + 20) * (size[2] + 20) > 6000000);
    for (int64_t axes = draw_below(d, 3); axes > 0; axes--)
        add_axis(d, BATCH, 1 + draw_below(d, 2), TENSOR(SUMS) | (unsigned)DRAW(d, 1, 2, 3, 3));
    add_loop(d, ROWS, size[0], TENSOR(0) | TENSOR(SUMS));
    bool depth_first = draw_below(d, 2);
    if (depth_first)
        add_loop(d, DEPTH, size[2], TENSOR(0) | TENSOR(1));
    add_loop(d, COLUMNS, size[1], TENSOR(1) | TENSOR(SUMS));
    if (!depth_first)
        add_loop(d, DEPTH, size[2], TENSOR(0) | TENSOR(1));
    return check_contract(d, library, threads);
}

/* Large enough to be packed, and along one loop to be cut into several blocks. */
static int64_t check_large_product(drawn_nest *d, const sw_library *library, int threads)
{
    int64_t size[] = {7 + draw_below(d, 20), 48 + draw_below(d, 70), 8 + draw_below(d, 30)};
    size[draw_below(d, 3)] += draw_below(d, 1300);
    size[draw_below(d, 3)] *= DRAW(d, 1, 1, 2);
    add_axis(d, BATCH, DRAW(d, 1, 1, 2), TENSOR(SUMS) | (unsigned)DRAW(d, 1, 2, 3, 3));
    add_axis(d, ROWS, size[0], TENSOR(0) | TENSOR(SUMS));
    add_axis(d, COLUMNS, size[1], TENSOR(1) | TENSOR(SUMS));
    add_axis(d, DEPTH, size[2], TENSOR(0) | TENSOR(1));
    return check_contract(d, library, threads);
}

static void products_match_plain_loops(void **state)
{
    for_seeds(*state, 150, check_product);
    for_seeds(*state, 25, check_large_product);
}

/* A convolution, or a gradient of one: either side may have the windows. */
static int64_t check_windows(drawn_nest *d, const sw_library *library, int threads)
{
    sw_nest *nest = &d->nest;
    int tensor = (int)draw_below(d, 2), own = tensor ? COLUMNS : ROWS;
    bool deep = !draw_below(d, 3), channels_last = draw_below(d, 2);
    int batch = add_axis(d, BATCH, 1 + draw_below(d, 2), TENSOR(tensor) | TENSOR(SUMS));
    add_axis(d, tensor ? ROWS : COLUMNS, DRAW(d, 1, 3, 13), TENSOR(!tensor) | TENSOR(SUMS));
    add_axis(d, own, 1 + draw_below(d, 2), TENSOR(tensor) | TENSOR(SUMS));
    if (!channels_last)
        add_axis(d, DEPTH, DRAW(d, 1, 3, 11), TENSOR(0) | TENSOR(1));
    nest->window_count = 1 + (int)draw_below(d, SW_NEST_WINDOWS);
    for (int w = 0; w < nest->window_count; w++) {
        int64_t points = 1 + draw_below(d, (int64_t[]){400, 20, 5}[nest->window_count - 1]);
        int64_t taps = 1 + draw_below(d, 3), stride = DRAW(d, 1, 1, 2, 3);
        int kept = add_axis(d, own, deep ? taps : points, TENSOR(SUMS));
        int summed = add_axis(d, DEPTH, deep ? points : taps, TENSOR(!tensor));
        nest->axis[deep ? summed : kept].window_step[w] = DRAW(d, stride, stride, stride, -stride);
        nest->axis[deep ? kept : summed].window_step[w] = DRAW(d, 1, 1, 2, -1, -2);
        nest->axis[batch].window_step[w] = !draw_below(d, 8);
        nest->window[w].tensor = tensor;
        nest->window[w].offset = draw_below(d, 7) - 3;
        nest->window[w].divisor = DRAW(d, 1, 1, 1, 2, 3);
        nest->window[w].bound = points * stride / nest->window[w].divisor + draw_below(d, 3);
    }
    if (channels_last)
        add_axis(d, DEPTH, DRAW(d, 1, 3, 11), TENSOR(0) | TENSOR(1));
    return check_contract(d, library, threads);
}

static void windows_match_plain_loops(void **state)
{
    for_seeds(*state, 120, check_windows);
}

/* Draws a convolution over an image of floats. With many filters, it is 3x3 with a stride of 1. */
static void draw_convolution(drawn_nest *d, int64_t filters, int64_t channels, int64_t side)
{
    sw_nest *nest = &d->nest;
    const bool is_plain = filters > 8, is_wide = !draw_below(d, 6);
    add_axis(d, BATCH, DRAW(d, 1, 1, 2), TENSOR(0) | TENSOR(1) | TENSOR(SUMS));
    add_axis(d, ROWS, filters, TENSOR(0) | TENSOR(SUMS));
    add_axis(d, COLUMNS, DRAW(d, 1, 1, 2), TENSOR(1) | TENSOR(SUMS));
    add_axis(d, DEPTH, channels, TENSOR(0) | TENSOR(1));
    nest->window_count = 2;
    for (int w = 0; w < 2; w++) {
        int64_t points = !is_wide ? side / 2 + draw_below(d, side)
                         : w      ? 300
                                  : 4,
                taps = is_plain ? 3 : 2 + draw_below(d, 4),
                stride = is_plain ? 1 : DRAW(d, 1, 2, 3);
        nest->axis[add_axis(d, COLUMNS, points, TENSOR(SUMS))].window_step[w] = stride;
        nest->axis[add_axis(d, DEPTH, taps, TENSOR(0))].window_step[w] =
            DRAW(d, 1, 1, -1) * (is_plain ? 1 : DRAW(d, 1, 1, 2));
        nest->window[w].tensor = 1;
        nest->window[w].offset = draw_below(d, 5) - 2;
        nest->window[w].divisor = 1;
        nest->window[w].bound = points * stride + draw_below(d, 3);
    }
    add_tensor(d, 0, (int)DRAW(d, SW_ELEMENT_F32, SW_ELEMENT_F32, SW_ELEMENT_BF16), 1);
    add_tensor(d, 1, SW_ELEMENT_F32, 1);
    add_tensor(d, SUMS, SW_ELEMENT_F64, 0);
    const int y = nest->axis_count - 4, x = y + 2;
    nest->joined_columns =
        nest->axis[y].stride[SUMS] == nest->axis[x].extent * nest->axis[x].stride[SUMS];
}

static int64_t check_depthwise(drawn_nest *d, const sw_library *library, int threads)
{
    draw_convolution(d, DRAW(d, 1, 1, 4), DRAW(d, 1, 1, 3), DRAW(d, 2, 8, 60));
    return compare_sums(d, library, threads, 0);
}

/* Returns how many sums were rounded, which shows that the method was taken. */
static int64_t check_winograd(drawn_nest *d, const sw_library *library, int threads)
{
    const bool is_deep = !draw_below(d, 3), has_infinity = !draw_below(d, 5);
    draw_convolution(d, 16 + draw_below(d, 56), is_deep ? 70 : 24, is_deep ? 10 : 20);
    if (has_infinity)
        set_element(&d->nest, 1, draw_below(d, d->nest.tensor[1].count), INFINITY);
    return d->nest.tensor[SUMS].count - compare_sums(d, library, threads, has_infinity ? 0 : 2e-5);
}

static void convolutions_match_plain_loops(void **state)
{
    for_seeds(*state, 30, check_depthwise);
    for_seeds(*state, 6, check_winograd);
}

enum { HEADS, KEYS = 2, WIDTH = 4 };
enum { QUERY, KEY, VALUE, MASK, SINKS, RESULT, GRADIENT };
enum { SCALE, IS_CAUSAL, WINDOW, CHUNK, CAP };
static const int attention_loops[][2] = {{ROWS, DEPTH}, {KEYS, DEPTH}, {KEYS, WIDTH},
                                         {ROWS, KEYS},  {ROWS, KEYS},  {ROWS, WIDTH}};

/* A tensor and its gradient. */
#define PAIR(tensor) (TENSOR(tensor) | TENSOR(GRADIENT + (tensor)))

static double *unfold_head(drawn_nest *d, int tensor, bool offsets)
{
    const int *loops = attention_loops[tensor % GRADIENT];
    return unfold(d, tensor, HEADS, loops[0], loops[1], offsets);
}

/* Masks the end, the start or all of some rows; the lowest float never masks all that a row
 * sees. */
static void draw_mask(drawn_nest *d, bool has_keys)
{
    const sw_nest *nest = &d->nest;
    int64_t keys = loop_size(nest, KEYS), lines = loop_size(nest, HEADS) * loop_size(nest, ROWS);
    bool lowest = has_keys && nest->setting[WINDOW] == 0 && nest->setting[CHUNK] == 0 &&
                  draw_below(d, 2) && nest->tensor[MASK].element == SW_ELEMENT_F32;
    const double *offset = unfold_head(d, MASK, true);
    int64_t cut = 1 + draw_below(d, keys + 1);
    for (int64_t line = 0; line < lines; line++) {
        int64_t head = lowest || draw_below(d, 4 + lines / 4) ? 0 : draw_below(d, 2 * keys + 1);
        int64_t tail = has_keys ? cut + draw_below(d, 3) : keys;
        for (int64_t k = 0; k < keys; k++)
            if (k < head || k >= tail)
                set_element(nest, MASK, (int64_t)offset[line * keys + k],
                            lowest ? -FLT_MAX : -INFINITY);
    }
}

static void draw_attention(drawn_nest *d)
{
    sw_nest *nest = &d->nest;
    int64_t rows, keys;
    do {
        rows = 1 + draw_below(d, DRAW(d, 1, 6, 30, 120, 700));
        keys = 1 + draw_below(d, DRAW(d, 1, 6, 30, 120, 700));
    } while (rows * keys > 15000);
    unsigned mask_keys = draw_below(d, 3) ? PAIR(MASK) : 0;
    for (int64_t axes = draw_below(d, 3); axes > 0; axes--)
        add_axis(d, HEADS, 1 + draw_below(d, 3),
                 PAIR(RESULT) | (draw_below(d, 6) ? PAIR(QUERY) : 0) |
                     (draw_below(d, 3) ? PAIR(KEY) | PAIR(VALUE) : 0) |
                     (draw_below(d, 2) ? PAIR(MASK) : 0) | (draw_below(d, 2) ? PAIR(SINKS) : 0));
    add_loop(d, ROWS, rows, PAIR(QUERY) | PAIR(RESULT) | (draw_below(d, 2) ? PAIR(MASK) : 0));
    add_loop(d, KEYS, keys, PAIR(KEY) | PAIR(VALUE) | mask_keys);
    add_loop(d, DEPTH, DRAW(d, 1, 3, 8, 16, 21), PAIR(QUERY) | PAIR(KEY));
    add_loop(d, WIDTH, DRAW(d, 1, 3, 8, 16, 21, 67), PAIR(VALUE) | PAIR(RESULT));
    int element = draw_float_type(d);
    for (int t = 0; t < 2 * GRADIENT; t++)
        add_tensor(d, t, element, 0.25);
    for (int t = QUERY; t <= SINKS; t++)
        if (!draw_below(d, 4))
            nest->tensor[GRADIENT + t].data = NULL;
    if (draw_below(d, 2))
        nest->tensor[SINKS].data = nest->tensor[GRADIENT + SINKS].data = NULL;
    nest->setting[SCALE] = 0.25 + sw_random_unit(&d->random);
    nest->setting[IS_CAUSAL] = draw_below(d, 3) != 0;
    for (int s = WINDOW; s <= CHUNK && nest->setting[IS_CAUSAL] != 0; s++)
        nest->setting[s] = draw_below(d, 3) ? 0 : (double)(1 + draw_below(d, 1 + keys / 2));
    nest->setting[CAP] = draw_below(d, 3) ? 0 : 0.25 + sw_random_unit(&d->random);
    if (draw_below(d, 3))
        draw_mask(d, mask_keys);
    nest->span = (sw_span){(int)draw_below(d, 2), {{1, rows + keys, draw_below(d, keys), rows}}};
}

typedef struct {
    int64_t rows, keys, depth, width;
    double *value[2 * GRADIENT], *offset[2 * GRADIENT], *want[2 * GRADIENT];
    double *size[2 * GRADIENT]; /* the sums of the terms' sizes, which scale the tolerance */
} attention;

static void add_term(const attention *a, int tensor, int64_t at, double term, double size)
{
    a->want[tensor][(int64_t)a->offset[tensor][at]] += term;
    a->size[tensor][(int64_t)a->offset[tensor][at]] += size;
}

static void attend_row(const attention *a, const sw_nest *nest, int64_t row, double *weight)
{
    double *const *value = a->value, scale = nest->setting[SCALE], cap = nest->setting[CAP];
    double sink = value[SINKS] && a->keys ? value[SINKS][row * a->keys] : -INFINITY, most = sink;
    double *slope = weight + a->keys;
    int64_t window = (int64_t)nest->setting[WINDOW], chunk = (int64_t)nest->setting[CHUNK];
    int64_t place = row % a->rows + (nest->span.count ? nest->span.digit[0].first : 0);
    int64_t first = row / a->rows * a->keys;
    int64_t keys = nest->setting[IS_CAUSAL] != 0 ? SW_MIN(a->keys, place + 1) : a->keys;
    for (int64_t k = 0; k < keys; k++) {
        weight[k] = 0;
        for (int64_t i = 0; i < a->depth; i++)
            weight[k] +=
                scale * value[QUERY][row * a->depth + i] * value[KEY][(first + k) * a->depth + i];
        slope[k] = cap > 0 ? scale / pow(cosh(weight[k] / cap), 2) : scale;
        weight[k] =
            (cap > 0 ? cap * tanh(weight[k] / cap) : weight[k]) + value[MASK][row * a->keys + k];
        if ((window && place - k >= window) || (chunk && place / chunk != k / chunk))
            weight[k] = -INFINITY;
        most = fmax(most, weight[k]);
    }
    double sum = exp(sink - most);
    for (int64_t k = 0; k < keys; k++)
        sum += exp(weight[k] - most);
    bool sees_one = false;
    for (int64_t k = 0; k < keys; k++)
        sees_one |= weight[k] > -INFINITY;
    for (int64_t out = row * a->width; out < (row + 1) * a->width && value[SINKS] && sees_one;
         out++)
        add_term(a, GRADIENT + SINKS, row * a->keys,
                 -exp(sink - most) / sum * value[GRADIENT + RESULT][out] * value[RESULT][out], 1);
    for (int64_t k = 0; k < keys && most > -INFINITY; k++) {
        double share = exp(weight[k] - most) / sum, change = 0, size = share * (double)a->width;
        for (int64_t i = 0; i < a->width; i++) {
            int64_t in = (first + k) * a->width + i, out = row * a->width + i;
            double seed = share * value[GRADIENT + RESULT][out];
            add_term(a, RESULT, out, share * value[VALUE][in], share);
            add_term(a, GRADIENT + VALUE, in, seed, share);
            change += seed * (value[VALUE][in] - value[RESULT][out]);
        }
        add_term(a, GRADIENT + MASK, row * a->keys + k, change, size);
        for (int64_t i = 0; i < a->depth; i++) {
            int64_t query = row * a->depth + i, key = (first + k) * a->depth + i;
            add_term(a, GRADIENT + QUERY, query, slope[k] * change * value[KEY][key], size);
            add_term(a, GRADIENT + KEY, key, slope[k] * change * value[QUERY][query], size);
        }
    }
}

static int64_t compare(const attention *a, const sw_nest *nest, int tensor)
{
    int element = nest->tensor[tensor].element;
    double rounding = element == SW_ELEMENT_BF16 ? 0x1p-8 : element == SW_ELEMENT_F16 ? 0x1p-11 : 0;
    int64_t count = nest->tensor[tensor].data ? nest->tensor[tensor].count : 0;
    for (int64_t i = 0; i < count; i++) {
        double got = get_element(nest, tensor, i), want = a->want[tensor][i];
        double allowed = (element == SW_ELEMENT_F64 ? 1e-13 : 4e-6) * a->size[tensor][i] +
                         rounding * (fabs(want) + 0x1p-14);
        if (!(fabs(got - want) <= allowed))
            fail_msg("%" PRId64 " rows, %" PRId64 " keys: element %" PRId64
                     " of tensor %d is %.9g, not %.9g",
                     a->rows, a->keys, i, tensor, got, want);
    }
    return count;
}

static void run(drawn_nest *d, const sw_library *library, const char *name, int threads)
{
    sw_kernel_call call = call_for(d, library, name, threads);
    ((sw_kernel_fn *)sw_library_function(library, name))(&call);
}

static int64_t check_attention(drawn_nest *d, const sw_library *library, int threads)
{
    const sw_nest *nest = &d->nest;
    draw_attention(d);
    run(d, library, "sw_attend", threads);
    run(d, library, "sw_attend_backward", threads);
    attention a = {loop_size(nest, ROWS), loop_size(nest, KEYS), loop_size(nest, DEPTH),
                   loop_size(nest, WIDTH)};
    for (int t = 0; t < 2 * GRADIENT; t++) {
        bool is_written = t >= RESULT && t < GRADIENT + RESULT;
        a.value[t] =
            (!is_written || t == RESULT) && nest->tensor[t].data ? unfold_head(d, t, false) : NULL;
        a.offset[t] = is_written ? unfold_head(d, t, true) : NULL;
        a.want[t] = SW_NEW(d->arena, double, nest->tensor[t].count);
        a.size[t] = SW_NEW(d->arena, double, nest->tensor[t].count);
    }
    double *weight = SW_NEW(d->arena, double, 2 * a.keys);
    for (int64_t row = 0; row < loop_size(nest, HEADS) * a.rows; row++)
        attend_row(&a, nest, row, weight);
    int64_t compared = 0;
    for (int t = RESULT; t < GRADIENT + RESULT; t++)
        compared += compare(&a, nest, t);
    return compared;
}

static void attention_and_its_gradients_match_plain_loops(void **state)
{
    for_seeds(*state, 200, check_attention);
}

enum { KEPT, ALONG, BEST, NO_LOOP };

static int64_t check_scan(drawn_nest *d, const sw_library *library, int threads)
{
    sw_nest *nest = &d->nest;
    add_loop(d, KEPT, DRAW(d, 1, 7, 200), TENSOR(0) | (draw_below(d, 4) ? TENSOR(1) : 0));
    add_loop(d, ALONG, DRAW(d, 1, 5, 30), (unsigned)DRAW(d, 1, 2, 3, 3, 3));
    add_tensor(d, 0, draw_type(d), 1);
    add_tensor(d, 1, (int)DRAW(d, SW_ELEMENT_F32, SW_ELEMENT_F64, SW_ELEMENT_I64), 1);
    bool exclusive = draw_below(d, 2), backwards = draw_below(d, 2);
    nest->setting[0] = exclusive;
    nest->setting[1] = backwards;
    run(d, library, "sw_scan", threads);

    int64_t length = loop_size(nest, ALONG);
    const double *from = unfold(d, 0, NO_LOOP, KEPT, ALONG, false),
                 *to = unfold(d, 1, NO_LOOP, KEPT, ALONG, true);
    double *want = SW_NEW(d->arena, double, nest->tensor[1].count);
    for (int64_t i = 0; i < loop_size(nest, KEPT) * length; i++)
        for (int64_t j = i / length * length; j / length == i / length; j++)
            if (j == i ? !exclusive : (j > i) == backwards)
                want[(int64_t)to[i]] += from[j];
    for (int64_t i = 0; i < nest->tensor[1].count; i++)
        assert_true(get_element(nest, 1, i) == want[i]);
    return nest->tensor[1].count;
}

static void scans_match_plain_loops(void **state)
{
    for_seeds(*state, 50, check_scan);
}

static int64_t check_sort(drawn_nest *d, const sw_library *library, int threads)
{
    sw_nest *nest = &d->nest;
    add_loop(d, KEPT, DRAW(d, 1, 7, 100), TENSOR(0) | TENSOR(1));
    add_loop(d, ALONG, DRAW(d, 1, 5, 60), TENSOR(0));
    int64_t length = loop_size(nest, ALONG),
            best = draw_below(d, 2) ? length : draw_below(d, length + 1);
    add_axis(d, BEST, best, TENSOR(1));
    add_tensor(d, 0, draw_type(d), 1);
    add_tensor(d, 1, SW_ELEMENT_I64, 1);
    for (int64_t i = 0; nest->tensor[0].element == SW_ELEMENT_F32 && i < nest->tensor[0].count;
         i += 7)
        set_element(nest, 0, i, NAN);
    nest->setting[0] = (double)draw_below(d, 2);
    run(d, library, "sw_sort", threads);

    double *key = unfold(d, 0, NO_LOOP, KEPT, ALONG, false);
    const double *got = unfold(d, 1, NO_LOOP, KEPT, BEST, false);
    int64_t count = loop_size(nest, KEPT) * length;
    for (int64_t i = 0; i < count; i++)
        key[i] = (isnan(key[i]) ? INFINITY : key[i]) * (nest->setting[0] != 0 ? -1 : 1);
    for (int64_t i = 0; i < count; i++) {
        int64_t rank = 0;
        for (int64_t j = i / length * length; j / length == i / length; j++)
            rank += key[j] < key[i] || (key[j] == key[i] && j < i);
        if (rank < best)
            assert_int_equal((int64_t)got[i / length * best + rank], i % length);
    }
    return nest->tensor[1].count;
}

static void sorts_match_counted_ranks(void **state)
{
    for_seeds(*state, 40, check_sort);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(products_match_plain_loops),
        ARENA_TEST(windows_match_plain_loops),
        ARENA_TEST(convolutions_match_plain_loops),
        ARENA_TEST(attention_and_its_gradients_match_plain_loops),
        ARENA_TEST(scans_match_plain_loops),
        ARENA_TEST(sorts_match_counted_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
