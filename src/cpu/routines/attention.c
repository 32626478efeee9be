/* Attention's masking and online softmax, and a plain version of both passes in doubles. */
#include "attention.h"

#include "functions.h"

/* Exporters mask keys with the lowest float. Beside a score above CREDIBLE, a key whose mask is
 * below HIDING has a weight of exactly zero. */
#define CREDIBLE (-1e20f)
#define HIDING (-1e30f)

void sw_attention_make(sw_attention *a, const sw_nest *nest, int tensors)
{
    static const int loops[][2] = {
        [SW_QUERY] = {SW_ROWS, SW_DEPTH}, [SW_KEY] = {SW_KEYS, SW_DEPTH},
        [SW_VALUE] = {SW_KEYS, SW_WIDTH}, [SW_MASK] = {SW_ROWS, SW_KEYS},
        [SW_SINKS] = {SW_ROWS, SW_KEYS},  [SW_RESULT] = {SW_ROWS, SW_WIDTH}};
    for (int t = 0; t < tensors; t++)
        sw_operand_make(&a->operand[t], nest, t, loops[t % SW_GRADIENT][0],
                        loops[t % SW_GRADIENT][1]);
    const sw_walk *mask_keys = &a->operand[SW_MASK].across;
    a->nest = nest;
    a->heads = sw_loop_size(nest, SW_HEADS);
    a->rows = sw_loop_size(nest, SW_ROWS);
    a->keys = sw_loop_size(nest, SW_KEYS);
    a->depth = sw_loop_size(nest, SW_DEPTH);
    a->width = sw_loop_size(nest, SW_WIDTH);
    a->mask_has_keys = mask_keys->count > 1 || mask_keys->axis[0].step.offset;
    a->is_capped = nest->setting[SW_SOFT_CAP] > 0;
    a->in_doubles = false;
    for (int t = SW_QUERY; t <= SW_VALUE; t++)
        a->in_doubles |= !sw_fits_float(nest->tensor[t].element);
    a->work = (double)a->heads * (double)(a->rows + 2) * (double)(a->keys + SW_LANES) *
              (double)(a->depth + a->width + 16);
}

double sw_sink_of(const sw_attention *a, int64_t head)
{
    const sw_operand *o = &a->operand[SW_SINKS];
    return o->data ? sw_element_load(o->element, o->data, sw_walk_place(&o->batch, head).offset)
                   : -INFINITY;
}

int64_t sw_block_keys_until(const sw_attention *a, int64_t position)
{
    int64_t low = 0, high = a->keys;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (sw_span_whole(&a->nest->key_span, middle) <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

sw_total sw_total_before(const sw_attention *a, int64_t head, int64_t row)
{
    if (!a->nest->resumes) {
        const double sink = sw_sink_of(a, head);
        return (sw_total){sink, sink == -INFINITY ? 0 : 1};
    }
    const int element = a->nest->tensor[SW_TOTALS].element;
    const void *totals = a->nest->tensor[SW_TOTALS].data;
    const int64_t at = 2 * (head * a->rows + row);
    return (sw_total){sw_element_load(element, totals, at),
                      sw_element_load(element, totals, at + 1)};
}

void sw_total_keep(const sw_attention *a, int64_t head, int64_t row, sw_total total)
{
    const int element = a->nest->tensor[SW_TOTALS].element;
    void *totals = a->nest->tensor[SW_TOTALS].data;
    if (!totals)
        return;
    sw_element_store(element, totals, 2 * (head * a->rows + row), total.most);
    sw_element_store(element, totals, 2 * (head * a->rows + row) + 1, total.sum);
}

void sw_softmax_start(const sw_attention *a, sw_softmax_row *row, int64_t head, sw_range rows)
{
    sw_total total = {0};
    for (int64_t r = 0; r < rows.count; r++) {
        if (!r || a->nest->resumes)
            total = sw_total_before(a, head, rows.first + r);
        row[r] =
            (sw_softmax_row){(float)total.most, (float)total.sum, 1,
                             sw_first_key(a, rows.first + r), sw_keys_in_reach(a, rows.first + r)};
    }
}

static void keep_seen(sw_softmax_row *row, int64_t skipped, int64_t seen)
{
    row->skipped = skipped < seen ? skipped : 0;
    row->seen = skipped < seen ? seen : 0;
}

static int64_t without_hidden_tail(const float *mask, int64_t count, float hiding)
{
    enum { TOGETHER = 32 };
    if (!count || !(mask[count - 1] <= hiding))
        return count;
    for (; count >= TOGETHER; count -= TOGETHER) {
        int shown = 0;
        for (int i = 0; i < TOGETHER; i++)
            shown |= !(mask[count - TOGETHER + i] <= hiding);
        if (shown)
            break;
    }
    while (count && mask[count - 1] <= hiding)
        count--;
    return count;
}

int64_t sw_softmax_look(const sw_attention *a, sw_softmax_row *row, const sw_block *block,
                        float *stage)
{
    static const float nothing = 0;
    int64_t most = 0;
    for (int64_t r = 0; r < block->rows.count; r++) {
        keep_seen(&row[r], sw_most(0, row[r].first - block->columns.first),
                  sw_least(row[r].reach - block->columns.first, block->columns.count));
        most = sw_most(most, row[r].seen);
    }
    if (!most)
        return 0;
    sw_block part = {
        block->batch, block->rows, {block->columns.first, a->mask_has_keys ? most : 1}};
    sw_matrix mask = a->operand[SW_MASK].data
                         ? sw_operand_read_rows(&a->operand[SW_MASK], &part, stage)
                         : (sw_matrix){&nothing};
    most = 0;
    for (int64_t r = 0; r < block->rows.count; r++) {
        row[r].mask = mask.at + r * mask.down;
        if (a->mask_has_keys) {
            bool sees_one = row[r].most > CREDIBLE || row[r].mask[row[r].skipped] > CREDIBLE;
            keep_seen(&row[r], row[r].skipped,
                      without_hidden_tail(row[r].mask, row[r].seen, sees_one ? HIDING : -INFINITY));
        }
        most = sw_most(most, row[r].seen);
    }
    return most;
}

/* e^x for x up to 0, in fewer steps than sw_expf. It is zero below -88, so that few weights are
 * subnormal, whose products are slow. */
SW_INLINE sw_vector weights_of(sw_vector x)
{
    const float log2_e = 1.44269502f, rounder = SW_ROUNDER + 127;
    x = sw_vector_max(sw_splat(-88), x);
    sw_vector shifted = x * log2_e + rounder, r = x * log2_e - (shifted - rounder);
    sw_vector p =
        (((0.00132696179f * r + 0.0096714953f) * r + 0.055507116f) * r + 0.240222439f) * r +
        0.693147004f;
    return (p * r + 1) * (sw_vector)((sw_lanes)shifted << 23);
}

void sw_cap_scores(const sw_attention *a, float *products, float *slopes, int64_t rows,
                   int64_t stride, int64_t count)
{
    const double *setting = a->nest->setting;
    const float cap = (float)setting[SW_SOFT_CAP],
                inner = (float)(setting[SW_SCALE] / setting[SW_SOFT_CAP]);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t k = r * stride; k < r * stride + count; k++) {
            const float bent = sw_tanhf(products[k] * inner);
            products[k] = cap * bent;
            if (slopes)
                slopes[k] = 1 - bent * bent;
        }
}

/* The scores of a vector of keys, from `first`, that the row may see only in part. */
SW_INLINE sw_vector score_part(const sw_attention *a, const sw_softmax_row *row, sw_vector scaled,
                               int64_t first)
{
    const int64_t count = sw_least(row->seen - first, SW_LANES);
    sw_vector added = sw_splat(row->mask[0]);
    for (int64_t k = 0; a->mask_has_keys && k < count; k++)
        added[k] = row->mask[first + k];
    return sw_vector_choose((sw_lane_numbers() < (int32_t)count) &
                                (sw_lane_numbers() >= (int32_t)sw_most(row->skipped - first, 0)),
                            scaled + added, sw_splat(-INFINITY));
}

/* Scales and masks a row's scores in place, and returns its running maximum. */
SW_INLINE float score(const sw_attention *a, const sw_softmax_row *row, float *scores)
{
    const float scale = a->is_capped ? 1 : (float)a->nest->setting[SW_SCALE], *mask = row->mask;
    const int64_t whole = row->seen / SW_LANES * SW_LANES, step = a->mask_has_keys;
    sw_vector greatest = sw_splat(row->most), constant = sw_splat(mask[0]);
    int64_t k = 0;
    for (; k + SW_LANES <= row->skipped; k += SW_LANES)
        SW_VECTOR_AT(scores + k) = sw_splat(-INFINITY);
    if (k < row->skipped) {
        SW_VECTOR_AT(scores + k) = score_part(a, row, SW_VECTOR_AT(scores + k) * scale, k);
        greatest = sw_vector_max(SW_VECTOR_AT(scores + k), greatest);
        k += SW_LANES;
    }

#pragma GCC unroll 4
    for (; k < whole; k += SW_LANES) {
        sw_vector x = SW_VECTOR_AT(scores + k) * scale + (step ? SW_VECTOR_AT(mask + k) : constant);
        SW_VECTOR_AT(scores + k) = x;
        greatest = sw_vector_max(x, greatest);
    }
    if (k < row->seen) {
        SW_VECTOR_AT(scores + k) = score_part(a, row, SW_VECTOR_AT(scores + k) * scale, k);
        greatest = sw_vector_max(SW_VECTOR_AT(scores + k), greatest);
    }
    return sw_vector_greatest(greatest);
}

SW_INLINE sw_vector weigh_vectors(float *scores, int count, float shift)
{
    sw_vector sum = SW_VECTOR_AT(scores) = weights_of(SW_VECTOR_AT(scores) - shift);
    SW_UNROLL
    for (int k = SW_LANES; k < count * SW_LANES; k += SW_LANES)
        sum += SW_VECTOR_AT(scores + k) = weights_of(SW_VECTOR_AT(scores + k) - shift);
    return sum;
}

/* Each loop takes all the rows, so that one row's latency overlaps the next one's work. */
void sw_softmax_weigh(const sw_attention *a, sw_softmax_row *row, int64_t rows, float *products,
                      int64_t stride, int64_t count)
{
    enum { TOGETHER = 4 };
    for (int64_t r = 0; r < rows; r++) {
        const float most = score(a, &row[r], products + r * stride);
        row[r].correction = row[r].most == most ? 0 : row[r].most - most;
        row[r].most = most;
    }
    for (int64_t r = 0; r < rows; r++) {
        const float shift = row[r].most == -INFINITY ? 0 : row[r].most;
        float *scores = products + r * stride;
        sw_vector sum = {0};
        int64_t k = 0;
        row[r].correction = weights_of(sw_splat(row[r].correction))[0];
        for (; k + (TOGETHER - 1) * SW_LANES < row[r].seen; k += TOGETHER * SW_LANES)
            sum += weigh_vectors(scores + k, TOGETHER, shift);
        for (; k < row[r].seen; k += SW_LANES)
            sum += weigh_vectors(scores + k, 1, shift);
        for (sw_vector zero = {0}; k < count; k += SW_LANES) {
            SW_PIN(zero); /* or this becomes a call */
            SW_VECTOR_AT(scores + k) = zero;
        }
        row[r].sum = row[r].sum * row[r].correction + sw_vector_sum(sum);
    }
}

typedef struct {
    const sw_attention *attention;
    int64_t head;
} head;

static int64_t offset_of(head h, int tensor, int64_t row, int64_t column)
{
    const sw_operand *o = &h.attention->operand[tensor];
    return sw_walk_place(&o->batch, h.head).offset + sw_walk_place(&o->down, row).offset +
           sw_walk_place(&o->across, column).offset;
}

static double get(head h, int tensor, int64_t row, int64_t column)
{
    const sw_operand *o = &h.attention->operand[tensor];
    return o->data ? sw_element_load(o->element, o->data, offset_of(h, tensor, row, column)) : 0;
}

static void add(head h, int tensor, int64_t row, int64_t column, double value)
{
    const sw_operand *o = &h.attention->operand[tensor];
    if (o->data)
        sw_element_store(o->element, o->data, offset_of(h, tensor, row, column),
                         get(h, tensor, row, column) + value);
}

/* The weight, in a row with this total, of `part`. */
static double share_in(sw_total total, sw_total part)
{
    return total.sum != 0 && part.sum != 0 ? part.sum * exp(part.most - total.most) / total.sum : 0;
}

/* Returns the row's total. With `is_whole`, what came before has these keys in it already. */
static sw_total weigh_in_doubles(head h, int64_t r, double *weight, double *slope, bool is_whole)
{
    const double *setting = h.attention->nest->setting, cap = setting[SW_SOFT_CAP];
    const int64_t first = sw_first_key(h.attention, r), keys = sw_keys_in_reach(h.attention, r);
    const sw_total before = sw_total_before(h.attention, h.head, r);
    double most = before.most;
    for (int64_t k = first; k < keys; k++) {
        double product = 0;
        for (int64_t d = 0; d < h.attention->depth; d++)
            product += get(h, SW_QUERY, r, d) * get(h, SW_KEY, k, d);
        const double scaled = product * setting[SW_SCALE], bent = cap > 0 ? tanh(scaled / cap) : 0;
        weight[k] = (cap > 0 ? cap * bent : scaled) + get(h, SW_MASK, r, k);
        slope[k] = setting[SW_SCALE] * (1 - bent * bent);
        most = fmax(most, weight[k]);
    }
    const double shift = most == -INFINITY ? 0 : most;
    double sum = before.sum * exp(before.most - shift);
    for (int64_t k = first; k < keys; k++) {
        weight[k] = exp(weight[k] - shift);
        sum += is_whole ? 0 : weight[k];
    }
    for (int64_t k = first; k < keys && sum != 0; k++)
        weight[k] /= sum;
    return (sw_total){most, sum};
}

static void pass_back_in_doubles(head h, int64_t r, int64_t k, double weight, double slope)
{
    double change = 0;
    for (int64_t c = 0; c < h.attention->width; c++) {
        double seed = weight * get(h, SW_GRADIENT + SW_RESULT, r, c);
        change += seed * (get(h, SW_VALUE, k, c) - get(h, SW_RESULT, r, c));
        add(h, SW_GRADIENT + SW_VALUE, k, c, seed);
    }
    add(h, SW_GRADIENT + SW_MASK, r, k, change);
    change *= slope;
    for (int64_t d = 0; d < h.attention->depth; d++) {
        add(h, SW_GRADIENT + SW_QUERY, r, d, change * get(h, SW_KEY, k, d));
        add(h, SW_GRADIENT + SW_KEY, k, d, change * get(h, SW_QUERY, r, d));
    }
}

__attribute__((cold)) void sw_attend_in_doubles(const sw_attention *a, double *weight,
                                                bool backward)
{
    const sw_operand *result = &a->operand[SW_RESULT];
    double *slope = weight + a->keys;
    for (int64_t i = 0; i < a->heads * a->rows; i++) {
        head h = {a, i / a->rows};
        int64_t r = i % a->rows, first = sw_first_key(a, r), keys = sw_keys_in_reach(a, r);
        const sw_total total =
            weigh_in_doubles(h, r, weight, slope, backward && sw_is_ring_step(a));
        const double sink_weight = share_in(total, (sw_total){sw_sink_of(a, h.head), 1}),
                     earlier = share_in(total, sw_total_before(a, h.head, r));
        for (int64_t k = first; backward && k < keys; k++)
            pass_back_in_doubles(h, r, k, weight[k], slope[k]);
        for (int64_t c = 0; backward && c < a->width; c++)
            add(h, SW_GRADIENT + SW_SINKS, 0, 0,
                -sink_weight * get(h, SW_GRADIENT + SW_RESULT, r, c) * get(h, SW_RESULT, r, c));
        for (int64_t c = 0; !backward && c < a->width; c++) {
            double sum = a->nest->resumes ? earlier * get(h, SW_RESULT, r, c) : 0;
            for (int64_t k = first; k < keys; k++)
                sum += weight[k] * get(h, SW_VALUE, k, c);
            sw_element_store(result->element, result->data, offset_of(h, SW_RESULT, r, c), sum);
        }
        if (!backward)
            sw_total_keep(a, h.head, r, total);
    }
}
