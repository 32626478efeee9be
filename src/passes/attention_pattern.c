/* Recognises attention as exporters write it: scales and masks, in any order, between a product and
 * a softmax; and a soft cap before the masks. */
#include <math.h>
#include <string.h>

#include "passes/compound.h"

/* A score this low stands for minus infinity. */
#define HIDDEN (-1e4)
/* Only a mask takes a score down to this. */
#define LOWEST (-1e30)

enum { MOST_SCORE_STEPS = 6, CAP_STEPS = 3, MOST_MASK_STEPS = 200 };

typedef struct {
    sw_node *query, *key, *mask;
    double scale, soft_cap;
    bool is_older; /* reshapes and a floor may lie between, from the second set of passes on */
} scores;

bool sw_same_rule(const sw_node *a, const sw_node *b)
{
    return b && sw_shape_equal(&a->shape, &b->shape) && a->rule.count == b->rule.count &&
           !memcmp(a->rule.operand, b->rule.operand, sizeof a->rule.operand);
}

bool sw_contracts_as(const sw_builder *b, const sw_node *product, const char *equation)
{
    sw_builder trial = *b;
    return sw_same_rule(product, sw_build_einsum(&trial, equation, product->input, 2));
}

/* Strips constant factors, and multiplies *scale by them. */
static sw_node *unscaled(sw_node *node, double *scale)
{
    node = sw_node_uncast(node);
    for (int i = 0; i < 2; i++) {
        bool divides = i == 1 && sw_node_is(node, "div");
        double constant = divides || sw_node_is(node, "mul")
                              ? sw_constant_scalar(sw_node_uncast(node->input[i]))
                              : NAN;
        if (constant > 0 && isfinite(constant) &&
            sw_shape_equal(&node->shape, &node->input[!i]->shape)) {
            *scale *= divides ? 1 / constant : constant;
            return sw_node_uncast(node->input[!i]);
        }
    }
    return node;
}

static bool read_product(sw_builder *b, scores *out, const sw_node *product)
{
    bool is_plain = sw_contracts_as(b, product, "...mk,...kn->...mn");
    if (!is_plain && !sw_contracts_as(b, product, "...mk,...nk->...mn"))
        return false;
    *out = (scores){.scale = 1, .is_older = out->is_older};
    out->query = unscaled(product->input[0], &out->scale);
    out->key = unscaled(product->input[1], &out->scale);
    int order[SW_MAX_RANK], rank = out->key->shape.rank;
    for (int d = 0; d < rank; d++)
        order[d] = d < rank - 2 ? d : 2 * rank - 3 - d;
    if (!is_plain)
        out->key = sw_build_transpose(b, out->key, order);
    return true;
}

static void add_mask(sw_builder *b, scores *to, sw_node *mask)
{
    to->mask = to->mask ? SW_MAP(b, "add", to->mask, mask) : mask;
}

/* Whether a reshape only groups the axes before the last two in another way. */
static bool regroups(const sw_shape *to, const sw_shape *from)
{
    return to->rank >= 2 && from->rank >= 2 && to->dim[to->rank - 1] == from->dim[from->rank - 1] &&
           to->dim[to->rank - 2] == from->dim[from->rank - 2];
}

/* x, whose leading axes broadcast to those of `from`, with those of `to`. */
static sw_node *regrouped(sw_builder *b, sw_node *x, sw_shape to, sw_shape from)
{
    if (!x || x->shape.rank <= 2)
        return x;
    for (int back = 1; back <= 2; back++)
        to.dim[to.rank - back] = from.dim[from.rank - back] = x->shape.dim[x->shape.rank - back];
    return sw_build_reshape(b, sw_build_expand(b, x, &from), &to);
}

static bool read_scores(sw_builder *b, scores *out, sw_node *node, int steps)
{
    double scale = 1;
    sw_node *inner = unscaled(node, &scale);
    if (steps == 0)
        return false;
    if (scale != 1 && read_scores(b, out, inner, steps - 1)) {
        out->scale *= scale;
        out->soft_cap *= scale;
        if (out->mask)
            out->mask = SW_MAP(b, "mul", out->mask, sw_build_scalar(b, inner->dtype, scale));
        return true;
    }
    for (int i = 0; i < 2 && scale == 1; i++) {
        if (sw_node_is(inner, "add") && read_scores(b, out, inner->input[i], steps - 1)) {
            add_mask(b, out, inner->input[!i]);
            return true;
        }
        if (out->is_older && sw_node_is(inner, "max") &&
            sw_constant_scalar(inner->input[!i]) <= LOWEST &&
            read_scores(b, out, inner->input[i], steps - 1)) {
            out->mask = out->mask ? SW_MAP(b, "max", out->mask, inner->input[!i]) : NULL;
            return true;
        }
        if (sw_node_is(inner, "where") && sw_constant_scalar(inner->input[2 - i]) <= HIDDEN &&
            read_scores(b, out, inner->input[1 + i], steps - 1)) {
            sw_node *choices[] = {inner->input[0], inner->input[1], inner->input[2]};
            choices[1 + i] = sw_build_scalar(b, inner->dtype, 0);
            add_mask(b, out, sw_build_map(b, "where", choices, 3));
            return true;
        }
    }
    sw_node *source = sw_node_unshaped(inner);
    if (scale == 1 && out->is_older && source != inner) {
        if (!regroups(&inner->shape, &source->shape) || !read_scores(b, out, source, steps - 1))
            return false;
        sw_node **parts[] = {&out->query, &out->key, &out->mask};
        for (int i = 0; i < SW_COUNT(parts); i++)
            *parts[i] = regrouped(b, *parts[i], inner->shape, source->shape);
        return b->status == SW_OK;
    }
    if (scale == 1 && sw_node_is(inner, "tanh")) { /* a cap of 1, until a scale follows */
        if (!read_scores(b, out, inner->input[0], steps - 1) || out->mask || out->soft_cap > 0)
            return false;
        out->soft_cap = 1;
        return true;
    }
    return scale == 1 && sw_node_is(inner, "matmul") && read_product(b, out, inner);
}

static sw_node *recognise(sw_builder *b, const sw_match *match, bool is_capped)
{
    const sw_node *softmax = match->at['s'];
    scores found = {0};
    if (softmax->shape.rank < 2 ||
        softmax->attributes.axes != INT64_C(1) << (softmax->shape.rank - 1) ||
        !sw_contracts_as(b, match->at['o'], "...mk,...kn->...mn") ||
        !read_scores(b, &found, softmax->input[0], MOST_SCORE_STEPS + is_capped * CAP_STEPS) ||
        (found.soft_cap > 0) != is_capped)
        return NULL;
    sw_node *mask = found.mask ? found.mask : sw_build_scalar(b, softmax->dtype, 0);
    return sw_build_attention_with(
        b, found.query, found.key, match->at['v'], mask,
        &(sw_attention_settings){found.scale, .soft_cap = found.soft_cap});
}

sw_node *sw_recognise_attention(sw_builder *b, const sw_match *match)
{
    return recognise(b, match, false);
}

sw_node *sw_recognise_capped_attention(sw_builder *b, const sw_match *match)
{
    return recognise(b, match, true);
}

/* Older models fold the heads into the batch for the products, and unfold them for the mask. */
sw_node *sw_recognise_regrouped_attention(sw_builder *b, const sw_match *match)
{
    const sw_node *product = match->at['o'], *weights = match->at['w'],
                  *softmax = sw_node_unshaped(match->at['w']);
    scores found = {.is_older = true};
    if (!sw_node_is(softmax, "softmax") || !regroups(&weights->shape, &softmax->shape) ||
        softmax->attributes.axes != INT64_C(1) << (softmax->shape.rank - 1) ||
        product->input[0]->shape.rank != product->shape.rank ||
        !sw_contracts_as(b, product, "...mk,...kn->...mn") ||
        !read_scores(b, &found, softmax->input[0], 2 * MOST_SCORE_STEPS))
        return NULL;
    sw_node *value = regrouped(b, match->at['v'], softmax->shape, weights->shape);
    sw_node *mask = found.mask ? found.mask : sw_build_scalar(b, softmax->dtype, 0);
    sw_node *mixed =
        sw_build_attention_with(b, found.query, found.key, value, mask,
                                &(sw_attention_settings){found.scale, .soft_cap = found.soft_cap});
    if (mixed && sw_node_is(mixed, "attention"))
        sw_recognise_triangle(mixed);
    return sw_build_reshape(b, mixed, &product->shape);
}

/* The element of an input that an elementwise operator or a view reads for one of its output. */
static int64_t source_index(const sw_node *node, int input, int64_t index)
{
    const sw_access *access = &node->rule.operand[input];
    int64_t source = 0;
    for (int i = 0; i < access->count; i++) {
        sw_digit digit = sw_access_digit(&node->rule, SW_OUTPUT, access->factor[i]);
        source = source * digit.extent + index / digit.stride % digit.extent;
    }
    return source;
}

/* One element, or NaN if it depends on data. An input is taken not to matter if 0 and 1 agree. */
static double element(const sw_node *node, int64_t index, int *steps)
{
    if (node->kind != SW_OPERATOR || --*steps < 0)
        return sw_constant_at(node, index);
    if (sw_node_is(node, "iota"))
        return node->attributes.offset + node->attributes.scale * (double)index;
    if (node->op->is_view)
        return element(node->input[0], source_index(node, 0, index), steps);
    if (!node->op->value)
        return NAN;
    double low[SW_MAX_MAP_INPUTS] = {0}, high[SW_MAX_MAP_INPUTS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        double known = element(node->input[i], source_index(node, i, index), steps);
        low[i] = isnan(known) ? 0 : known;
        high[i] = isnan(known) ? 1 : known;
    }
    double value = node->op->value(low);
    return value == node->op->value(high) || (value <= HIDDEN && node->op->value(high) <= HIDDEN)
               ? value
               : NAN;
}

void sw_recognise_triangle(sw_node *attention)
{
    const sw_node *mask = attention->input[3];
    int rank = mask->shape.rank;
    int64_t size = rank >= 2 ? mask->shape.dim[rank - 1] : 0;
    if (size < 2 || mask->shape.dim[rank - 2] != size)
        return;
    const int64_t above[][2] = {
        {0, 1}, {0, size - 1}, {size / 2 - 1, size / 2}, {size - 2, size - 1}};
    for (int i = 0; i < SW_COUNT(above); i++)
        if (!(element(mask, above[i][0] * size + above[i][1], &(int){MOST_MASK_STEPS}) <= HIDDEN))
            return;
    attention->attributes.triangular = true;
}

static double in_last_row(const sw_node *mask, int64_t size, int64_t key)
{
    return element(mask, (size - 1) * size + key, &(int){MOST_MASK_STEPS});
}

/* The keys that the last row of a square mask sees, if it hides the first; or 0. A bias that only
 * falls with distance hides nothing. */
static int64_t keys_in_mask(const sw_node *mask)
{
    const int rank = mask->shape.rank;
    const int64_t size = rank >= 2 ? mask->shape.dim[rank - 1] : 0;
    int64_t hidden = 0, seen = size - 1;
    if (size < 2 || mask->shape.dim[rank - 2] != size ||
        !(in_last_row(mask, size, hidden) <= HIDDEN))
        return 0;
    while (hidden + 1 < seen) {
        const int64_t middle = hidden + (seen - hidden) / 2;
        *(in_last_row(mask, size, middle) <= HIDDEN ? &hidden : &seen) = middle;
    }
    return in_last_row(mask, size, seen) <= HIDDEN / 2 ? 0 : size - seen;
}

void sw_warn_of_masked_window(sw_graph *graph, const sw_node *attention)
{
    const bool is_local = attention->attributes.sliding_window || attention->attributes.chunk;
    const int64_t keys = is_local ? 0 : keys_in_mask(attention->input[3]);
    if (keys)
        SW_PUSH(
            graph->arena, graph->warnings,
            sw_format(
                graph->arena,
                "The mask of the attention at '%s' shows the last query only %lld keys, but a "
                "window that is written as a mask is estimated as full attention. If your "
                "kernel skips the rest, take attention's time, and a server's cache, as too high.",
                attention->name, (long long)keys));
}
