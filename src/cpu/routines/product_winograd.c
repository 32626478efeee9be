/* 3x3 convolutions of stride 1, by Winograd's F(4x4, 3x3): a square (an output tile) of 16 points
 * takes 36 multiplications for each channel and filter, instead of 144.
 *
 * Image and weights are evaluated at 6x6 interpolation nodes. Each node is then a matmul of squares
 * by channels by filters. Weights are transformed as they are used, which is no slower than reading
 * a stored copy of four times the size. Vectors run along channels and filters, so any image fills
 * them. */
#include <string.h>

#include "convolution.h"

enum { TAPS = 3, SIDE = 4, SPAN = 6, NODES = SPAN * SPAN };
enum { LEAST_SQUARES = 24, MOST_SQUARES = 72, SLICE = 64, GROUP = 16 };

/* The floats of one node's weights. Nodes a power of two apart would share a few cache sets. */
enum { WEIGHTS_NODE = SLICE * SW_PANEL + 16 };

/* The nodes are 0, +-NEAR, +-FAR and infinity. These round less than the usual 1 and 2. */
#define NEAR 0.625f
#define FAR 1.5f
#define NEAR_2 (NEAR * NEAR)
#define FAR_2 (FAR * FAR)

/* Each transform takes vectors that lie `step` floats apart to others that lie `stride` apart. */
#define IN(i) SW_VECTOR_AT(from + (i)*step)
#define OUT(i) SW_VECTOR_AT(into + (i)*stride)

SW_INLINE void transform_image(float *into, int64_t stride, const float *from, int64_t step)
{
    const sw_vector d0 = IN(0), d1 = IN(1), d2 = IN(2), d3 = IN(3), d4 = IN(4), d5 = IN(5);
    const sw_vector near_even = d4 - FAR_2 * d2, near_odd = d3 - FAR_2 * d1;
    const sw_vector far_even = d4 - NEAR_2 * d2, far_odd = d3 - NEAR_2 * d1;
    OUT(0) = NEAR_2 * FAR_2 * d0 + (d4 - (NEAR_2 + FAR_2) * d2);
    OUT(1) = near_even + NEAR * near_odd;
    OUT(2) = near_even - NEAR * near_odd;
    OUT(3) = far_even + FAR * far_odd;
    OUT(4) = far_even - FAR * far_odd;
    OUT(5) = NEAR_2 * FAR_2 * d1 + (d5 - (NEAR_2 + FAR_2) * d3);
}

SW_INLINE void transform_taps(float *into, int64_t stride, const float *from, int64_t step)
{
    const sw_vector g0 = IN(0), g1 = IN(1), g2 = IN(2);
    const sw_vector near_even = g0 + NEAR_2 * g2, far_even = g0 + FAR_2 * g2;
    OUT(0) = g0;
    OUT(1) = near_even + NEAR * g1;
    OUT(2) = near_even - NEAR * g1;
    OUT(3) = far_even + FAR * g1;
    OUT(4) = far_even - FAR * g1;
    OUT(5) = g2;
}

SW_INLINE void transform_back(float *into, int64_t stride, const float *from, int64_t step)
{
    const float near = 1 / (2 * NEAR_2 * (NEAR_2 - FAR_2)),
                far = 1 / (2 * FAR_2 * (FAR_2 - NEAR_2));
    const sw_vector near_even = IN(1) + IN(2), near_odd = IN(1) - IN(2);
    const sw_vector far_even = IN(3) + IN(4), far_odd = IN(3) - IN(4);
    OUT(0) = 1 / (NEAR_2 * FAR_2) * IN(0) + near * near_even + far * far_even;
    OUT(1) = near * NEAR * near_odd + far * FAR * far_odd;
    OUT(2) = near * NEAR_2 * near_even + far * FAR_2 * far_even;
    OUT(3) = near * NEAR * NEAR_2 * near_odd + (far * FAR * FAR_2 * far_odd + IN(5));
}

/* A task is a patch of squares in one image, for some of the filters. */
typedef struct {
    const sw_product *p;
    sw_convolution c;
    int64_t high, wide, patches_down, patches_across; /* a patch's size is in squares */
    int64_t filters, filter_blocks, tasks;
    int64_t image_node, sums_node;                           /* the floats of one node */
    size_t stage, image, taps, weights, sums, points, bytes; /* of one worker's workspace */
} winograd;

static void cut_patches(winograd *w, int64_t most_high)
{
    const int64_t down = sw_parts(w->c.y.points, SIDE), across = sw_parts(w->c.x.points, SIDE);
    w->wide = sw_even_block(across, MOST_SQUARES, 1);
    w->high = sw_even_block(down, sw_least(MOST_SQUARES / w->wide, most_high), 1);
    w->patches_down = sw_parts(down, w->high);
    w->patches_across = sw_parts(across, w->wide);
}

static bool is_plain_slide(const sw_slide *s)
{
    return s->taps == TAPS && s->stride == 1 && s->dilation == 1;
}

/* The costs are in multiplications, as measured. */
static bool suits(const sw_product *p)
{
    enum { OF_A_WEIGHT = 200, OF_A_SQUARE = 700 };
    winograd w;
    if (p->rows < GROUP || !sw_convolution_of(&w.c, p) || w.c.channels < GROUP ||
        !is_plain_slide(&w.c.y) || !is_plain_slide(&w.c.x) || p->right.down.count != 3)
        return false;
    cut_patches(&w, MOST_SQUARES);
    const int64_t filters = sw_round_up(p->rows, SW_LANES), squares = w.high * w.wide;
    const int64_t patch = w.c.channels * filters * (NODES * squares + OF_A_WEIGHT) +
                          (w.c.channels + filters) * squares * OF_A_SQUARE;
    return patch * w.patches_down * w.patches_across * w.c.images <
           p->rows * p->depth * sw_round_up(p->columns, SW_LANES);
}

static void cut_filters(winograd *w)
{
    const sw_product *p = w->p;
    const int64_t patches = p->batches * w->c.images * w->patches_down * w->patches_across;
    int64_t blocks = 1;
    while (patches * blocks % p->workers && patches * blocks < 4 * p->workers)
        blocks++;
    w->filters = sw_round_up(sw_parts(p->rows, blocks), SW_PANEL);
    w->filter_blocks = sw_parts(p->rows, w->filters);
    w->tasks = patches * w->filter_blocks;
}

static winograd plan(const sw_product *p)
{
    winograd w = {p, .high = MOST_SQUARES + 1};
    sw_convolution_of(&w.c, p);
    do { /* too few filters to share need lower patches */
        cut_patches(&w, w.high - 1);
        cut_filters(&w);
    } while (w.tasks % p->workers && w.tasks < 4 * p->workers &&
             (w.high - 1) * w.wide >= LEAST_SQUARES);
    const int64_t squares = w.high * w.wide;
    w.image_node = squares * SLICE + 16;
    w.sums_node = (squares | 1) * SW_PANEL;
    w.stage = sw_reserve(&w.bytes, sw_most((SIDE * w.high + 2) * (SIDE * w.wide + 2) * GROUP,
                                           SW_PANEL * sw_most(SIDE * SIDE * squares, 9 * SLICE)));
    w.image = sw_reserve(&w.bytes, sw_parts(w.c.channels, SLICE) * NODES * w.image_node);
    w.taps = sw_reserve(&w.bytes, TAPS * TAPS * SLICE * SW_PANEL);
    w.weights = sw_reserve(&w.bytes, NODES * WEIGHTS_NODE);
    w.sums = sw_reserve(&w.bytes, NODES * w.sums_node);
    w.points = sw_reserve(&w.bytes, SIDE * SIDE * squares * SW_PANEL);
    return w;
}

typedef struct {
    const winograd *w;
    char *room;
    int64_t batch, image;
    sw_range rows, columns; /* of points */
    int64_t high, wide;     /* in squares */
} patch;

#define ROOM(t, part) ((float *)((t)->room + (t)->w->part))

/* Copies a group of channels to the staging buffer, channels last. The padding stays as it is. */
static void stage_channels(const patch *t, sw_range channels)
{
    const sw_convolution *c = &t->w->c;
    const int64_t top = c->y.origin + t->rows.first, left = c->x.origin + t->columns.first,
                  pitch = SIDE * t->wide + 2;
    const sw_range rows = sw_slide_inside(&c->y, top, 1, t->rows.count + 2),
                   columns = sw_slide_inside(&c->x, left, 1, t->columns.count + 2);
    const float *plane = sw_convolution_plane(c, t->w->p, t->batch, t->image, channels.first);
    for (int64_t y = rows.first; y < rows.first + rows.count && columns.count; y++)
        sw_matrix_copy(
            ROOM(t, stage) + (y * pitch + columns.first) * GROUP, GROUP,
            &(sw_matrix){plane + (top + y) * c->y.spacing + (left + columns.first) * c->x.spacing,
                         columns.count, channels.count, c->x.spacing,
                         t->w->p->right.down.axis[0].step.offset});
}

static void prepare_image(const patch *t)
{
    const int64_t pitch = (SIDE * t->wide + 2) * GROUP, node = t->w->image_node;
    _Alignas(64) float half[NODES * SW_LANES];
    memset(ROOM(t, stage), 0, (size_t)((SIDE * t->high + 2) * pitch) * sizeof(float));
    for (int64_t first = 0; first < t->w->c.channels; first += GROUP) {
        float *into = ROOM(t, image) + first / SLICE * NODES * node + first % SLICE;
        stage_channels(t, sw_range_from(first, GROUP, t->w->c.channels));
        for (int64_t y = 0; y < t->high; y++)
            for (int64_t x = 0; x < t->wide; x++, into += SLICE)
                for (int lane = 0; lane < GROUP; lane += SW_LANES) {
                    const float *from = ROOM(t, stage) + SIDE * (y * pitch + x * GROUP) + lane;
                    for (int i = 0; i < SPAN; i++)
                        transform_image(half + i * SW_LANES, SPAN * SW_LANES, from + i * GROUP,
                                        pitch);
                    for (int i = 0; i < SPAN; i++)
                        transform_image(into + lane + i * SPAN * node, node,
                                        half + i * SPAN * SW_LANES, SW_LANES);
                }
    }
}

static sw_block weights_of(const patch *t, sw_range filters, int64_t channel)
{
    return (sw_block){t->batch, filters,
                      sw_range_from(TAPS * TAPS * channel, TAPS * TAPS * SLICE, t->w->p->depth)};
}

static void prepare_weights(const patch *t, const sw_block *block, sw_upcoming *fetch)
{
    const sw_convolution *c = &t->w->c;
    const sw_matrix m =
        sw_matrix_transposed(sw_operand_read(&t->w->p->left, block, ROOM(t, stage)));
    const int64_t down = (c->y.is_reversed ? -TAPS : TAPS) * SW_PANEL,
                  across = c->x.is_reversed ? -SW_PANEL : SW_PANEL;
    const float *middle = sw_panels_pack(&m, 0, ROOM(t, taps)).packed + (TAPS + 1) * SW_PANEL;
    float *into = ROOM(t, weights);
    for (int64_t k = 0; k < m.rows; k += TAPS * TAPS, into += SW_PANEL) {
        sw_fetch_some(fetch);
        for (int lane = 0; lane < SW_PANEL; lane += SW_LANES) {
            _Alignas(64) float half[SPAN * TAPS * SW_LANES];
            SW_UNROLL
            for (int i = 0; i < TAPS; i++)
                transform_taps(half + i * SW_LANES, TAPS * SW_LANES,
                               middle + k * SW_PANEL + lane - down + (i - 1) * across, down);
            SW_UNROLL
            for (int i = 0; i < SPAN; i++)
                transform_taps(into + lane + i * SPAN * WEIGHTS_NODE, WEIGHTS_NODE,
                               half + i * TAPS * SW_LANES, SW_LANES);
        }
    }
}

static void multiply_nodes(const patch *t, sw_range filters, int64_t channel)
{
    const winograd *w = t->w;
    const sw_block block = weights_of(t, filters, channel);
    const sw_block next =
        channel + SLICE < w->c.channels
            ? weights_of(t, filters, channel + SLICE)
            : weights_of(t, sw_range_from(filters.first + filters.count, SW_PANEL, w->p->rows), 0);
    /* Prefetching much at once would stall, so the weight transforms issue some of it too. */
    sw_upcoming fetch = sw_operand_upcoming(&w->p->left, &next, SLICE + NODES);
    prepare_weights(t, &block, &fetch);
    for (int64_t node = 0; node < NODES; node++) {
        const sw_matrix left = {ROOM(t, image) + (channel / SLICE * NODES + node) * w->image_node,
                                t->high * t->wide, block.columns.count / (TAPS * TAPS), SLICE, 1};
        const sw_panels right = {.source.rows = left.columns,
                                 .packed = ROOM(t, weights) + node * WEIGHTS_NODE};
        sw_fetch_some(&fetch);
        sw_multiply(ROOM(t, sums) + node * w->sums_node, SW_PANEL, &left, &right, filters.count,
                    channel > 0);
    }
}

/* Applies the output transform, and writes the staging buffer point by point. */
static void restore_points(const patch *t, int64_t filters)
{
    const int64_t pitch = SIDE * t->wide * SW_PANEL, node = t->w->sums_node;
    const float *from = ROOM(t, sums);
    _Alignas(64) float half[SIDE * SPAN * SW_LANES];
    for (int64_t y = 0; y < t->high; y++)
        for (int64_t x = 0; x < t->wide; x++, from += SW_PANEL)
            for (int lane = 0; lane < filters; lane += SW_LANES) {
                float *into = ROOM(t, stage) + SIDE * (y * pitch + x * SW_PANEL) + lane;
                for (int i = 0; i < SPAN; i++)
                    transform_back(half + i * SW_LANES, SPAN * SW_LANES, from + lane + i * node,
                                   SPAN * node);
                for (int i = 0; i < SIDE; i++)
                    transform_back(into + i * pitch, SW_PANEL, half + i * SPAN * SW_LANES,
                                   SW_LANES);
            }
}

static void finish_filters(const patch *t, sw_range filters)
{
    const sw_convolution *c = &t->w->c;
    const int64_t width = t->columns.count, count = t->rows.count * width;
    const int64_t together = width == c->x.points ? t->rows.count : 1;
    restore_points(t, filters.count);
    for (int64_t y = 0; y < t->rows.count; y++)
        sw_matrix_copy(ROOM(t, points) + y * width, count,
                       &(sw_matrix){ROOM(t, stage) + y * SIDE * t->wide * SW_PANEL, filters.count,
                                    width, 1, SW_PANEL});
    for (int64_t y = 0; y < t->rows.count; y += together) {
        const int64_t row = t->image * c->y.points + t->rows.first + y;
        const sw_block block = {
            t->batch, filters, {row * c->x.points + t->columns.first, together * width}};
        sw_product_finish(t->w->p, &block, ROOM(t, points) + y * width, count);
    }
}

static void run_task(const void *context, int worker, int64_t task)
{
    const winograd *w = context;
    const int64_t place = task / w->filter_blocks, line = place / w->patches_across,
                  image = line / w->patches_down;
    const sw_range filters =
        sw_range_from(task % w->filter_blocks * w->filters, w->filters, w->p->rows);
    patch t = {
        w,
        w->p->call->workspace + (size_t)worker * w->bytes,
        image / w->c.images,
        image % w->c.images,
        sw_range_from(line % w->patches_down * w->high * SIDE, w->high * SIDE, w->c.y.points),
        sw_range_from(place % w->patches_across * w->wide * SIDE, w->wide * SIDE, w->c.x.points)};
    t.high = sw_parts(t.rows.count, SIDE);
    t.wide = sw_parts(t.columns.count, SIDE);
    prepare_image(&t);
    for (int64_t f = filters.first; f < filters.first + filters.count; f += SW_PANEL) {
        const sw_range panel = sw_range_from(f, SW_PANEL, w->p->rows);
        for (int64_t channel = 0; channel < w->c.channels; channel += SLICE)
            multiply_nodes(&t, panel, channel);
        finish_filters(&t, panel);
    }
}

static size_t workspace(const sw_product *p)
{
    return plan(p).bytes * (size_t)p->workers;
}

/* An infinity, or a number that the transforms take to one, would spoil its whole square. */
static bool is_moderate(const float *image, int64_t count)
{
    int moderate = 1;
#pragma omp simd reduction(& : moderate)
    for (int64_t i = 0; i < count; i++)
        moderate &= __builtin_fabsf(image[i]) < 1e20f;
    return moderate;
}

static bool run(const sw_product *p)
{
    const winograd w = plan(p);
    if (!is_moderate(p->right.data, p->nest->tensor[1].count))
        return false;
    sw_share(p->workers, w.tasks, run_task, &w);
    return true;
}

const sw_method sw_winograd_method = {suits, workspace, run};
