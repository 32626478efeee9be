/* Attention as one kernel that never stores its scores, and rotary embedding.
 *
 * Attributes: those of sw_attention_settings; and `triangular`, which says that the mask or
 * `causal` hides later keys, so that a kernel can skip them. The input of sinks is optional.
 */
#include <math.h>
#include <string.h>

#include "ops/family.h"

enum { QUERY, KEY, VALUE, MASK, SINKS };
enum { HEADS, ROWS, KEYS, DEPTH, WIDTH };

typedef struct {
    sw_evaluation *eval;
    sw_loop heads, rows, keys, depth, width;
    int64_t at[SW_OPERANDS];      /* of the row */
    double *weight, *slope;       /* the row's, by key; the slope is the soft cap's */
    double sink_weight, total[2]; /* the second as SW_LOG_SUM_EXP has it */
} walker;

int64_t sw_first_visible_key(const sw_attributes *attention, int64_t row)
{
    const int64_t window = attention->sliding_window, chunk = attention->chunk;
    return SW_MAX(window ? row - window + 1 : 0, chunk ? row - row % chunk : 0);
}

static int64_t key_at(const walker *w, int operand, int64_t key)
{
    return w->at[operand] + w->keys.at[operand][key];
}

static void weigh_keys(walker *w, int64_t row)
{
    const sw_attributes *attributes = &w->eval->node->attributes;
    double *const *value = w->eval->value, total[] = {-INFINITY, 0};
    const bool has_sink = w->eval->node->input_count > SINKS;
    const double cap = attributes->soft_cap, sink = has_sink ? value[SINKS][w->at[SINKS]] : 0;
    const int64_t first = sw_first_visible_key(attributes, row);
    if (has_sink)
        sw_combiners[SW_LOG_SUM_EXP].merge(total, (double[]){sink, 1});
    for (int64_t k = 0; k < w->keys.count; k++) {
        double product = 0;
        for (int64_t d = 0; d < w->depth.count; d++)
            product += value[QUERY][w->at[QUERY] + w->depth.at[QUERY][d]] *
                       value[KEY][key_at(w, KEY, k) + w->depth.at[KEY][d]];
        const double scaled = product * attributes->scale, bent = cap > 0 ? tanh(scaled / cap) : 0;
        w->slope[k] = 1 - bent * bent;
        w->weight[k] = attributes->causal && (k > row || k < first)
                           ? -INFINITY
                           : (cap > 0 ? cap * bent : scaled) + value[MASK][key_at(w, MASK, k)];
        sw_combiners[SW_LOG_SUM_EXP].merge(total, (double[]){w->weight[k], 1});
    }
    for (int64_t k = 0; k < w->keys.count; k++)
        w->weight[k] = total[1] == 0 ? 0 : exp(w->weight[k] - total[0]) / total[1];
    memcpy(w->total, total, sizeof total);
    w->sink_weight = has_sink && total[1] != 0 ? exp(sink - total[0]) / total[1] : 0;
}

static sw_status walk(sw_evaluation *eval, void (*visit)(const walker *))
{
    walker w = {eval,
                sw_evaluation_loop(eval, HEADS),
                sw_evaluation_loop(eval, ROWS),
                sw_evaluation_loop(eval, KEYS),
                sw_evaluation_loop(eval, DEPTH),
                sw_evaluation_loop(eval, WIDTH)};
    w.weight = SW_NEW(eval->scratch, double, w.keys.count);
    w.slope = SW_NEW(eval->scratch, double, w.keys.count);
    for (int64_t h = 0; h < w.heads.count; h++)
        for (int64_t r = 0; r < w.rows.count; r++) {
            for (int i = 0; i < SW_OPERANDS; i++)
                w.at[i] = w.heads.at[i][h] + w.rows.at[i][r];
            weigh_keys(&w, w.rows.index[r]);
            visit(&w);
        }
    return SW_OK;
}

static void mix_values(const walker *w)
{
    double *const *value = w->eval->value;
    if (value[SW_STATISTICS]) /* a ring keeps them */
        memcpy(&value[SW_STATISTICS][2 * w->at[SW_STATISTICS]], w->total, sizeof w->total);
    for (int64_t k = 0; k < w->keys.count; k++)
        for (int64_t c = 0; c < w->width.count; c++)
            value[SW_OUTPUT][w->at[SW_OUTPUT] + w->width.at[SW_OUTPUT][c]] +=
                w->weight[k] * value[VALUE][key_at(w, VALUE, k) + w->width.at[VALUE][c]];
}

static void pass_row_back(const walker *w)
{
    double *const *value = w->eval->value, *const *gradient = w->eval->gradient;
    for (int64_t c = 0; c < w->width.count && gradient[SINKS]; c++) {
        const int64_t out = w->at[SW_OUTPUT] + w->width.at[SW_OUTPUT][c];
        gradient[SINKS][w->at[SINKS]] -=
            w->sink_weight * gradient[SW_OUTPUT][out] * value[SW_OUTPUT][out];
    }
    for (int64_t k = 0; k < w->keys.count; k++) {
        double score = 0;
        for (int64_t c = 0; c < w->width.count; c++) {
            int64_t out = w->at[SW_OUTPUT] + w->width.at[SW_OUTPUT][c],
                    in = key_at(w, VALUE, k) + w->width.at[VALUE][c];
            score += w->weight[k] * gradient[SW_OUTPUT][out] *
                     (value[VALUE][in] - value[SW_OUTPUT][out]);
            if (gradient[VALUE])
                gradient[VALUE][in] += w->weight[k] * gradient[SW_OUTPUT][out];
        }
        if (gradient[MASK])
            gradient[MASK][key_at(w, MASK, k)] += score;
        score *= w->slope[k];
        score *= w->eval->node->attributes.scale;
        for (int64_t d = 0; d < w->depth.count; d++) {
            int64_t query = w->at[QUERY] + w->depth.at[QUERY][d],
                    key = key_at(w, KEY, k) + w->depth.at[KEY][d];
            if (gradient[QUERY])
                gradient[QUERY][query] += score * value[KEY][key];
            if (gradient[KEY])
                gradient[KEY][key] += score * value[QUERY][query];
        }
    }
}

static sw_status attend(sw_evaluation *eval)
{
    return walk(eval, mix_values);
}

static sw_status attend_backward(sw_evaluation *eval)
{
    return walk(eval, pass_row_back);
}

static bool is_local(const sw_node *node)
{
    return node->attributes.sliding_window || node->attributes.chunk;
}

static double loop_size(const sw_node *node, int loop)
{
    double size = 1;
    for (int f = 0; f < node->rule.count; f++)
        size *= node->rule.factor[f].loop == loop ? (double)node->rule.factor[f].size : 1;
    return size;
}

static double pairs_in_window(double rows, double window)
{
    return rows <= window ? rows * rows / 2 : window * (rows - window / 2);
}

/* The pairs of a row and a key that local attention weighs in its first `rows`, as an area. */
static double local_pairs(const sw_node *node, double rows)
{
    const sw_attributes *attributes = &node->attributes;
    const double keys = loop_size(node, KEYS), chunk = (double)attributes->chunk;
    const double window =
        attributes->sliding_window ? fmin((double)attributes->sliding_window, keys) : keys;
    return attributes->chunk ? floor(rows / chunk) * pairs_in_window(chunk, window) +
                                   pairs_in_window(fmod(rows, chunk), window)
                             : pairs_in_window(rows, window);
}

static double visible_share(const sw_node *node)
{
    const double rows = loop_size(node, ROWS), all = rows * loop_size(node, KEYS);
    return is_local(node) && all > 0     ? local_pairs(node, rows) / all
           : node->attributes.triangular ? 0.5
                                         : 1;
}

static double attention_points(const sw_node *node, const sw_shape *extents)
{
    double local[] = {1, 1, 1, 1, 1};
    for (int f = 0; f < node->rule.count; f++)
        local[node->rule.factor[f].loop] *= (double)extents->dim[f];
    return local[HEADS] * local[ROWS] * local[KEYS] * (local[DEPTH] + local[WIDTH]) *
           visible_share(node);
}

/* A cut of the rows: each run of `period` rows is dealt out in `pieces`. */
typedef struct {
    double period;
    int64_t pieces;
} row_cut;

/* The coarsest cut with a period below `limit`. It has no pieces if there is none. */
static row_cut row_cut_below(const sw_node *node, const sw_layout *split, double limit)
{
    row_cut found = {0};
    double rows = 1;
    for (int f = node->rule.count - 1; f >= 0; f--) {
        if (node->rule.factor[f].loop != ROWS)
            continue;
        SW_EACH_CUT (cut, split) {
            if (cut->combiner || cut->dim != f || cut->depth)
                continue;
            const double period = rows * (double)sw_digit_top(cut->digit);
            if (period < limit && period > found.period)
                found = (row_cut){period, cut->axis.size};
        }
        rows *= (double)node->rule.factor[f].size;
    }
    return found;
}

/* The mean keys of a row, on the busiest of the devices among which the cuts below `limit` deal
 * `count` rows from `first`. A cut that repeats very often is taken to be balanced. */
static double busiest_keys(const sw_node *node, const sw_layout *split, double limit, double first,
                           double count)
{
    enum { MOST_PERIODS = 256 };
    const row_cut cut = row_cut_below(node, split, limit);
    if (cut.period * MOST_PERIODS < loop_size(node, ROWS))
        return (local_pairs(node, first + count) - local_pairs(node, first)) / count;
    const int64_t periods = SW_MAX(1, llround(count / cut.period));
    const double period = count / (double)periods, piece = period / (double)cut.pieces;
    double most = 0;
    for (int64_t p = 0; p < cut.pieces; p++) {
        double sum = 0;
        for (int64_t i = 0; i < periods; i++)
            sum += busiest_keys(node, split, cut.period,
                                first + (double)i * period + (double)p * piece, piece);
        most = fmax(most, sum / (double)periods);
    }
    return most;
}

static double local_skew(const sw_node *node, const sw_layout *split)
{
    const double rows = loop_size(node, ROWS), pairs = local_pairs(node, rows);
    return pairs > 0 ? busiest_keys(node, split, INFINITY, 0, rows) / (pairs / rows) : 1;
}

/* Under a causal mask a row's work grows with its position, so the device with the last piece of
 * each cut is the busiest. */
static double attention_skew(const sw_node *node, const sw_layout *split)
{
    if (is_local(node))
        return local_skew(node, split);
    double lateness = 0, rows = 1;
    for (int f = node->rule.count - 1; f >= 0 && node->attributes.triangular; f--) {
        if (node->rule.factor[f].loop != ROWS)
            continue;
        SW_EACH_CUT (cut, split)
            if (!cut->combiner && cut->dim == f && !cut->depth)
                lateness += rows * (double)sw_digit_top(cut->digit) * (1 - 1.0 / cut->axis.size);
        rows *= (double)node->rule.factor[f].size;
    }
    return 1 + lateness / rows;
}

/* Attention lowers to routines, whose tensors are the five inputs and the output, and then the
 * gradients of those, and then a ring's statistics. */
static void lower_attention(sw_lowering *l)
{
    enum { TENSORS = 6 };
    const sw_attributes *attributes = &l->node->attributes;
    const bool is_forward = l->phase == SW_FORWARD;
    sw_statement call = {is_forward ? "sw_attend" : "sw_attend_backward",
                         .span = sw_loop_factors(l, 1U << ROWS), .form = SW_ROUTINE,
                         .constant = {attributes->scale, (double)attributes->causal,
                                      (double)attributes->sliding_window, (double)attributes->chunk,
                                      attributes->soft_cap}};
    sw_ref refs[2 * TENSORS + 2];
    int count = 0;
    for (int i = QUERY; i < l->node->input_count; i++)
        if (l->wanted & SW_OPERAND(i)) {
            refs[count++] = sw_gradient_ref(l, (char)('A' + TENSORS + i), i);
            call.work += i == SINKS ? 0 : l->node->op->gradient_work;
        }
    const int gradients = count;
    refs[count++] = sw_value_ref(l, 'A' + TENSORS - 1, SW_OUTPUT);
    for (int i = 0; i < 2 && l->is_ring; i++)
        refs[count++] = sw_component(sw_value_ref(l, 'A' + 2 * TENSORS, SW_STATISTICS), i);
    call.result_count = is_forward ? count : gradients;
    for (int i = QUERY; i < l->node->input_count; i++)
        refs[count++] = sw_value_ref(l, (char)('A' + i), i);
    if (!is_forward)
        refs[count++] = sw_gradient_ref(l, 'A' + 2 * TENSORS - 1, SW_OUTPUT);
    sw_lower(l, call, refs, count);
}

enum { X, COSINE, SINE };

static sw_status rotate(sw_evaluation *eval, bool backward)
{
    sw_loop kept = sw_evaluation_loop(eval, 0), halves = sw_evaluation_loop(eval, 1);
    double *const *value = eval->value, *const *gradient = eval->gradient;
    for (int64_t k = 0; k < kept.count; k++)
        for (int h = 0; h < 2; h++) {
            int64_t own = kept.at[X][k] + halves.at[X][h], other = kept.at[X][k] + halves.at[X][!h];
            int64_t c = kept.at[COSINE][k] + halves.at[COSINE][h],
                    s = kept.at[SINE][k] + halves.at[SINE][h];
            int64_t out = kept.at[SW_OUTPUT][k] + halves.at[SW_OUTPUT][h];
            double sign = h ? 1 : -1, seed = backward ? gradient[SW_OUTPUT][out] : 0;
            if (!backward)
                value[SW_OUTPUT][out] =
                    value[X][own] * value[COSINE][c] + sign * value[X][other] * value[SINE][s];
            if (gradient[X]) {
                gradient[X][own] += seed * value[COSINE][c];
                gradient[X][other] += seed * sign * value[SINE][s];
            }
            if (gradient[COSINE])
                gradient[COSINE][c] += seed * value[X][own];
            if (gradient[SINE])
                gradient[SINE][s] += seed * sign * value[X][other];
        }
    return SW_OK;
}

static sw_status rotate_forward(sw_evaluation *eval)
{
    return rotate(eval, false);
}

static sw_status rotate_backward(sw_evaluation *eval)
{
    return rotate(eval, true);
}

static sw_ref other_half(const sw_lowering *l, sw_ref ref)
{
    sw_factors half = sw_loop_factors(l, 1U << 1);
    return sw_addressed(l, sw_lettered(ref, (char)(ref.letter + 1)),
                        (sw_address){half, .is_total = true, .term = {{half, -1}}, .offset = 1});
}

/* B, T and H are the other halves of A, S and G; N is -1 in the first half, and 1 in the second. */
static void lower_rotary(sw_lowering *l)
{
    static const char *const gradients[] = {"G * C - N * H * T", "G * A", "N * G * B"};
    const sw_factors half = sw_loop_factors(l, 1U << 1);
    const sw_ref x = sw_value_ref(l, 'A', X), sine = sw_value_ref(l, 'S', SINE),
                 seed = sw_gradient_ref(l, 'G', SW_OUTPUT);
    sw_ref refs[] = {sw_value_ref(l, 0, SW_OUTPUT),
                     x,
                     other_half(l, x),
                     sw_value_ref(l, 'C', COSINE),
                     sine,
                     other_half(l, sine),
                     seed,
                     other_half(l, seed),
                     sw_temporary_ref(l, 'N', half, 0)};
    if (l->wanted != SW_OPERAND(COSINE))
        SW_LET(l, "2 * P - 1", refs[SW_COUNT(refs) - 1], sw_index_ref('P', half));
    if (l->phase == SW_FORWARD)
        sw_lower(l, (sw_statement){"A * C + N * B * S"}, refs, SW_COUNT(refs));
    for (int i = X; i <= SINE; i++)
        if (l->wanted & SW_OPERAND(i)) {
            refs[0] = sw_gradient_ref(l, 0, i);
            sw_lower(l, (sw_statement){gradients[i]}, refs, SW_COUNT(refs));
        }
}

enum { ATTENTION, ROTARY, ALL = SW_INPUTS | SW_OUT };

const sw_op sw_attention_rows[] = {
    /* The backward pass is five products to the forward's two, shared among three gradients. */
    [ATTENTION] = {"attention",
                   {NULL, attend, NULL, attend_backward},
                   .differentiable = SW_INPUTS,
                   .reads = {ALL, ALL, ALL, ALL, ALL},
                   .unit = SW_ATTENTION_UNIT,
                   .kind = SW_OP_ATTENTION,
                   .sees_positions = true,
                   .work = 2,
                   .gradient_work = 2.5 / 3,
                   .free_gradients = SW_OPERAND(SINKS),
                   .points = attention_points,
                   .skew = attention_skew,
                   .ring = {SW_IN1 | SW_IN2, ROWS, KEYS, SW_LOG_SUM_EXP},
                   .width_loop = WIDTH,
                   .lower = lower_attention},
    [ROTARY] = {"rotary",
                {NULL, rotate_forward, NULL, rotate_backward},
                .differentiable = SW_INPUTS,
                .linear = SW_IN0,
                .reads = {SW_IN1 | SW_IN2, SW_IN0, SW_IN0},
                .work = 3,
                .lower = lower_rotary},
    {0},
};

sw_node *sw_build_attention(sw_builder *b, sw_node *query, sw_node *key, sw_node *value,
                            sw_node *mask, double scale, bool causal)
{
    return sw_build_attention_with(b, query, key, value, mask,
                                   &(sw_attention_settings){scale, causal});
}

static bool read_settings(sw_builder *b, sw_attributes *out, const sw_attention_settings *s,
                          int64_t rows)
{
    if (s->sliding_window < 0 || s->chunk < 0 || !(s->soft_cap >= 0 && isfinite(s->soft_cap)))
        sw_build_fail(b, "a sliding window, a chunk and a soft cap must be positive and finite");
    else if (!(s->dropout >= 0 && s->dropout < 1))
        sw_build_fail(b, "dropout inside attention must be at least 0, and less than 1");
    else if ((s->sliding_window || s->chunk) && !s->causal)
        sw_build_fail(b, "only causal attention takes a sliding window or a chunk");
    else if (s->sinks && (sw_size_from_end(s->sinks, 1) != 1 || sw_size_from_end(s->sinks, 2) != 1))
        sw_build_fail(b, "sinks must be [..., 1, 1], not %s",
                      sw_build_shape_text(b, &s->sinks->shape));
    /* A limit that holds all the rows hides nothing. */
    *out = (sw_attributes){.scale = s->scale,
                           .causal = s->causal,
                           .triangular = s->causal,
                           .sliding_window = s->sliding_window < rows ? s->sliding_window : 0,
                           .chunk = s->chunk < rows ? s->chunk : 0,
                           .soft_cap = s->soft_cap,
                           .dropout = s->dropout};
    return sw_build_ok(b);
}

sw_node *sw_build_attention_with(sw_builder *b, sw_node *query, sw_node *key, sw_node *value,
                                 sw_node *mask, const sw_attention_settings *settings)
{
    sw_draft draft = {&sw_attention_rows[ATTENTION],
                      settings->sinks ? SINKS + 1 : SINKS,
                      {query, key, value, mask, settings->sinks}};
    if (!sw_build_ok(b) || !sw_draft_broadcast(b, &draft, 2))
        return NULL;
    int64_t rows = sw_size_from_end(query, 2), depth = sw_size_from_end(query, 1),
            keys = sw_size_from_end(key, 1);
    int64_t mask_rows = sw_size_from_end(mask, 2), mask_keys = sw_size_from_end(mask, 1);
    if (query->shape.rank < 2 || key->shape.rank < 2 || value->shape.rank < 2 ||
        sw_size_from_end(key, 2) != depth || sw_size_from_end(value, 2) != keys ||
        (mask_rows != 1 && mask_rows != rows) || (mask_keys != 1 && mask_keys != keys))
        return sw_build_fail(
            b, "query %s, transposed key %s, value %s and mask %s do not fit together",
            sw_build_shape_text(b, &query->shape), sw_build_shape_text(b, &key->shape),
            sw_build_shape_text(b, &value->shape), sw_build_shape_text(b, &mask->shape));
    if (!read_settings(b, &draft.attributes, settings, rows))
        return NULL;
    sw_rule *rule = &draft.rule;
    for (int d = 0; d < draft.shape.rank; d++)
        sw_rule_add(rule, draft.shape.dim[d], SW_KEPT, HEADS,
                    sw_draft_users(&draft, draft.shape.rank + 2, d) | SW_OUT | SW_STATS);
    sw_rule_add(rule, rows, SW_KEPT, ROWS,
                SW_IN0 | SW_OUT | SW_STATS | (mask_rows > 1 ? SW_IN3 : 0));
    sw_rule_add(rule, depth, SW_WHOLE, DEPTH, SW_IN0 | SW_IN1);
    sw_rule_add(rule, keys, SW_WHOLE, KEYS, SW_IN1 | SW_IN2 | (mask_keys > 1 ? SW_IN3 : 0));
    sw_rule_add(rule, sw_size_from_end(value, 1), SW_WHOLE, WIDTH, SW_IN2 | SW_OUT);
    sw_shape_append(&draft.shape, rows);
    sw_shape_append(&draft.shape, sw_size_from_end(value, 1));
    return sw_build_finish(b, &draft);
}

sw_node *sw_build_rotary(sw_builder *b, sw_node *x, sw_node *cosine, sw_node *sine)
{
    sw_draft draft = {&sw_attention_rows[ROTARY], 3, {x, cosine, sine}};
    if (!sw_build_ok(b) || !sw_draft_broadcast(b, &draft, 0))
        return NULL;
    int rank = draft.shape.rank;
    if (sw_size_from_end(x, 1) % 2)
        return sw_build_fail(b, "the last size of %s is odd", sw_build_shape_text(b, &x->shape));
    for (int d = 0; d < rank; d++) {
        unsigned users = sw_draft_users(&draft, rank, d) | SW_OUT;
        if (d == rank - 1)
            sw_rule_add(&draft.rule, 2, SW_WHOLE, 1, users);
        sw_rule_add(&draft.rule, draft.shape.dim[d] / (d == rank - 1 ? 2 : 1), SW_KEPT, 0, users);
    }
    return sw_build_finish(b, &draft);
}
