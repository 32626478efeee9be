/* product.c - matrix products. */
#include "import/onnx/compose.h"

#include <ctype.h>
#include <string.h>

static sw_node *matmul(sw_call *c)
{
    return sw_call_types_agree(c, 0, 2) ? sw_build_matmul(c->b, c->input[0], c->input[1]) : NULL;
}

static sw_node *gemm_operand(sw_call *c, int input, const char *transposed)
{
    bool any_rank = input == 0 && c->model->opset >= 29;
    if (!sw_call_has_rank(c, input, any_rank ? 1 : 2, any_rank ? SW_MAX_RANK : 2))
        return NULL;
    sw_node *x = c->input[input];
    int last = x->shape.rank - 1;
    return last && sw_call_int(c, transposed, 0) ? sw_call_swap(c, x, last - 1, last) : x;
}

static sw_node *scaled(sw_call *c, sw_node *x, const char *factor)
{
    double scale = sw_call_float(c, factor, 1);
    return scale == 1 ? x : sw_call_with(c, "mul", x, scale);
}

static sw_node *gemm(sw_call *c)
{
    if (!sw_call_types_agree(c, 0, 3))
        return NULL;
    sw_node *left = gemm_operand(c, 0, "transA"), *right = gemm_operand(c, 1, "transB");
    sw_node *product = scaled(c, sw_build_matmul(c->b, left, right), "alpha");
    if (!product || !c->input[2] || sw_call_float(c, "beta", 1) == 0)
        return product;
    sw_node *sum = SW_MAP(c->b, "add", product, scaled(c, c->input[2], "beta"));
    if (sum && !sw_shape_equal(&sum->shape, &product->shape))
        return sw_build_fail(c->b, "'%s' does not broadcast to the product's shape, %s",
                             c->node->input[2], sw_shape_text(c->scratch, &product->shape));
    return sum;
}

static bool takes_diagonal(const char *equation)
{
    for (const char *at = equation; *at && *at != '-'; at++)
        if (isalpha((unsigned char)*at) && memchr(at + 1, *at, strcspn(at + 1, ",-")))
            return true;
    return false;
}

static sw_node *einsum(sw_call *c)
{
    const sw_pb_attribute *equation = sw_call_attribute(c, "equation", SW_ATTRIBUTE_STRING);
    if (!equation)
        return sw_build_fail(c->b, "it has no equation");
    if (takes_diagonal(equation->s))
        return sw_call_unsupported(c, "the diagonal in '%s' is not supported", equation->s);
    if (!sw_call_types_agree(c, 0, c->input_count))
        return NULL;
    return sw_build_einsum(c->b, equation->s, c->input, c->input_count);
}

/* Each row meets the matrices that it picks, which are gathered for it. */
static sw_node *grouped_matmul(sw_call *c)
{
    enum { ROWS, MATRICES, PICKS, BIASES };
    if (!sw_call_has_rank(c, ROWS, 2, 2) || !sw_call_has_rank(c, MATRICES, 3, 3) ||
        !sw_call_has_rank(c, PICKS, 2, 2) || !sw_call_types_agree(c, 0, 2))
        return NULL;
    sw_node *operands[] = {c->input[ROWS],
                           sw_build_gather(c->b, c->input[MATRICES], c->input[PICKS], 0)};
    sw_node *y = sw_build_einsum(
        c->b, sw_call_int(c, "transB", 0) ? "mk,msnk->msn" : "mk,mskn->msn", operands, 2);
    if (!c->input[BIASES] || !sw_call_has_rank(c, BIASES, 2, 2))
        return y;
    return SW_MAP(c->b, "add", y, sw_build_gather(c->b, c->input[BIASES], c->input[PICKS], 0));
}

const sw_onnx_row sw_onnx_product_rows[] = {
    {"Einsum", einsum, 1, SW_ANY_COUNT, "equation"},
    {"Gemm", gemm, 2, 3, "alpha beta transA transB"},
    {"GroupedMatMul", grouped_matmul, 3, 4, "transB"},
    {"MatMul", matmul, 2, 2},
    {0},
};
