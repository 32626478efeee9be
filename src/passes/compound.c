#include "passes/compound.h"

#include "passes/segment_pattern.h"

static double scalar(const sw_match *match, int letter)
{
    return sw_constant_scalar(match->at[letter]);
}

static unsigned axes_of(const sw_node *node)
{
    return (unsigned)node->attributes.axes;
}

/* Whether a reduction of x broadcasts back along the axes that it took away. */
static bool keeps_axes(const sw_node *reduction, const sw_node *x)
{
    return reduction->shape.rank == x->shape.rank &&
           sw_shape_equal(&reduction->input[0]->shape, &x->shape);
}

static sw_node *silu(sw_builder *b, const sw_match *match)
{
    return SW_MAP(b, "silu", match->at['x']);
}

static sw_node *gelu(sw_builder *b, const sw_match *match)
{
    sw_node *node = SW_MAP(b, match->at['t'] ? "gelu_tanh" : "gelu", match->at['x']);
    if (node && match->at['t']) /* the tanh, and both sides of the last product */
        node->written_out.saved = 3;
    return node;
}

static sw_node *softmax(sw_builder *b, const sw_match *match)
{
    sw_node *x = match->at['x'], *sum = match->at['s'], *largest = match->at['m'];
    if (!keeps_axes(sum, x) ||
        (largest && (!keeps_axes(largest, x) || axes_of(largest) != axes_of(sum))))
        return NULL;
    return sw_build_softmax(b, x, axes_of(sum));
}

static sw_node *norm(sw_builder *b, const sw_match *match)
{
    sw_node *x = match->at['x'], *variance = match->at['v'], *mean = match->at['m'];
    if (!keeps_axes(variance, x) ||
        (mean && (!keeps_axes(mean, x) || axes_of(mean) != axes_of(variance))))
        return NULL;
    sw_node *one = sw_build_scalar(b, x->dtype, 1);
    sw_node *node = mean ? sw_build_layer_norm(b, x, one, sw_build_scalar(b, x->dtype, 0),
                                               axes_of(mean), scalar(match, 'E'))
                         : sw_build_rms_norm(b, x, one, axes_of(variance), scalar(match, 'E'));
    if (node) { /* it saves its input widened, in place of the input */
        node->written_out.saved = -1;
        node->written_out.widened = 1;
    }
    return node;
}

/* A gain g or a bias b, which varies only along the normalised axes, joins the norm n. */
static sw_node *affine(sw_builder *b, const sw_match *match)
{
    sw_node *old = match->at['n'], *added = match->at['b'] ? match->at['b'] : match->at['g'];
    sw_node *gain = match->at['g'], *bias = match->at['b'] ? match->at['b'] : old->input[2];
    int leading = old->shape.rank - added->shape.rank;
    if (leading < 0 || !sw_shape_equal(&old->shape, &old->input[0]->shape))
        return NULL;
    for (int d = 0; d < added->shape.rank; d++)
        if (added->shape.dim[d] != 1 && !(axes_of(old) >> (leading + d) & 1))
            return NULL;
    sw_node *norm =
        bias ? sw_build_layer_norm(b, old->input[0], gain, bias, axes_of(old),
                                   old->attributes.epsilon)
             : sw_build_rms_norm(b, old->input[0], gain, axes_of(old), old->attributes.epsilon);
    if (norm) {
        norm->written_out = old->written_out;
        if (match->at['g'] && !match->at['b'] && old->written_out.widened)
            norm->written_out.saved++; /* the gain's gradient reads the normalised input */
        norm->running = old->running;
        old->running = NULL;
    }
    return norm;
}

bool sw_slice_is_half(const sw_node *slice, int which)
{
    const sw_shape *whole = &slice->input[0]->shape;
    int last = whole->rank - 1;
    return last >= 0 && axes_of(slice) == 1U << last &&
           2 * slice->shape.dim[last] == whole->dim[last] && slice->attributes.step == 1 &&
           slice->attributes.start == which;
}

static sw_node *rotary(sw_builder *b, const sw_match *match)
{
    if (!sw_slice_is_half(match->at['l'], 0) || !sw_slice_is_half(match->at['h'], 1) ||
        axes_of(match->at['j']) != axes_of(match->at['l']))
        return NULL;
    return sw_build_rotary(b, match->at['x'], match->at['c'], match->at['s']);
}

#define HALF_OF(gate)                                                                              \
    "mul(mul(x, " gate "), 0.5)|mul(mul(x, 0.5), " gate ")|mul(x, mul(0.5, " gate "))"
#define CUBE "pow(x, 3)|mul(x, mul(x, x))"
#define SPREAD(of) "add(v=mean(pow(" of ", 2)|mul(" of ", " of ")), E)"
#define NORMALISED(of)                                                                             \
    "div(" of ", sqrt(" SPREAD(of) "))|mul(" of ", reciprocal(sqrt(" SPREAD(                       \
        of) "))|"                                                                                  \
            "div(1, sqrt(" SPREAD(of) "))|pow(" SPREAD(of) ", -0.5))"
#define WEIGHTED_VALUES "o=matmul(s=softmax(x)|where(is_nan(s), 0, s=softmax(x)), v)"
#define SHIFTED "exp(sub(x, m=reduce_max(x)))"

/* The patterns. The first that matches and builds wins. Later nodes see what earlier ones have
 * become. */
static const struct {
    const char *pattern;
    sw_node *(*build)(sw_builder *b, const sw_match *match);
    int since; /* the first set of passes that has it */
} compounds[] = {
    {"mul(x, sigmoid(x))", silu, 1},
    {HALF_OF("add(erf(div(x, 1.41421356)|mul(x, 0.70710678)), 1)"), gelu, 1},
    {HALF_OF("add(t=tanh(mul(add(x, mul(" CUBE ", 0.044715)), 0.79788456)), 1)"), gelu, 1},
    {"div(" SHIFTED ", s=reduce_sum(" SHIFTED "))|div(exp(x), s=reduce_sum(exp(x)))", softmax, 1},
    {NORMALISED("sub(x, m=mean(x))"), norm, 1},
    {NORMALISED("x"), norm, 1},
    {"mul(n=rms_norm(x, 1)|n=layer_norm(x, 1, 0), g)|add(n=layer_norm(x, g, 0), b)", affine, 1},
    {"add(mul(x, c), mul(j=concat(neg(h=slice(x)), l=slice(x)), s))", rotary, 1},
    {WEIGHTED_VALUES, sw_recognise_attention, 1},
    {WEIGHTED_VALUES, sw_recognise_capped_attention, 2},
    {"o=matmul(w, v)", sw_recognise_regrouped_attention, 2},
    {"s=reduce_sum(x)|s=matmul(x, y)", sw_recognise_gathered_experts, 2},
    {"s=reduce_sum(x)", sw_recognise_masked_experts, 2},
    {"s=reduce_sum(x)", sw_recognise_scaled_experts, 2},
    {"s=reduce_sum(x)", sw_recognise_experts, 1},
};

static void recognise(sw_graph *graph, sw_node *node, const sw_pattern *const *patterns)
{
    for (int i = 0; i < SW_COUNT(compounds); i++) {
        sw_error ignored; /* what cannot be built is no compound */
        sw_builder b = {graph, &ignored, node->name, node->module};
        sw_match match;
        sw_node *whole = patterns[i] && sw_pattern_match(&match, patterns[i], node)
                             ? compounds[i].build(&b, &match)
                             : NULL;
        if (whole && sw_shape_equal(&whole->shape, &node->shape)) {
            sw_node_become(node, whole);
            node->written_out = whole->written_out;
            return;
        }
    }
}

void sw_recognise_compounds(sw_graph *graph, int pass_set)
{
    sw_arena *scratch = sw_arena_child(graph->arena);
    const sw_pattern *patterns[SW_COUNT(compounds)];
    for (int i = 0; i < SW_COUNT(compounds); i++)
        patterns[i] =
            compounds[i].since <= pass_set ? sw_pattern_parse(scratch, compounds[i].pattern) : NULL;
    for (int id = 0, count = graph->nodes.count; id < count; id++) {
        sw_node *node = graph->nodes.at[id];
        if (node->kind == SW_OPERATOR && sw_dtype_is_float(node->dtype) &&
            sw_node_uncast(node) == node)
            recognise(graph, node, patterns);
        sw_recognise_segments(scratch, node);
        if (sw_node_is(node, "attention")) {
            sw_recognise_triangle(node);
            sw_warn_of_masked_window(graph, node);
        }
    }
    sw_arena_free(scratch);
}
