/* Products, distances and factorisation by name. */
#include <math.h>

#include "ops/catalog/use.h"

static sw_node *transposed(sw_use *u, sw_node *x)
{
    if (!x || x->shape.rank < 2)
        return sw_build_fail(u->b, "only a matrix can be transposed");
    int order[SW_MAX_RANK], rank = x->shape.rank;
    for (int d = 0; d < rank; d++)
        order[d] = d < rank - 2 ? d : 2 * rank - 3 - d;
    return sw_build_transpose(u->b, x, order);
}

static sw_node *matmul(sw_use *u)
{
    sw_node *x = sw_use_flag(u, "transpose_a") ? transposed(u, u->input[0]) : u->input[0];
    return sw_build_matmul(
        u->b, x, sw_use_flag(u, "transpose_b") ? transposed(u, u->input[1]) : u->input[1]);
}

static sw_node *einsum(sw_use *u)
{
    return sw_build_einsum(u->b, sw_use_setting(u, "equation")->value, u->input, u->input_count);
}

static sw_node *tensor_dot(sw_use *u)
{
    const sw_shape *x = &u->input[0]->shape, *y = &u->input[1]->shape,
                   left = sw_use_axis_list(u, "axes_x", x->rank),
                   right = sw_use_axis_list(u, "axes_y", y->rank);
    char own[SW_MAX_RANK + 1] = "", other[SW_MAX_RANK + 1] = "";
    unsigned summed = 0;
    if (!sw_build_ok(u->b) || left.rank != right.rank)
        return sw_build_fail(u->b, "axes_x and axes_y differ in length");
    for (int i = 0; i < left.rank; i++) {
        sw_use_requires(u, x->dim[left.dim[i]] == y->dim[right.dim[i]], 1,
                        "the sizes of x along the axes");
        other[right.dim[i]] = (char)('a' + left.dim[i]);
        summed |= 1U << left.dim[i];
    }
    sw_text result = {.arena = u->arena};
    for (int d = 0; d < x->rank; d++) {
        own[d] = (char)('a' + d);
        if (!(summed >> d & 1))
            sw_text_add(&result, "%c", own[d]);
    }
    for (int d = 0; d < y->rank; d++)
        if (!other[d])
            sw_text_add(&result, "%c", other[d] = (char)('A' + d));
    return sw_build_einsum(
        u->b, sw_format(u->arena, "%s,%s->%s", own, other, sw_text_string(&result)), u->input, 2);
}

/* A distance of zero gets no gradient, instead of an infinite one. */
static sw_node *distances(sw_use *u)
{
    const double p = sw_use_number_in(u, "p", 0, INFINITY);
    const sw_shape *x = &u->input[0]->shape, *y = &u->input[1]->shape;
    if (!sw_use_requires(u, x->rank >= 2, 0, "rows of points") ||
        !sw_use_requires(u, y->rank == x->rank && y->dim[y->rank - 1] == x->dim[x->rank - 1], 1,
                         "the rank and the last size of x"))
        return NULL;
    sw_node *rows = sw_use_unsqueeze(u, u->input[0], x->rank - 1);
    sw_node *gaps = SW_MAP(u->b, "sub", rows, sw_use_unsqueeze(u, u->input[1], x->rank - 2));
    const char *term = p == 0               ? "sign(abs(A))"
                       : p == 1 || isinf(p) ? "abs(A)"
                       : p == 2             ? "mul(A, A)"
                                : "where(equal(A, 0), 0, pow(where(equal(A, 0), 1, abs(A)), p))";
    sw_node *total = sw_build_reduce(u->b, isinf(p) ? SW_MAXIMUM : SW_SUM,
                                     SW_EXPRESS(u, term, gaps), 1U << x->rank, false);
    return p == 0 || p == 1 || isinf(p)
               ? total
               : SW_EXPRESS(u,
                            "where(equal(A, 0), 0, pow(where(equal(A, 0), 1, A), reciprocal(p)))",
                            total);
}

/* The lower triangular matrix with these blocks. */
static sw_node *lower_blocks(sw_use *u, sw_node *first, sw_node *below, sw_node *second)
{
    if (!first || !second)
        return NULL;
    const int last = first->shape.rank - 1;
    sw_node *rows[2] = {sw_build_pad(u->b, first, last, 0, second->shape.dim[last], 0)};
    rows[1] = sw_build_concat(u->b, (sw_node *[]){below, second}, 2, last);
    return sw_build_concat(u->b, rows, 2, last - 1);
}

typedef struct {
    sw_node *factor, *inverse;
} triangle;

/* Cholesky factorisation by halves, with the inverse beside the factor, so that all the work is
 * matrix products. */
static triangle factorise(sw_use *u, sw_node *x)
{
    sw_builder *b = u->b;
    if (!sw_build_ok(b))
        return (triangle){0};
    const int last = x->shape.rank - 1;
    const int64_t half = x->shape.dim[last] / 2, rest = x->shape.dim[last] - half;
    if (!half) {
        sw_node *root = SW_MAP(b, "sqrt", x);
        return (triangle){root, SW_MAP(b, "reciprocal", root)};
    }
    sw_node *top = sw_build_slice(b, x, last - 1, 0, half, 1),
            *bottom = sw_build_slice(b, x, last - 1, half, rest, 1);
    triangle first = factorise(u, sw_build_slice(b, top, last, 0, half, 1));
    sw_node *below = sw_build_slice(b, bottom, last, 0, half, 1);
    below = sw_build_matmul(b, below, transposed(u, first.inverse));
    sw_node *taken = sw_build_matmul(b, below, transposed(u, below));
    triangle second =
        factorise(u, SW_MAP(b, "sub", sw_build_slice(b, bottom, last, half, rest, 1), taken));
    sw_node *undone = sw_build_matmul(b, second.inverse, sw_build_matmul(b, below, first.inverse));
    sw_node *factor = lower_blocks(u, first.factor, below, second.factor);
    return (triangle){factor,
                      lower_blocks(u, first.inverse, SW_MAP(b, "neg", undone), second.inverse)};
}

static sw_node *cholesky(sw_use *u)
{
    enum { LARGEST = 4096 }; /* each row adds some twenty nodes */
    const sw_shape *shape = &u->input[0]->shape;
    const int last = shape->rank - 1;
    sw_use_requires(
        u, last > 0 && shape->dim[last] == shape->dim[last - 1] && shape->dim[last] <= LARGEST, 0,
        "square matrices of at most 4096 rows");
    if (sw_use_flag(u, "upper"))
        return transposed(u, factorise(u, transposed(u, u->input[0])).factor);
    return factorise(u, u->input[0]).factor;
}

/* Fixed sparse attention. A block of queries sees its own keys, and one tile of keys in every
 * block: the last for head 0, the one before it for head 1, and so on round. Matrices are stored as
 * tiles, column of tiles first. In the equations, b and h are the sample and the head; n, R and r
 * the query's block, tile and row; g, C and c the key's; and D and d the feature's. */
enum { TILE = 16, TILES = 4 };

static sw_node *product(sw_use *u, const char *equation, sw_node *x, sw_node *y)
{
    return sw_build_einsum(u->b, equation, (sw_node *[]){x, y}, 2);
}

/* [heads, TILES], with a one at each head's global tile. */
static sw_node *global_tiles(sw_use *u, int64_t heads)
{
    sw_node *head = sw_use_along(u, sw_use_positions(u, heads), 0, 2);
    return SW_EXPRESS(u, "where(equal(add(mod(A, 4), B), 3), 1, 0)", head,
                      sw_use_positions(u, TILES));
}

static bool has_shape(sw_use *u, int input, const sw_shape *shape)
{
    return sw_use_requires(u, sw_shape_equal(&u->input[input]->shape, shape), input,
                           sw_build_shape_text(u->b, shape));
}

static sw_node *sparse_scores(sw_use *u)
{
    const int64_t *size = u->input[0]->shape.dim, batch = sw_use_integer(u, "bs", 1, size[1]),
                  heads = sw_use_integer(u, "heads", 1, size[0]), blocks = size[1] / batch / TILES,
                  depth = size[0] / heads;
    const sw_shape *tiled = SW_SIZES(heads * depth, batch * blocks * TILES, TILE, TILE),
                   *parts = SW_SIZES(heads, depth, batch, blocks, TILES, TILE, TILE);
    if (!has_shape(u, 0, tiled) || !has_shape(u, 1, tiled) ||
        !has_shape(u, 2, SW_SIZES(blocks * TILES, batch * TILES, TILE, TILE)) ||
        !has_shape(u, 3, SW_SIZES(batch * blocks, blocks * TILES, TILE, TILE)))
        return NULL;
    sw_node *query = sw_build_reshape(u->b, u->input[0], parts),
            *key = sw_build_reshape(u->b, u->input[1], parts);
    sw_node *scores[2],
        *mask = SW_SHAPED(u, u->input[2], blocks, TILES, batch, 1, TILES, TILE, TILE);
    mask = SW_ORDERED(u, mask, 2, 3, 0, 1, 4, 5, 6);
    scores[0] = SW_MAP(u->b, "add", product(u, "hDbnRrd,hDbnCcd->bhnCRrc", query, key), mask);
    mask = SW_ORDERED(u, SW_SHAPED(u, u->input[3], batch, 1, blocks, blocks, TILES, TILE, TILE), 0,
                      1, 3, 2, 4, 5, 6);
    key = product(u, "hDbgCcd,hC->hDbgcd", key, global_tiles(u, heads));
    scores[1] = SW_MAP(u->b, "add", product(u, "hDbnRrd,hDbgcd->bhngRrc", query, key), mask);
    sw_node *weights =
        sw_build_softmax(u->b, sw_build_concat(u->b, scores, 2, 3), 1U << 3 | 1U << 6);
    sw_use_also(u, sw_build_slice(u->b, weights, 3, TILES, blocks, 1));
    return sw_build_slice(u->b, weights, 3, 0, TILES, 1);
}

static sw_node *sparse_values(sw_use *u)
{
    const int64_t *size = u->input[0]->shape.dim, batch = size[0], heads = size[1],
                  blocks = size[2], depth = SW_MAX(u->input[2]->shape.dim[1] / heads, 1);
    if (!has_shape(u, 0, SW_SIZES(batch, heads, blocks, TILES, TILES, TILE, TILE)) ||
        !has_shape(u, 1, SW_SIZES(batch, heads, blocks, blocks, TILES, TILE, TILE)) ||
        !has_shape(u, 2, SW_SIZES(batch * blocks * TILES, heads * depth, TILE, TILE)))
        return NULL;
    sw_node *value = SW_SHAPED(u, u->input[2], batch, blocks, TILES, heads, depth, TILE, TILE);
    sw_node *local = product(u, "bhnCRrc,bnChDdc->bhDnRrd", u->input[0], value);
    value = product(u, "bgChDdc,hC->bghDdc", value, global_tiles(u, heads));
    sw_node *sum =
        SW_MAP(u->b, "add", local, product(u, "bhngRrc,bghDdc->bhDnRrd", u->input[1], value));
    return SW_SHAPED(u, sum, batch, heads, depth, blocks * TILES, TILE, TILE);
}

/* clang-format off */
const sw_operator sw_named_matrices[] = {
    {"Cdist",      "x:f[2,4,8] y:f[2,6,8]", "p=2", "the p-norm distance from each row of x to each of y", NULL, distances},
    {"Cholesky",   "x:f[2,4,4]", "upper=0", "the triangular factor, from that triangle of x alone", NULL, cholesky},
    {"DSDMatmul",  "local:F[2,2,2,4,4,16,16] global:F[2,2,2,2,4,16,16] value:F[16,2,16,16]", "",
                   "fixed sparse attention: the weights of MatmulDDS times the values", NULL, sparse_values},
    {"Einsum",     "x:n[4,4]+", "equation:ij,jk->ik", "as numpy.einsum, with no letter twice in one input", "Einsum equation=text:equation", einsum},
    {"MatMul BatchMatMul", "x:n[4,6] y:n[6,8]", "transpose_a=0 transpose_b=0", "as numpy.matmul", "MatMul", matmul},
    {"MatmulDDS",  "query:F[2,16,16,16] key:F[2,16,16,16] local_mask:F[8,8,16,16] global_mask:F[4,8,16,16]", "bs:2 heads:2",
                   "fixed sparse attention: the local and the global weights, under one softmax", NULL, sparse_scores},
    {"TensorDot",  "x:n[4,6] y:n[6,8]", "axes_x:1 axes_y:0", "as numpy.tensordot", NULL, tensor_dot},
    {0},
};
/* clang-format on */
