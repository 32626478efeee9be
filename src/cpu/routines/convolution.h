/* convolution.h - a matmul seen as a 2-D convolution: its right operand is an image of floats, read
 * through two sliding windows. */
#ifndef SW_CPU_ROUTINES_CONVOLUTION_H
#define SW_CPU_ROUTINES_CONVOLUTION_H

#include "product.h"

/* One spatial axis. Output point p and filter tap t read the image at origin + p * stride + t *
 * dilation. If `is_reversed`, the weights have their taps in the opposite order. */
typedef struct {
    int64_t points, taps, origin, stride, dilation;
    int64_t size, spacing; /* of the image, and between its elements in memory */
    bool is_reversed;
} sw_slide;

/* Columns count through images, y and x; the depth through channels and the taps of y and of x. */
typedef struct {
    sw_slide y, x;
    int64_t images, channels;
} sw_convolution;

/* False if the matmul is no such convolution, or is empty. */
bool sw_convolution_of(sw_convolution *out, const sw_product *p);

const float *sw_convolution_plane(const sw_convolution *c, const sw_product *p, int64_t batch,
                                  int64_t image, int64_t channel);

/* Of `count` reads from `start` on, `step` apart, those that fall inside the image. */
SW_INLINE sw_range sw_slide_inside(const sw_slide *s, int64_t start, int64_t step, int64_t count)
{
    const int64_t first = sw_least(sw_parts(sw_most(-start, 0), step), count);
    const int64_t end = sw_least(sw_parts(sw_most(s->size - start, 0), step), count);
    return (sw_range){first, sw_most(end - first, 0)};
}

#endif
