/* Depthwise convolutions, and others with few filters to a group. A band of the image is copied
 * once, padded, into a plane for each channel and each phase of the strides. Every tap then reads
 * one plane at a fixed offset, so vectors run on from each row into the next, over a few points
 * that are thrown away. */
#include <string.h>

#include "convolution.h"

enum { MOST_FILTERS = 8, MOST_TAPS = 256, MOST_PHASES = 16, BAND_FLOATS = 4096 };
enum { CHAINS = 8, RUN = CHAINS * SW_LANES };

typedef struct {
    const sw_product *p;
    sw_convolution c;
    int64_t band_rows, bands, pitch, plane_rows, plane;
    int64_t offset[MOST_TAPS];
    size_t planes, weights, padded_sums, sums, bytes; /* of one worker's workspace */
} depthwise;

static bool suits(const sw_product *p)
{
    sw_convolution c;
    return p->rows <= MOST_FILTERS && p->depth <= MOST_TAPS && sw_convolution_of(&c, p) &&
           c.y.stride * c.x.stride <= MOST_PHASES &&
           (c.x.taps - 1) * c.x.dilation <= 2 * c.x.points * c.x.stride &&
           (c.y.taps - 1) * c.y.dilation <= 2 * c.y.points * c.y.stride;
}

static int64_t reach_of(const sw_slide *s, int64_t tap)
{
    return (s->is_reversed ? s->taps - 1 - tap : tap) * s->dilation;
}

static void plan(depthwise *d, const sw_product *p)
{
    const sw_slide *y = &d->c.y, *x = &d->c.x;
    sw_convolution_of(&d->c, p);
    d->p = p;
    d->pitch = x->points + (x->taps - 1) * x->dilation / x->stride;
    d->band_rows = sw_even_block(y->points, sw_most(BAND_FLOATS / d->pitch, 4), 1);
    d->bands = sw_parts(y->points, d->band_rows);
    d->plane_rows = d->band_rows + (y->taps - 1) * y->dilation / y->stride;
    d->plane = d->plane_rows * d->pitch;
    for (int64_t k = 0; k < p->depth; k++) {
        const int64_t down = reach_of(y, k / x->taps % y->taps), across = reach_of(x, k % x->taps);
        const int64_t channel = k / x->taps / y->taps;
        d->offset[k] =
            ((channel * y->stride + down % y->stride) * x->stride + across % x->stride) * d->plane +
            down / y->stride * d->pitch + across / x->stride;
    }
    d->bytes = 0;
    d->planes =
        sw_reserve(&d->bytes, d->c.channels * y->stride * x->stride * d->plane + d->pitch + RUN);
    d->weights = sw_reserve(&d->bytes, p->rows * p->depth);
    d->padded_sums = sw_reserve(&d->bytes, d->band_rows * d->pitch + RUN);
    d->sums = sw_reserve(&d->bytes, d->band_rows * x->points);
}

/* Copies part of the image into a zeroed plane, whose first element is at `top` and `left`. */
static void fill_plane(float *into, const depthwise *d, const float *image, int64_t top,
                       int64_t left)
{
    const sw_slide *y = &d->c.y, *x = &d->c.x;
    const sw_range rows = sw_slide_inside(y, top, y->stride, d->plane_rows),
                   columns = sw_slide_inside(x, left, x->stride, d->pitch);
    if (rows.count && columns.count)
        sw_matrix_copy(into + rows.first * d->pitch + columns.first, d->pitch,
                       &(sw_matrix){image + (top + rows.first * y->stride) * y->spacing +
                                        (left + columns.first * x->stride) * x->spacing,
                                    rows.count, columns.count, y->stride * y->spacing,
                                    x->stride * x->spacing});
}

static void add_taps(float *sums, int64_t count, const depthwise *d, const float *planes,
                     const float *weights)
{
    for (int64_t at = 0; at < count; at += RUN) {
        sw_vector sum[CHAINS];
        SW_UNROLL
        for (int i = 0; i < CHAINS; i++)
            sum[i] = (sw_vector){0};
        for (int64_t k = 0; k < d->p->depth; k++) {
            SW_UNROLL
            for (int i = 0; i < CHAINS; i++)
                sum[i] += weights[k] * SW_VECTOR_AT(planes + d->offset[k] + at + i * SW_LANES);
        }
        SW_UNROLL
        for (int i = 0; i < CHAINS; i++)
            SW_VECTOR_AT(sums + at + i * SW_LANES) = sum[i];
    }
}

static void run_task(const void *context, int worker, int64_t task)
{
    const depthwise *d = context;
    const sw_product *p = d->p;
    const sw_slide *y = &d->c.y, *x = &d->c.x;
    char *room = p->call->workspace + (size_t)worker * d->bytes;
    float *planes = (float *)(room + d->planes), *padded = (float *)(room + d->padded_sums),
          *sums = (float *)(room + d->sums), *plane = planes;
    const int64_t image = task / d->bands / p->batches, batch = task / d->bands % p->batches;
    const sw_range band = sw_range_from(task % d->bands * d->band_rows, d->band_rows, y->points);
    memset(planes, 0, d->weights - d->planes);
    for (int64_t channel = 0; channel < d->c.channels; channel++)
        for (int64_t down = 0; down < y->stride; down++)
            for (int64_t across = 0; across < x->stride; across++, plane += d->plane)
                fill_plane(plane, d, sw_convolution_plane(&d->c, p, batch, image, channel),
                           y->origin + band.first * y->stride + down, x->origin + across);
    const sw_matrix weights = sw_operand_read_rows(
        &p->left, &(sw_block){batch, {0, p->rows}, {0, p->depth}}, (float *)(room + d->weights));
    const sw_range points = {(image * y->points + band.first) * x->points, band.count * x->points};
    for (int64_t f = 0; f < p->rows; f++) {
        add_taps(padded, band.count * d->pitch, d, planes, weights.at + f * weights.down);
        sw_matrix_copy(sums, x->points, &(sw_matrix){padded, band.count, x->points, d->pitch, 1});
        sw_product_finish(p, &(sw_block){batch, {f, 1}, points}, sums, 0);
    }
}

static size_t workspace(const sw_product *p)
{
    depthwise d;
    plan(&d, p);
    return d.bytes * (size_t)p->workers;
}

static bool run(const sw_product *p)
{
    depthwise d;
    plan(&d, p);
    sw_share(p->workers, d.c.images * p->batches * d.bands, run_task, &d);
    return true;
}

const sw_method sw_depthwise_method = {suits, workspace, run};
