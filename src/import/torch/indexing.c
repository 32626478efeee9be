/* indexing.c - lookups and scatters. */
#include <string.h>

#include "import/torch/aten.h"
#include "passes/pattern.h"

/* The table's padding row is read like any other, but gets no gradient. */
static sw_node *embedding(sw_aten *a)
{
    sw_node *table = sw_aten_tensor(a, 0), *ids = sw_aten_tensor(a, 1);
    if (table->shape.rank != 2)
        return sw_build_fail(a->b, "its table is not a matrix");
    if (a->job->train && table->kind != SW_CONSTANT && !table->frozen && sw_aten_flag(a, 3))
        sw_aten_warn(a, "has scale_grad_by_freq, which is not applied, so the gradients of "
                        "repeated rows are too large.");
    return sw_build_embedding(a->b, table, ids, sw_aten_integer(a, 2, -1));
}

static sw_node *index_select(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const int axis = sw_aten_axis(a, 1, x);
    return sw_build_reshape(a->b, sw_build_gather(a->b, x, sw_aten_tensor(a, 2), axis), &a->shape);
}

/* Sliding windows along an axis. A window's own axis goes last. */
static sw_node *unfold(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const int axis = sw_aten_axis(a, 1, x), last = x->shape.rank;
    if (a->shape.rank != last + 1)
        return sw_build_fail(a->b, "its result does not have one more axis");
    int order[SW_MAX_RANK];
    for (int d = 0; d <= last; d++)
        order[d] = d == last ? axis + 1 : d + (d > axis);
    sw_node *starts = sw_build_iota(a->b, SW_I64, a->shape.dim[axis], 0, sw_aten_number(a, 3, 1));
    starts = sw_call_along(a->c, starts, 0, 2);
    sw_node *places =
        SW_MAP(a->b, "add", starts, sw_call_positions(a->c, a->shape.dim[last], 0, 1));
    return sw_build_transpose(a->b, sw_build_gather(a->b, x, places, axis), order);
}

static sw_node *gather(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const int axis = sw_aten_axis(a, 1, x);
    return sw_build_gather_elements(a->b, x, sw_aten_tensor(a, 2), axis);
}

/* NumPy's advanced indexing. With the indexed axes in front, the lookup gives the indices' axes and
 * then the others. PyTorch has `leading` of those others first. */
typedef struct {
    sw_nodes indices; /* without the Nones */
    sw_shape shape;   /* that they broadcast to */
    int order[SW_MAX_RANK], leading;
} selection;

static void broadcast_onto(sw_shape *shape, const sw_shape *other)
{
    sw_shape wider = shape->rank < other->rank ? *other : *shape;
    const sw_shape *narrower = shape->rank < other->rank ? shape : other;
    for (int d = 0, skipped = wider.rank - narrower->rank; d < narrower->rank; d++)
        if (wider.dim[skipped + d] == 1)
            wider.dim[skipped + d] = narrower->dim[d];
    *shape = wider;
}

static selection read_selection(sw_aten *a, const sw_node *x)
{
    const sw_nodes given = sw_aten_tensors(a, 1);
    selection s = {0};
    for (int d = 0; d < SW_MIN(given.count, x->shape.rank); d++) {
        if (!given.at[d])
            continue;
        if (given.at[d]->dtype == SW_BOOL || given.at[d]->dtype == SW_U8)
            sw_call_unsupported(a->c, "a mask is not supported as an index");
        s.order[s.indices.count] = d;
        broadcast_onto(&s.shape, &given.at[d]->shape);
        SW_PUSH(a->c->scratch, s.indices, given.at[d]);
    }
    int count = s.indices.count;
    if (!count || s.shape.rank + x->shape.rank - count > SW_MAX_RANK)
        sw_call_unsupported(a->c, "it has no index, or too many axes");
    else if (s.order[count - 1] - s.order[0] == count - 1)
        s.leading = s.order[0];
    for (int d = 0; d < x->shape.rank; d++)
        if (d >= given.count || !given.at[d])
            s.order[count++] = d;
    return s;
}

static sw_node *tuples_of(sw_aten *a, const selection *s)
{
    sw_nodes spread = {0};
    SW_EACH_NODE (index, s->indices)
        SW_PUSH(a->c->scratch, spread,
                sw_build_expand(a->b, sw_build_cast(a->b, index, SW_I64), &s->shape));
    return sw_call_stack(a->c, &spread, s->shape.rank);
}

/* Exchanges the first `first` axes with the `second` that follow them. */
static sw_node *exchange(sw_aten *a, sw_node *x, int first, int second)
{
    int order[SW_MAX_RANK];
    for (int d = 0; d < SW_MAX_RANK; d++)
        order[d] = d < first + second ? (d + first) % (first + second) : d;
    return first && second ? sw_build_transpose(a->b, x, order) : x;
}

/* Whether the tensor has `size` elements, all along one axis. */
static bool is_line(const sw_node *x, int64_t size)
{
    int64_t longest = 1;
    for (int d = 0; d < x->shape.rank; d++)
        longest = SW_MAX(longest, x->shape.dim[d]);
    return longest == size && sw_shape_elements(&x->shape) == size;
}

/* Whether the index is 0, 1, 2... up to `size`, along one axis. */
static bool is_whole_range(const sw_node *index, int64_t size)
{
    while (index->input_count && is_line(index, size) &&
           (index->op->is_view ||
            (sw_node_is(index, "add") && sw_constant_scalar(index->input[1]) == 0)))
        index = index->input[0];
    return sw_node_is(index, "iota") && sw_shape_elements(&index->shape) == size &&
           index->attributes.offset == 0 && index->attributes.scale == 1;
}

/* Whether each axis is indexed by its whole range, each along one later axis than the last. That is
 * how transformers writes a mask, which is only seen to be causal if it has no lookup. */
static bool only_reshapes(const selection *s, const sw_node *x)
{
    int next = 0;
    for (int d = 0; d < s->indices.count; d++) {
        const sw_node *index = s->indices.at[d];
        const int64_t size = x->shape.dim[s->order[d]];
        int axis = index->shape.rank - 1;
        while (axis >= 0 && index->shape.dim[axis] != size)
            axis--;
        if (axis < 0 || !is_whole_range(index, size))
            return false;
        axis += s->shape.rank - index->shape.rank;
        if (size > 1 && axis < next)
            return false;
        next = size > 1 ? axis + 1 : next;
    }
    return s->indices.count == x->shape.rank;
}

static sw_node *look_up(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0);
    const selection s = read_selection(a, x);
    if (only_reshapes(&s, x))
        return sw_build_reshape(a->b, x, &s.shape);
    if (s.indices.count == 1)
        return sw_build_gather(a->b, x, s.indices.at[0], s.order[0]);
    x = sw_build_gather_nd(a->b, sw_build_transpose(a->b, x, s.order), tuples_of(a, &s), 0);
    return exchange(a, x, s.shape.rank, s.leading);
}

/* x[mask] = number. NULL for any other use. */
static sw_node *put_where(sw_aten *a, sw_node *x, sw_node *value)
{
    const sw_nodes given = sw_aten_tensors(a, 1);
    sw_node *mask = given.count == 1 ? given.at[0] : NULL;
    if (!mask || mask->dtype != SW_BOOL || !value || sw_shape_elements(&value->shape) != 1)
        return NULL;
    while (mask && mask->shape.rank < x->shape.rank)
        mask = sw_call_new_axis(a->c, mask, mask->shape.rank);
    value = sw_build_reshape(a->b, value, &(sw_shape){0});
    return SW_MAP(a->b, "where", mask, sw_aten_flag(a, 3) ? SW_MAP(a->b, "add", x, value) : value,
                  x);
}

static sw_node *put(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0), *values = sw_aten_operand(a, 2, a->dtype);
    sw_node *masked = put_where(a, x, values);
    if (masked)
        return masked;
    const selection s = read_selection(a, x);
    sw_shape selected = {0};
    int back[SW_MAX_RANK];
    for (int i = 0, others = x->shape.rank - s.indices.count; i <= others; i++) {
        for (int d = 0; i == s.leading && d < s.shape.rank; d++)
            sw_shape_append(&selected, s.shape.dim[d]);
        if (i < others)
            sw_shape_append(&selected, x->shape.dim[s.order[s.indices.count + i]]);
    }
    for (int d = 0; d < x->shape.rank; d++)
        back[s.order[d]] = d;
    values = exchange(a, sw_build_expand(a->b, values, &selected), s.leading, s.shape.rank);
    x = sw_build_scatter_nd(a->b, sw_aten_flag(a, 3) ? SW_SUM : SW_NO_COMBINER,
                            sw_build_transpose(a->b, x, s.order), tuples_of(a, &s), values);
    return sw_build_transpose(a->b, x, back);
}

/* The variant is the combiner. PyTorch reads only as much of the source as there are indices. */
static sw_node *scatter(sw_aten *a)
{
    sw_node *x = sw_aten_tensor(a, 0), *indices = sw_aten_tensor(a, 2);
    sw_node *source = sw_aten_operand(a, 3, a->dtype);
    const int axis = sw_aten_axis(a, 1, x);
    for (int d = 0; source && d < SW_MIN(source->shape.rank, indices->shape.rank); d++)
        source = sw_build_slice(a->b, source, d, 0, indices->shape.dim[d], 1);
    return sw_build_scatter_elements(a->b, (sw_combiner)a->row->variant, x, indices,
                                     sw_build_expand(a->b, source, &indices->shape), axis);
}

static sw_node *scatter_reduce(sw_aten *a)
{
    if (strcmp(sw_aten_text(a, 4), "sum") != 0 || !sw_aten_flag(a, 5))
        return sw_call_unsupported(a->c, "only a sum that includes the base is supported");
    return scatter(a);
}

static sw_node *one_hot(sw_aten *a)
{
    sw_node *x = sw_aten_operand(a, 0, SW_I64);
    if (!x || a->shape.rank != x->shape.rank + 1)
        return sw_build_fail(a->b, "its result does not have one more axis");
    return SW_MAP(a->b, "equal", sw_call_new_axis(a->c, x, x->shape.rank),
                  sw_build_iota(a->b, SW_I64, a->shape.dim[x->shape.rank], 0, 1));
}

const sw_aten_row sw_aten_index_rows[] = {
    {"embedding", embedding},
    {"index_select", index_select},
    {"unfold", unfold},
    {"gather", gather},
    {"index.Tensor _unsafe_index.Tensor", look_up},
    {"index_put _unsafe_index_put", put},
    {"scatter.src scatter.value", scatter, .variant = SW_NO_COMBINER},
    {"scatter_add", scatter, .variant = SW_SUM},
    {"scatter_reduce.two", scatter_reduce, .variant = SW_SUM},
    {"one_hot", one_hot},
    {0},
};
