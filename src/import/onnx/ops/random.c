/* random.c - random numbers, which depend on the seed, the position and the step of training. */
#include "import/onnx/compose.h"

#include <math.h>
#include <string.h>

#include "base/map.h"

/* The name tells unseeded nodes apart, whatever the sizes are bound to. */
static int64_t seed_of_name(const sw_call *c)
{
    return (int64_t)(sw_hash(c->b->name, strlen(c->b->name)) >> 33);
}

/* Uniform numbers in [0, 1), also once they are rounded to float32. */
static sw_node *draw(sw_call *c, const sw_shape *shape, uint64_t stream)
{
    const sw_pb_attribute *given = sw_call_attribute(c, "seed", SW_ATTRIBUTE_FLOAT);
    uint64_t seed = given ? sw_hash(&given->f, sizeof given->f) : (uint64_t)seed_of_name(c);
    return sw_call_with(c, "min", sw_build_uniform(c->b, shape, (int64_t)((seed >> 2) + stream)),
                        1 - 0x1p-24);
}

static sw_shape result_shape(sw_call *c)
{
    sw_integers sizes = sw_call_integers(c, "shape", SW_NO_INPUT);
    if (!c->input[0] && !sizes.given)
        sw_build_fail(c->b, "it has no shape");
    return c->input[0] ? c->input[0]->shape : sw_call_shape(c, sizes.at, sizes.count);
}

static sw_node *typed(sw_call *c, sw_node *x)
{
    return sw_build_cast(c->b, x,
                         sw_call_dtype(c, "dtype", c->input[0] ? c->input[0]->dtype : SW_F32));
}

static sw_node *uniform(sw_call *c)
{
    const sw_shape shape = result_shape(c);
    double low = sw_call_float(c, "low", 0), high = sw_call_float(c, "high", 1);
    return typed(
        c, sw_call_with(c, "add", sw_call_with(c, "mul", draw(c, &shape, 0), high - low), low));
}

/* Normal numbers, by the Box-Muller transform. */
static sw_node *normal(sw_call *c)
{
    const sw_shape shape = result_shape(c);
    sw_node *logarithm = SW_MAP(c->b, "log", sw_call_onto(c, "sub", 1, draw(c, &shape, 0)));
    sw_node *radius = SW_MAP(c->b, "sqrt", sw_call_with(c, "mul", logarithm, -2));
    sw_node *angle = sw_call_with(c, "mul", draw(c, &shape, 1), 2 * M_PI);
    sw_node *x = SW_MAP(c->b, "mul", radius, SW_MAP(c->b, "cos", angle));
    x = sw_call_with(c, "mul", x, sw_call_float(c, "scale", 1));
    return typed(c, sw_call_with(c, "add", x, sw_call_float(c, "mean", 0)));
}

static sw_node *bernoulli(sw_call *c)
{
    sw_node *chance = sw_build_cast(c->b, c->input[0], SW_F32);
    return typed(c, SW_MAP(c->b, "less", draw(c, &c->input[0]->shape, 0), chance));
}

static sw_node *dropout(sw_call *c)
{
    sw_node *x = c->input[0];
    bool training = sw_call_scalar(c, "training_mode", 2, 0) != 0;
    double ratio = training ? sw_call_scalar(c, "ratio", 1, 0.5) : 0;
    if (!(ratio >= 0 && ratio < 1))
        return sw_build_fail(c->b, "its ratio, %g, is not in [0, 1)", ratio);
    if (ratio == 0) {
        c->output[1] = sw_build_fill(c->b, c->model->opset < 10 ? x->dtype : SW_BOOL, &x->shape, 1);
        return x;
    }
    sw_node *drawn = sw_build_uniform(c->b, &x->shape, sw_call_int(c, "seed", seed_of_name(c)));
    c->output[1] = sw_call_with(c, "greater_equal", drawn, ratio);
    return sw_call_keep(c, c->output[1], sw_call_with(c, "div", x, 1 - ratio), 0);
}

const sw_onnx_row sw_onnx_random_rows[] = {
    {"Bernoulli", bernoulli, 1, 1, "dtype seed"},
    {"Dropout", dropout, 1, 3, "ratio seed", SW_OPERAND(1) | SW_OPERAND(2)},
    {"RandomNormal", normal, 0, 0, "dtype mean scale seed shape"},
    {"RandomNormalLike", normal, 1, 1, "dtype mean scale seed"},
    {"RandomUniform", uniform, 0, 0, "dtype high low seed shape"},
    {"RandomUniformLike", uniform, 1, 1, "dtype high low seed"},
    {0},
};
