/* The small building blocks that named operators are composed of. */
#include "ops/catalog/use.h"

#include <ctype.h>
#include <string.h>

#include "base/units.h"

bool sw_use_requires(sw_use *u, bool claim, int input, const char *need)
{
    if (!claim)
        sw_build_fail(u->b, "'%s' has the shape %s, but needs %s", u->input[input]->name,
                      sw_build_shape_text(u->b, &u->input[input]->shape), need);
    return sw_build_ok(u->b);
}

sw_node *sw_use_also(sw_use *u, sw_node *result)
{
    SW_PUSH(u->arena, u->results, result);
    return result;
}

/* A number waits for its neighbours to give it a type. */
typedef struct {
    sw_node *tensor;
    double number;
} term;

static term read_term(sw_use *u, const char **at, sw_node *const *tensors);

static sw_node *read_call(sw_use *u, const char *function, const char **at, sw_node *const *tensors)
{
    term terms[SW_MAX_MAP_INPUTS] = {0};
    sw_node *inputs[SW_MAX_MAP_INPUTS] = {0};
    sw_dtype dtype = u->dtype;
    int count = 0;
    for (; *(*at)++ != ')'; count++) {
        terms[count] = read_term(u, at, tensors);
        if (terms[count].tensor && (count || strcmp(function, "where") != 0))
            dtype = terms[count].tensor->dtype;
    }
    for (int i = 0; i < count; i++)
        inputs[i] =
            terms[i].tensor ? terms[i].tensor : sw_build_scalar(u->b, dtype, terms[i].number);
    return strcmp(function, "sum") ? sw_build_map(u->b, function, inputs, count)
                                   : sw_build_reduce(u->b, SW_SUM, inputs[0], ~0U, false);
}

static term read_term(sw_use *u, const char **at, sw_node *const *tensors)
{
    *at += strspn(*at, " ");
    const char *word = sw_format(u->arena, "%.*s", (int)strcspn(*at, "(),"), *at);
    term t = {0};
    *at += strlen(word);
    if (**at == '(')
        t.tensor = read_call(u, word, at, tensors);
    else if (isupper((unsigned char)*word))
        t.tensor = tensors[*word - 'A'];
    else if (sw_use_setting(u, word))
        t.number = sw_use_number(u, word);
    else if (islower((unsigned char)*word))
        t.tensor = sw_use_input(u, word);
    else if (!sw_parse_real(&t.number, word))
        sw_build_fail(u->b, "'%s' is not a number", word);
    return t;
}

sw_node *sw_use_express(sw_use *u, const char *text, sw_node *const *tensors)
{
    return read_term(u, &text, tensors).tensor;
}

sw_node *sw_use_scalar(sw_use *u, double value)
{
    return sw_build_scalar(u->b, u->dtype, value);
}

sw_node *sw_use_positions(sw_use *u, int64_t count)
{
    return sw_build_iota(u->b, SW_I64, count, 0, 1);
}

sw_node *sw_use_unsqueeze(sw_use *u, sw_node *x, int axis)
{
    if (!sw_build_ok(u->b) || x->shape.rank == SW_MAX_RANK)
        return sw_build_fail(u->b, "it needs more than %d dimensions", SW_MAX_RANK);
    sw_shape shape = {0};
    for (int d = 0; d <= x->shape.rank; d++)
        sw_shape_append(&shape, d == axis ? 1 : x->shape.dim[d - (d > axis)]);
    return sw_build_reshape(u->b, x, &shape);
}

sw_node *sw_use_squeeze(sw_use *u, sw_node *x, unsigned axes)
{
    sw_shape shape = {0};
    for (int d = 0; sw_build_ok(u->b) && d < x->shape.rank; d++)
        if (!(axes >> d & 1))
            sw_shape_append(&shape, x->shape.dim[d]);
    return sw_build_reshape(u->b, x, &shape);
}

sw_node *sw_use_along(sw_use *u, sw_node *vector, int axis, int rank)
{
    sw_shape shape = {0};
    for (int d = axis; sw_build_ok(u->b) && d < rank; d++)
        sw_shape_append(&shape, d == axis ? sw_shape_elements(&vector->shape) : 1);
    return sw_build_reshape(u->b, vector, &shape);
}

sw_node *sw_use_per_channel(sw_use *u, int input)
{
    const sw_shape *shape = &u->input[0]->shape;
    int64_t count = sw_shape_elements(&u->input[input]->shape);
    if (sw_use_requires(u, shape->rank >= 2, 0, "a batch and channels"))
        sw_use_requires(u, count == 1 || count == shape->dim[1], input, "a value for each channel");
    return sw_use_along(u, u->input[input], 1, shape->rank);
}

sw_node *sw_use_shift(sw_use *u, sw_node *x, int axis, int64_t by, double fill)
{
    if (!sw_build_ok(u->b))
        return NULL;
    return sw_build_pad(u->b, sw_build_slice(u->b, x, axis, 0, x->shape.dim[axis] - by, 1), axis,
                        by, 0, fill);
}

sw_node *sw_use_choose(sw_use *u, sw_node *key, int64_t count)
{
    const sw_shape *shape = &u->input[0]->shape;
    const int64_t elements = sw_shape_elements(shape), found = SW_MIN(count, elements);
    double strides[SW_MAX_RANK], sizes[SW_MAX_RANK];
    for (int d = 0; d < shape->rank; d++) {
        strides[d] = (double)sw_shape_span(shape, d + 1, shape->rank);
        sizes[d] = (double)shape->dim[d];
    }
    key = SW_SHAPED(u, key, elements);
    sw_node *flat = sw_build_arg_sort(u->b, key, 0, found, true);
    sw_node *is_real = SW_EXPRESS(u, "greater(A, 0)", sw_build_gather(u->b, key, flat, 0));
    flat = SW_SHAPED(u, SW_EXPRESS(u, "where(A, B, 0)", is_real, flat), found, 1);
    sw_use_also(u, sw_build_pad(u->b, is_real, 0, 0, count - found, 0));
    flat = SW_MAP(u->b, "div_floor", flat,
                  sw_build_constant(u->b, SW_I64, SW_SIZES(shape->rank), strides));
    flat = SW_MAP(u->b, "mod", flat, sw_build_constant(u->b, SW_I64, SW_SIZES(shape->rank), sizes));
    return sw_build_pad(u->b, flat, 0, 0, count - found, 0);
}
