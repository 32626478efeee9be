/* Recognises a 2-D convolution in a matmul's windows, for the depthwise and Winograd methods. */
#include "convolution.h"

/* `before` is how many axes of each loop come after this window's. */
static bool find_slide(sw_slide *s, const sw_nest *nest, int window, int before)
{
    int later[SW_CONTRACT_DEPTH + 1] = {0};
    *s = (sw_slide){.origin = nest->window[window].offset,
                    .size = nest->window[window].bound,
                    .spacing = nest->window[window].stride};
    for (int a = nest->axis_count - 1; a >= 0; a--) {
        const int loop = nest->axis[a].loop;
        const int64_t step = nest->axis[a].window_step[window];
        const bool slides = later[loop]++ == before && loop >= SW_CONTRACT_COLUMNS;
        if (slides ? nest->axis[a].stride[1] : step)
            return false;
        if (slides) {
            *(loop == SW_CONTRACT_DEPTH ? &s->taps : &s->points) = nest->axis[a].extent;
            *(loop == SW_CONTRACT_DEPTH ? &s->dilation : &s->stride) = step;
        }
    }
    if ((s->is_reversed = s->dilation < 0)) {
        s->origin += (s->taps - 1) * s->dilation;
        s->dilation = -s->dilation;
    }
    return nest->window[window].tensor == 1 && nest->window[window].divisor == 1 && s->stride > 0 &&
           s->dilation > 0;
}

bool sw_convolution_of(sw_convolution *out, const sw_product *p)
{
    if (p->nest->window_count != 2 || p->in_doubles || p->right.element != SW_ELEMENT_F32 ||
        !p->rows || !p->columns || !find_slide(&out->y, p->nest, 0, 1) ||
        !find_slide(&out->x, p->nest, 1, 0))
        return false;
    out->images = p->columns / (out->y.points * out->x.points);
    out->channels = p->depth / (out->y.taps * out->x.taps);
    return true;
}

const float *sw_convolution_plane(const sw_convolution *c, const sw_product *p, int64_t batch,
                                  int64_t image, int64_t channel)
{
    return (const float *)p->right.data + sw_walk_offset(&p->right.batch, batch) +
           sw_walk_offset(&p->right.across, image * c->y.points * c->x.points) +
           sw_walk_offset(&p->right.down, channel * c->y.taps * c->x.taps);
}
