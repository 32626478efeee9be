#include "import/onnx/compose.h"

sw_node *sw_call_pick(sw_call *c, sw_node *x, int axis, int64_t index)
{
    if (sw_call_failed(c))
        return NULL;
    sw_shape shape = {0};
    for (int d = 0; d < x->shape.rank; d++)
        if (d != axis)
            sw_shape_append(&shape, x->shape.dim[d]);
    return sw_build_reshape(c->b, sw_build_slice(c->b, x, axis, index, 1, 1), &shape);
}

sw_node *sw_call_new_axis(sw_call *c, sw_node *x, int axis)
{
    if (sw_call_failed(c))
        return NULL;
    int64_t sizes[SW_MAX_RANK + 1];
    for (int d = 0, next = 0; d <= x->shape.rank; d++)
        sizes[d] = d == axis ? 1 : x->shape.dim[next++];
    return sw_call_reshape(c, x, sizes, x->shape.rank + 1);
}

sw_node *sw_call_stack(sw_call *c, const sw_nodes *parts, int axis)
{
    sw_node **lifted = SW_NEW(c->scratch, sw_node *, parts->count);
    for (int i = 0; i < parts->count; i++)
        lifted[i] = sw_call_new_axis(c, parts->at[i], axis);
    return sw_build_concat(c->b, lifted, parts->count, axis);
}

sw_node *sw_call_swap(sw_call *c, sw_node *x, int axis, int other)
{
    int order[SW_MAX_RANK];
    for (int d = 0; d < SW_MAX_RANK; d++)
        order[d] = d == axis ? other : d == other ? axis : d;
    return sw_build_transpose(c->b, x, order);
}

sw_node *sw_call_positions(sw_call *c, int64_t count, int axis, int rank)
{
    return sw_call_along(c, sw_build_iota(c->b, SW_I64, count, 0, 1), axis, rank);
}

sw_node *sw_call_onto(sw_call *c, const char *function, double number, sw_node *x)
{
    return x ? SW_MAP(c->b, function, sw_build_scalar(c->b, x->dtype, number), x) : NULL;
}

sw_node *sw_call_keep(sw_call *c, sw_node *condition, sw_node *x, double otherwise)
{
    return x ? SW_MAP(c->b, "where", condition, x, sw_build_scalar(c->b, x->dtype, otherwise))
             : NULL;
}

sw_node *sw_call_clip(sw_call *c, sw_node *x, double low, double high)
{
    sw_node *least = x ? sw_build_scalar(c->b, x->dtype, low) : NULL;
    return x ? SW_MAP(c->b, "clip", x, least, sw_build_scalar(c->b, x->dtype, high)) : NULL;
}

sw_node *sw_call_widen(sw_call *c, sw_node *x)
{
    return x && (x->dtype == SW_F16 || x->dtype == SW_BF16) ? sw_build_cast(c->b, x, SW_F32) : x;
}

sw_node *sw_call_swish(sw_call *c, sw_node *x, double alpha)
{
    return alpha == 1
               ? SW_MAP(c->b, "silu", x)
               : SW_MAP(c->b, "mul", x, SW_MAP(c->b, "sigmoid", sw_call_with(c, "mul", x, alpha)));
}

sw_node *sw_call_add_any(sw_call *c, sw_node *x, sw_node *addend)
{
    return addend ? SW_MAP(c->b, "add", x, addend) : sw_call_failed(c) ? NULL : x;
}

sw_node *sw_call_shaped(sw_call *c, int input, const int64_t *sizes, int rank)
{
    sw_shape shape = sw_call_shape(c, sizes, rank);
    sw_node *x = c->input[input];
    if (sw_call_failed(c) || !x || sw_shape_equal(&x->shape, &shape))
        return sw_call_failed(c) ? NULL : x;
    return sw_build_fail(c->b, "'%s' has shape %s, but needs %s", c->node->input[input],
                         sw_shape_text(c->scratch, &x->shape), sw_shape_text(c->scratch, &shape));
}
