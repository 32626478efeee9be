/* signal.c - windows and Fourier transforms. A transform is a product with the matrix of its
 * roots of unity, in float64; a last axis of 1 or 2 holds the real and imaginary parts. */
#include "import/onnx/compose.h"

#include <inttypes.h>

#define FULL_TURN 6.283185307179586

enum { LONGEST_TRANSFORM = 1 << 14 };
enum { HANN, HAMMING, BLACKMAN };

static sw_node *window(sw_call *c)
{
    double terms[][3] = {{0.5, -0.5}, {25.0 / 46, -21.0 / 46}, {0.42, -0.5, 0.08}};
    if (c->model->opset >= 29) {
        terms[HAMMING][0] = sw_call_float(c, "alpha", 0.54F);
        terms[HAMMING][1] = -sw_call_float(c, "beta", 0.46F);
    }
    const double *term = terms[c->row->variant], size = sw_call_scalar(c, "size", 0, 1);
    double period = size - !sw_call_int(c, "periodic", 1);
    sw_node *sum = sw_build_scalar(c->b, SW_F64, term[0]);
    for (int k = 1; k < 3 && term[k] != 0; k++) {
        sw_node *angles =
            sw_build_iota(c->b, SW_F64, sw_to_integer(size), 0, k * FULL_TURN / period);
        sum =
            SW_MAP(c->b, "add", sum, sw_call_with(c, "mul", SW_MAP(c->b, "cos", angles), term[k]));
    }
    return sw_build_cast(c->b, sum, sw_call_dtype(c, "output_datatype", SW_F32));
}

/* The Fourier transform of x [..., samples, parts], truncated or padded to `length`. */
static sw_node *transform(sw_call *c, sw_node *x, int64_t length, bool inverse, bool onesided)
{
    if (length > LONGEST_TRANSFORM || (inverse && onesided))
        return sw_call_unsupported(
            c, "a transform must have at most %d points, and both sides if it is inverse",
            LONGEST_TRANSFORM);
    if (sw_call_failed(c))
        return NULL;
    int last = x->shape.rank - 1;
    int64_t parts = x->shape.dim[last], samples = SW_MIN(x->shape.dim[last - 1], length);
    if (length < 1 || parts < 1 || parts > 2)
        return sw_build_fail(c->b, "it needs a positive length, and a last axis of 1 or 2");
    x = sw_build_cast(c->b, sw_build_slice(c->b, x, last - 1, 0, samples, 1), SW_F64);
    sw_node *times = sw_call_along(c, sw_build_iota(c->b, SW_F64, samples, 0, 1), 0, 2);
    sw_node *rates = sw_build_iota(c->b, SW_F64, onesided ? length / 2 + 1 : length, 0,
                                   (inverse ? FULL_TURN : -FULL_TURN) / (double)length);
    sw_node *angles = SW_MAP(c->b, "mul", times, rates), *real = sw_call_pick(c, x, last, 0);
    sw_node *cosine = SW_MAP(c->b, "cos", angles), *sine = SW_MAP(c->b, "sin", angles);
    sw_node *y[] = {sw_build_matmul(c->b, real, cosine), NULL};
    y[1] = sw_build_matmul(c->b, real, sine);
    if (parts == 2) {
        sw_node *imaginary = sw_call_pick(c, x, last, 1);
        y[0] = SW_MAP(c->b, "sub", y[0], sw_build_matmul(c->b, imaginary, sine));
        y[1] = SW_MAP(c->b, "add", y[1], sw_build_matmul(c->b, imaginary, cosine));
    }
    sw_node *result = sw_call_stack(c, &(sw_nodes){y, 2, 2}, last);
    result = inverse ? sw_call_with(c, "div", result, (double)length) : result;
    return sw_build_cast(c->b, result, c->input[0]->dtype);
}

static sw_node *fourier(sw_call *c)
{
    sw_node *x = c->input[0];
    double asked =
        sw_call_scalar(c, "axis", 2, c->model->opset < 20 ? (double)sw_call_int(c, "axis", 1) : -2);
    int rank = x->shape.rank, axis = sw_call_axis(c, sw_to_integer(asked), rank);
    if (sw_call_failed(c) || axis == rank - 1)
        return sw_build_fail(c->b, "the last axis holds the parts of a number, not samples");
    int64_t length = sw_to_integer(sw_call_scalar(c, "dft_length", 1, (double)x->shape.dim[axis]));
    x = transform(c, sw_call_swap(c, x, axis, rank - 2), length, sw_call_int(c, "inverse", 0),
                  sw_call_int(c, "onesided", 0));
    return sw_call_swap(c, x, axis, rank - 2);
}

static sw_node *short_time_fourier(sw_call *c)
{
    enum { SIGNAL, STEP, WINDOW, LENGTH };
    sw_node *x = c->input[SIGNAL], *weights = c->input[WINDOW];
    if (!sw_call_has_rank(c, SIGNAL, 3, 3))
        return NULL;
    int64_t samples = x->shape.dim[1],
            step = sw_to_integer(sw_call_scalar(c, "frame_step", STEP, 1));
    int64_t length = sw_to_integer(
        sw_call_scalar(c, "frame_length", LENGTH,
                       (double)(weights ? sw_shape_elements(&weights->shape) : samples)));
    if (step < 1 || length < 1 || length > samples)
        return sw_build_fail(
            c->b, "frames of %" PRId64 " in steps of %" PRId64 " do not fit %" PRId64 " samples",
            length, step, samples);
    sw_node *starts = sw_build_iota(c->b, SW_I64, (samples - length) / step + 1, 0, (double)step);
    starts = sw_call_along(c, starts, 0, 2);
    x = sw_build_gather(c->b, x, SW_MAP(c->b, "add", starts, sw_call_positions(c, length, 0, 1)),
                        1);
    if (weights)
        x = SW_MAP(c->b, "mul", x, sw_call_along(c, SW_INPUT_OF_SHAPE(c, WINDOW, length), 0, 2));
    return transform(c, x, length, false, sw_call_int(c, "onesided", 1));
}

const sw_onnx_row sw_onnx_signal_rows[] = {
    {"BlackmanWindow", window, 1, 1, "output_datatype periodic", SW_OPERAND(0),
     .variant = BLACKMAN},
    {"DFT", fourier, 1, 3, "axis inverse onesided", SW_OPERAND(1) | SW_OPERAND(2)},
    {"HammingWindow", window, 1, 1, "alpha beta output_datatype periodic", SW_OPERAND(0),
     .variant = HAMMING},
    {"HannWindow", window, 1, 1, "output_datatype periodic", SW_OPERAND(0), .variant = HANN},
    {"STFT", short_time_fourier, 2, 4, "onesided", SW_OPERAND(1) | SW_OPERAND(3)},
    {0},
};
