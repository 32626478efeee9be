/* Convolutions and pools. A window slides over the wide side, and gives one point of the narrow
 * side; a transposed convolution reads the narrow side and writes the wide one. */
#include <math.h>

#include "ops/family.h"

enum { KEPT, FILTERS, CHANNELS, WIDE, NARROW, KERNEL };

enum { CONV, CONV_TRANSPOSED, MAX_POOL, AVERAGE_POOL };

/* One tap of a window: the iterations of the three spatial loops that meet. */
typedef struct {
    int64_t count, padded_count;
    int64_t *wide, *kernel;
} taps;

typedef struct {
    sw_loop kept, filters, channels, wide, narrow, kernel;
    taps *taps; /* for each iteration of the narrow side */
} walker;

/* `steps` gives this device's iteration for each position of the wide side. */
static void add_tap(taps *found, const sw_attributes *attributes, const int64_t *steps,
                    int64_t narrow, int64_t kernel)
{
    int64_t wide = 0, stride = 1, rest = kernel;
    bool inside = true, padded = true;
    for (int64_t d = attributes->rank - 1; d >= 0; d--) {
        const sw_window_axis *w = &attributes->window[d];
        int64_t at = narrow % w->output * w->stride + rest % w->kernel * w->dilation - w->before;
        inside &= at >= 0 && at < w->input;
        padded &= at < w->input + w->after;
        wide += inside ? at * stride : 0;
        stride *= w->input;
        narrow /= w->output;
        rest /= w->kernel;
    }
    found->padded_count += padded;
    if (inside && steps[wide] >= 0) {
        found->wide[found->count] = steps[wide];
        found->kernel[found->count++] = kernel;
    }
}

static walker start(const sw_evaluation *eval)
{
    walker w = {sw_evaluation_loop(eval, KEPT),     sw_evaluation_loop(eval, FILTERS),
                sw_evaluation_loop(eval, CHANNELS), sw_evaluation_loop(eval, WIDE),
                sw_evaluation_loop(eval, NARROW),   sw_evaluation_loop(eval, KERNEL)};
    const int64_t *steps = sw_loop_steps(eval, &w.wide);
    w.taps = SW_NEW(eval->scratch, taps, w.narrow.count);
    for (int64_t n = 0; n < w.narrow.count; n++) {
        w.taps[n].wide = SW_NEW(eval->scratch, int64_t, w.kernel.count);
        w.taps[n].kernel = SW_NEW(eval->scratch, int64_t, w.kernel.count);
        for (int64_t k = 0; k < w.kernel.count; k++)
            add_tap(&w.taps[n], &eval->node->attributes, steps, w.narrow.index[n], k);
    }
    return w;
}

/* All three of a convolution's sums: adds the product of two operands into the third. */
static void multiply(const walker *w, double *into, const double *x, const double *y,
                     const int *operands)
{
    for (int64_t n = 0; n < w->narrow.count; n++)
        for (int64_t t = 0; t < w->taps[n].count; t++)
            for (int64_t k = 0; k < w->kept.count; k++)
                for (int64_t f = 0; f < w->filters.count; f++) {
                    int64_t at[3];
                    const int64_t *channel[3];
                    for (int i = 0; i < 3; i++) {
                        int o = operands[i];
                        at[i] = w->kept.at[o][k] + w->filters.at[o][f] + w->narrow.at[o][n] +
                                w->wide.at[o][w->taps[n].wide[t]] +
                                w->kernel.at[o][w->taps[n].kernel[t]];
                        channel[i] = w->channels.at[o];
                    }
                    for (int64_t c = 0; c < w->channels.count; c++)
                        into[at[0] + channel[0][c]] +=
                            x[at[1] + channel[1][c]] * y[at[2] + channel[2][c]];
                }
}

static sw_status conv_forward(sw_evaluation *eval)
{
    walker w = start(eval);
    multiply(&w, eval->value[SW_OUTPUT], eval->value[0], eval->value[1], (int[]){SW_OUTPUT, 0, 1});
    return SW_OK;
}

static sw_status conv_backward(sw_evaluation *eval)
{
    walker w = start(eval);
    for (int i = 0; i < 2; i++)
        if (eval->gradient[i])
            multiply(&w, eval->gradient[i], eval->gradient[SW_OUTPUT], eval->value[!i],
                     (int[]){i, SW_OUTPUT, !i});
    return SW_OK;
}

/* A maximum is the mean of one tap: the first of the largest. */
static taps pooled_taps(const sw_evaluation *eval, const walker *w, int64_t k, int64_t n)
{
    taps all = w->taps[n];
    if (eval->node->op == &sw_window_rows[AVERAGE_POOL] || !all.count)
        return all;
    const double *x = eval->value[0] + w->kept.at[0][k];
    int64_t best = 0;
    for (int64_t t = 1; t < all.count; t++)
        if (x[w->wide.at[0][all.wide[t]]] > x[w->wide.at[0][all.wide[best]]])
            best = t;
    return (taps){1, 1, all.wide + best};
}

static void pool(sw_evaluation *eval, bool backward)
{
    walker w = start(eval);
    for (int64_t k = 0; k < w.kept.count; k++)
        for (int64_t n = 0; n < w.narrow.count; n++) {
            taps used = pooled_taps(eval, &w, k, n);
            double count =
                (double)(eval->node->attributes.counts_padding ? used.padded_count : used.count);
            int64_t to = w.kept.at[SW_OUTPUT][k] + w.narrow.at[SW_OUTPUT][n];
            for (int64_t t = 0; t < used.count; t++) {
                int64_t from = w.kept.at[0][k] + w.wide.at[0][used.wide[t]];
                if (backward)
                    eval->gradient[0][from] += eval->gradient[SW_OUTPUT][to] / count;
                else
                    eval->value[SW_OUTPUT][to] += eval->value[0][from] / count;
            }
        }
}

static sw_status pool_forward(sw_evaluation *eval)
{
    pool(eval, false);
    return SW_OK;
}

static sw_status pool_backward(sw_evaluation *eval)
{
    pool(eval, true);
    return SW_OK;
}

/* The factors of a spatial loop that make up axis `d`. */
static sw_factors spatial_factors(const sw_node *node, int loop, int d)
{
    const sw_rule *rule = &node->rule;
    sw_factors factors = 0;
    for (int axis = 0, f = 0; axis <= d; axis++) {
        const sw_window_axis *w = &node->attributes.window[axis];
        factors = 0;
        for (int64_t left = loop == WIDE     ? w->input
                            : loop == NARROW ? w->output
                                             : w->kernel;
             left > 1; f++)
            if (rule->factor[f].loop == loop) {
                left /= rule->factor[f].size;
                factors |= 1U << f;
            }
    }
    return factors;
}

static sw_interval reach(const sw_node *node, int factor, sw_interval own)
{
    const int loop = node->rule.factor[factor].loop;
    int d = 0;
    while (!(spatial_factors(node, loop, d) >> factor & 1))
        d++;
    const sw_window_axis *w = &node->attributes.window[d];
    const int64_t last_tap = (w->kernel - 1) * w->dilation;
    if (loop == NARROW)
        return (sw_interval){own.first * w->stride - w->before,
                             (own.end - 1) * w->stride + last_tap - w->before + 1};
    return (sw_interval){(own.first + w->before - last_tap + w->stride - 1) / w->stride,
                         (own.end - 1 + w->before + w->stride) / w->stride};
}

/* `ref` lies on one side, and is read from the other through the kernel. */
static sw_ref through_window(const sw_lowering *l, sw_ref ref, int side, double absent)
{
    for (int d = 0; d < l->node->attributes.rank; d++) {
        const sw_window_axis *w = &l->node->attributes.window[d];
        sw_factors wide = spatial_factors(l->node, WIDE, d),
                   narrow = spatial_factors(l->node, NARROW, d),
                   kernel = spatial_factors(l->node, KERNEL, d);
        sw_address address = {wide, .term = {{narrow, w->stride}, {kernel, w->dilation}},
                              .offset = -w->before};
        if (side == NARROW)
            address = (sw_address){narrow, .term = {{wide, 1}, {kernel, -w->dilation}},
                                   .offset = w->before, .divisor = w->stride};
        if (ref.slot == SW_ONE_SLOT && l->node->attributes.counts_padding) {
            address.offset = 0;
            address.bound = w->before + w->input + w->after;
        }
        ref = sw_addressed(l, ref, address);
    }
    ref.absent = absent;
    return ref;
}

static void lower_product(sw_lowering *l, int result)
{
    const int wide = l->node->op == &sw_window_rows[CONV] ? 0 : SW_OUTPUT,
              narrow = SW_OUTPUT - wide;
    const int operands[] = {result, result == SW_OUTPUT ? 0 : SW_OUTPUT, result == 1 ? 0 : 1};
    const int side = result == wide ? NARROW : WIDE;
    sw_ref refs[3];
    for (int i = 0; i < 3; i++) {
        bool is_gradient = result != SW_OUTPUT && i < 2;
        refs[i] =
            (is_gradient ? sw_gradient_ref : sw_value_ref)(l, (char)('A' + i - 1), operands[i]);
        if (operands[i] == (side == WIDE ? wide : narrow))
            refs[i] = through_window(l, refs[i], side, 0);
    }
    sw_lower(l, (sw_statement){"A * B", sw_loop_factors(l, ~(1U << side)), .form = SW_CONTRACTION},
             refs, 3);
}

static void lower_conv(sw_lowering *l)
{
    if (l->phase == SW_FORWARD)
        lower_product(l, SW_OUTPUT);
    for (int i = 0; i < 2; i++)
        if (l->wanted & SW_OPERAND(i))
            lower_product(l, i);
}

static void lower_average(sw_lowering *l)
{
    sw_ref count = SW_LET(l, "A", sw_temporary_ref(l, 'N', sw_loop_factors(l, 1U << NARROW), 0),
                          through_window(l, (sw_ref){SW_ONE_SLOT, 'A'}, WIDE, 0));
    if (l->phase == SW_FORWARD)
        SW_LET(l, "A / N", sw_value_ref(l, 0, SW_OUTPUT),
               through_window(l, sw_value_ref(l, 'A', 0), WIDE, 0), count);
    else
        SW_LET(l, "G / N", sw_gradient_ref(l, 0, 0),
               through_window(l, sw_gradient_ref(l, 'G', SW_OUTPUT), NARROW, 0),
               through_window(l, count, NARROW, 1));
}

static void lower_maximum(sw_lowering *l)
{
    sw_factors pooled = sw_loop_factors(l, 1U << KEPT | 1U << NARROW);
    sw_ref x = through_window(l, sw_value_ref(l, 'A', 0), WIDE, -INFINITY),
           tap = sw_index_ref('T', sw_loop_factors(l, 1U << KERNEL));
    sw_ref largest = l->phase == SW_FORWARD ? sw_value_ref(l, 0, SW_OUTPUT)
                                            : sw_temporary_ref(l, 'Y', pooled, 0);
    sw_lower(l, (sw_statement){"A", .combiner = SW_MAXIMUM}, SW_REFS(largest, x));
    if (l->phase == SW_FORWARD)
        return;
    sw_ref first = sw_lower(
        l, (sw_statement){"A == Y ? T : K", .combiner = SW_MINIMUM, .constant = {INFINITY}},
        SW_REFS(sw_temporary_ref(l, 'F', pooled, SW_F32), x, largest, tap));
    SW_LET(l, "F == T ? G : 0", sw_gradient_ref(l, 0, 0), through_window(l, first, NARROW, -1), tap,
           through_window(l, sw_gradient_ref(l, 'G', SW_OUTPUT), NARROW, 0));
}

#define CONVOLUTION                                                                                \
    {NULL, conv_forward, NULL, conv_backward}, SW_SUM,                                             \
        .differentiable = SW_IN0 | SW_IN1, .linear = SW_IN0, .reads = {SW_IN1, SW_IN0},            \
        .unit = SW_MATRIX_UNIT, .work = 2, .reach = reach, .lower = lower_conv
#define POOL                                                                                       \
    {NULL, pool_forward, NULL, pool_backward}, .differentiable = SW_IN0, .work = 1, .reach = reach

const sw_op sw_window_rows[] = {
    [CONV] = {"conv", CONVOLUTION, .kind = SW_OP_CONVOLUTION},
    [CONV_TRANSPOSED] = {"conv_transposed", CONVOLUTION, .kind = SW_OP_CONVOLUTION},
    [MAX_POOL] = {"max_pool", POOL, .reads = {SW_IN0}, .lower = lower_maximum},
    [AVERAGE_POOL] = {"average_pool", POOL, .linear = SW_IN0, .lower = lower_average},
    {0},
};

static bool is_between(int64_t value, int64_t least)
{
    return value >= least && value <= INT32_MAX / 2;
}

/* Fills in the side that the input does not give. */
static bool measure(sw_window_axis *w, const sw_window *window, int d, int64_t size,
                    bool transposed)
{
    w->stride = window->stride[d];
    w->dilation = window->dilation[d];
    w->before = window->before[d];
    w->after = window->after[d];
    int64_t least_padding = transposed ? -INT32_MAX / 2 : 0;
    if (!is_between(size, 1) || !is_between(w->kernel, 1) || !is_between(w->stride, 1) ||
        !is_between(w->dilation, 1) || !is_between(w->before, least_padding) ||
        !is_between(w->after, least_padding) || !is_between(window->extra[d], 0))
        return false;
    int64_t span = (w->kernel - 1) * w->dilation + 1 - w->before - w->after;
    w->input = transposed ? (size - 1) * w->stride + span + window->extra[d] : size;
    w->output =
        transposed ? size : (size - span + (window->rounds_up ? w->stride - 1 : 0)) / w->stride + 1;
    if (window->rounds_up && (w->output - 1) * w->stride >= size + w->before)
        w->output--; /* the last window may not start in the padding */
    return w->input >= 1 && w->output >= 1 && (transposed || window->rounds_up || size >= span);
}

static int add_side(sw_rule *rule, const sw_window_axis *w, int side, unsigned operand)
{
    return side == WIDE ? sw_rule_add(rule, w->input, SW_WINDOW, WIDE, operand)
                        : sw_rule_add(rule, w->output, SW_WHOLE, NARROW, operand);
}

static sw_node *add_spatial(sw_builder *b, sw_draft *draft, const int64_t *kernel,
                            const sw_window *window)
{
    const sw_shape *input = &draft->input[0]->shape;
    bool transposed = draft->op == &sw_window_rows[CONV_TRANSPOSED];
    draft->attributes.rank = input->rank - 2;
    draft->attributes.counts_padding = window->counts_padding;
    for (int d = 0; d < input->rank - 2; d++) {
        sw_window_axis *w = &draft->attributes.window[d];
        w->kernel = kernel[d];
        if (!measure(w, window, d, input->dim[2 + d], transposed))
            return sw_build_fail(b,
                                 "the window's size, stride or padding does not fit axis %d of %s",
                                 2 + d, sw_build_shape_text(b, input));
        sw_shape_append(&draft->shape, transposed ? w->input : w->output);
        const int written = add_side(&draft->rule, w, transposed ? WIDE : NARROW, SW_OUT),
                  read = add_side(&draft->rule, w, transposed ? NARROW : WIDE, SW_IN0);
        if (written != SW_NO_FACTOR && read != SW_NO_FACTOR)
            draft->rule.factor[written].slides = true;
        sw_rule_add(&draft->rule, w->kernel, SW_WHOLE, KERNEL, draft->input_count > 1 ? SW_IN1 : 0);
    }
    return sw_build_finish(b, draft);
}

static bool is_image(sw_builder *b, const sw_node *x)
{
    if (sw_build_ok(b) && (x->shape.rank < 3 || x->shape.rank > 2 + SW_MAX_SPATIAL))
        sw_build_fail(b, "the shape %s is not a batch, channels and 1 to %d spatial axes",
                      sw_build_shape_text(b, &x->shape), SW_MAX_SPATIAL);
    return sw_build_ok(b);
}

static sw_node *build_conv(sw_builder *b, int row, sw_node *x, sw_node *weight,
                           const sw_window *window)
{
    if (!is_image(b, x))
        return NULL;
    const int64_t groups = window->groups, *sizes = weight->shape.dim;
    bool transposed = row == CONV_TRANSPOSED;
    if (weight->shape.rank != x->shape.rank || groups < 1 || groups > sizes[0] ||
        sizes[0] % groups || x->shape.dim[1] != (transposed ? sizes[0] : sizes[1] * groups))
        return sw_build_fail(
            b, "a weight of shape %s in %" PRId64 " groups does not fit the input %s",
            sw_build_shape_text(b, &weight->shape), groups, sw_build_shape_text(b, &x->shape));
    sw_draft draft = {&sw_window_rows[row],
                      2,
                      {x, weight},
                      .shape = {2, {x->shape.dim[0], transposed ? sizes[1] * groups : sizes[0]}}};
    sw_rule_add(&draft.rule, x->shape.dim[0], SW_KEPT, KEPT, SW_IN0 | SW_OUT);
    sw_rule_add(&draft.rule, groups, SW_KEPT, KEPT, SW_IN0 | SW_IN1 | SW_OUT);
    for (int d = 0; d < 2; d++) {
        int64_t size = d ? sizes[1] : sizes[0] / groups;
        if (d == transposed)
            sw_rule_add(&draft.rule, size, SW_KEPT, FILTERS, SW_IN1 | SW_OUT);
        else
            sw_rule_add(&draft.rule, size, SW_REDUCED, CHANNELS, SW_IN0 | SW_IN1);
    }
    return add_spatial(b, &draft, sizes + 2, window);
}

static sw_node *build_pool(sw_builder *b, int row, sw_node *x, const sw_window *window)
{
    if (!is_image(b, x))
        return NULL;
    sw_draft draft = {
        &sw_window_rows[row], 1, {x}, .shape = {2, {x->shape.dim[0], x->shape.dim[1]}}};
    sw_rule_keep(&draft.rule, &x->shape, 0, 2, SW_IN0 | SW_OUT);
    return add_spatial(b, &draft, window->kernel, window);
}

sw_node *sw_build_conv(sw_builder *b, sw_node *x, sw_node *weight, const sw_window *window)
{
    return build_conv(b, CONV, x, weight, window);
}

sw_node *sw_build_conv_transposed(sw_builder *b, sw_node *x, sw_node *weight,
                                  const sw_window *window)
{
    return build_conv(b, CONV_TRANSPOSED, x, weight, window);
}

sw_node *sw_build_max_pool(sw_builder *b, sw_node *x, const sw_window *window)
{
    return build_pool(b, MAX_POOL, x, window);
}

sw_node *sw_build_average_pool(sw_builder *b, sw_node *x, const sw_window *window)
{
    return build_pool(b, AVERAGE_POOL, x, window);
}
