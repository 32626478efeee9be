/* Attention's backward pass. A head's keys and values are packed once. A strip of query rows then
 * holds its softmax weights for all keys, so the softmax needs no second pass and the work is five
 * matmuls. A "seed" is the gradient of the output.
 *
 * Heads that add into the same gradient belong to one task, so sums have a fixed order. */
#include <string.h>

#include "attention.h"
#include "functions.h"

enum { STRIP_ROWS = 6 * SW_TILE_ROWS, WANTED = SW_SINKS + 1 };

typedef struct {
    sw_attention a;
    char *workspace;
    int workers;
    sw_walk apart, together; /* the heads, with the number of the head as the offset */
    int64_t block_keys, key_stride, depth_stride;

    /* Gradients of narrow types are summed as floats, at the start of the workspace. */
    size_t shadow[WANTED], shadow_bytes;
    size_t stage, keys_across, keys_down, values_across, key_sums, value_sums, query_sums;
    size_t queries, seeds, queries_across, seeds_across, weights, slopes, changes, bytes;
} backward;

static bool is_wanted(const backward *b, int tensor)
{
    return b->a.operand[SW_GRADIENT + tensor].data;
}

static bool has_shadow(const sw_nest *nest, int tensor)
{
    int element = nest->tensor[SW_GRADIENT + tensor].element;
    return element && element != SW_ELEMENT_F32;
}

static void divide_heads(backward *b)
{
    const sw_nest *nest = b->a.nest;
    sw_nest heads = *nest;
    int64_t stride = 1;
    for (int i = nest->axis_count - 1; i >= 0; i--) {
        bool shared = false, is_head = nest->axis[i].loop == SW_HEADS;
        for (int t = 0; t < WANTED; t++)
            shared |= is_wanted(b, t) && !nest->axis[i].stride[SW_GRADIENT + t];
        heads.axis[i].loop = is_head ? shared : -1;
        heads.axis[i].stride[0] = stride;
        stride *= is_head ? nest->axis[i].extent : 1;
    }
    sw_walk_make(&b->apart, &heads, false, 0);
    sw_walk_make(&b->together, &heads, true, 0);
}

static void plan(backward *b, const sw_nest *nest, int threads)
{
    const sw_attention *a = &b->a;
    sw_attention_make(&b->a, nest, SW_TOTALS);
    b->workers = a->heads > 1 ? sw_workers_for(2.5 * a->work, threads) : 1;
    int64_t keys = sw_round_up(a->keys, SW_PANEL), rows = sw_least(a->rows, STRIP_ROWS);
    int64_t widest = sw_most(a->depth, a->width);
    b->block_keys = sw_least(keys, SW_KEY_BLOCK);
    b->key_stride = keys + SW_PADDING;
    b->depth_stride = sw_round_up(a->depth, SW_LANES);

    b->shadow_bytes = b->bytes = 0;
    for (int t = 0; t < WANTED; t++)
        b->shadow[t] = sw_reserve(&b->shadow_bytes,
                                  has_shadow(nest, t) ? nest->tensor[SW_GRADIENT + t].count : 0);
    b->stage = sw_reserve(&b->bytes, sw_most(sw_most(b->block_keys, rows) * widest, rows * keys));
    b->keys_across = sw_reserve(&b->bytes, a->depth * keys);
    b->keys_down = sw_reserve(&b->bytes, sw_panels_floats(keys, a->depth));
    b->values_across = sw_reserve(&b->bytes, a->width * keys);
    b->key_sums = sw_reserve(&b->bytes, a->depth * b->key_stride);
    b->value_sums = sw_reserve(&b->bytes, a->width * b->key_stride);
    b->query_sums = sw_reserve(&b->bytes, rows * b->depth_stride);
    b->queries = sw_reserve(&b->bytes, rows * a->depth);
    b->seeds = sw_reserve(&b->bytes, rows * a->width);
    b->queries_across = sw_reserve(&b->bytes, rows * a->depth);
    b->seeds_across = sw_reserve(&b->bytes, rows * a->width);
    b->weights = sw_reserve(&b->bytes, rows * b->key_stride);
    b->slopes = sw_reserve(&b->bytes, a->is_capped * rows * b->key_stride);
    b->changes = sw_reserve(&b->bytes, rows * (b->block_keys + SW_PADDING));
}

size_t sw_attend_backward_workspace(const sw_nest *nest, int threads)
{
    backward b;
    plan(&b, nest, threads);
    return b.a.in_doubles ? 2 * (size_t)b.a.keys * sizeof(double)
                          : b.shadow_bytes + b.bytes * (size_t)b.workers;
}

/* One head, on one worker. */
typedef struct {
    const backward *plan;
    char *room;
    int64_t head;
    sw_ahead *ahead;
} pass;

#define ROOM(p, part) ((float *)((p)->room + (p)->plan->part))

static sw_block whole_rows(const pass *p, int tensor, sw_range rows)
{
    return (sw_block){p->head, rows, {0, p->plan->a.operand[tensor].across.size}};
}

static void pack_keys(const pass *p, sw_range keys)
{
    const sw_attention *a = &p->plan->a;
    sw_block block = whole_rows(p, SW_KEY, keys);
    sw_matrix m = sw_operand_read(&a->operand[SW_KEY], &block, ROOM(p, stage));
    sw_panels_pack(&m, 0, ROOM(p, keys_down) + sw_panels_floats(keys.first, a->depth));
    m = sw_matrix_transposed(m);
    sw_panels_pack(&m, 0, ROOM(p, keys_across) + keys.first * a->depth);
    block = whole_rows(p, SW_VALUE, keys);
    m = sw_matrix_transposed(sw_operand_read(&a->operand[SW_VALUE], &block, ROOM(p, stage)));
    sw_panels_pack(&m, 0, ROOM(p, values_across) + keys.first * a->width);
}

static sw_panels packed_at(const float *packed, int64_t rows)
{
    return (sw_panels){.source.rows = rows, .packed = packed};
}

/* Uses a matrix as panels without packing it. Its rows must have room for whole panels. */
static sw_panels lying_at(const float *at, int64_t stride)
{
    return (sw_panels){.source = {.at = at, .down = stride}, .in_place = stride};
}

static sw_matrix transpose(const sw_matrix *m, float *into)
{
    sw_matrix view = sw_matrix_transposed(*m);
    sw_matrix_copy(into, view.columns, &view);
    return (sw_matrix){into, view.rows, view.columns, view.columns, 1};
}

typedef struct {
    sw_range rows;
    int64_t first_key; /* of the first block that any row sees */
    sw_matrix queries, seeds, queries_across, seeds_across;
    float expected[STRIP_ROWS]; /* each row's result times its seed */
    float sink_weight[STRIP_ROWS];
} strip;

static float sink_weight_in(const sw_softmax_row *row, float sink)
{
    return sink == -INFINITY || row->sum == 0 ? 0 : sw_expf(sink - row->most) / row->sum;
}

/* Returns the end of the keys that the strip sees, or 0 if it sees none. */
static int64_t find_weights(const pass *p, strip *s)
{
    const backward *b = p->plan;
    sw_softmax_row row[STRIP_ROWS];
    const int64_t first = s->first_key;
    sw_softmax_start(&b->a, row, p->head, s->rows);
    const float sink = (float)sw_sink_of(&b->a, p->head);
    const int64_t seen = sw_softmax_look(
        &b->a, row, &(sw_block){p->head, s->rows, {first, b->a.keys - first}}, ROOM(p, stage));
    float kept[STRIP_ROWS]; /* a ring's sums have these keys in them already */
    for (int64_t r = 0; r < s->rows.count; r++) {
        kept[r] = row[r].sum;
        s->sink_weight[r] = sink_weight_in(&row[r], sink);
    }
    if (!seen)
        return 0;
    float *weights = ROOM(p, weights) + first;
    for (int64_t k = 0; k < seen; k += b->block_keys) {
        sw_panels keys = packed_at(ROOM(p, keys_across) + (first + k) * b->a.depth, b->a.depth);
        sw_multiply_ahead(weights + k, b->key_stride, &s->queries, &keys,
                          sw_least(b->block_keys, seen - k), false, p->ahead);
    }
    if (b->a.is_capped)
        sw_cap_scores(&b->a, weights, ROOM(p, slopes) + first, s->rows.count, b->key_stride, seen);
    sw_softmax_weigh(&b->a, row, s->rows.count, weights, b->key_stride, seen);
    for (int64_t r = 0; r < s->rows.count; r++) {
        if (sw_is_ring_step(&b->a))
            row[r].sum = kept[r] * row[r].correction;
        sw_scale_vectors(weights + r * b->key_stride, row[r].seen,
                         row[r].sum == 0 ? 0 : 1 / row[r].sum);
        s->sink_weight[r] = sink_weight_in(&row[r], sink);
    }
    return first + seen;
}

static void pass_keys_back(const pass *p, const strip *s, sw_range keys)
{
    const backward *b = p->plan;
    const sw_attention *a = &b->a;
    float *weights = ROOM(p, weights) + keys.first, *changes = ROOM(p, changes);
    int64_t stride = b->block_keys + SW_PADDING;
    sw_panels right = lying_at(weights, b->key_stride);
    if (is_wanted(b, SW_VALUE))
        sw_multiply(ROOM(p, value_sums) + keys.first, b->key_stride, &s->seeds_across, &right,
                    keys.count, true);

    right = packed_at(ROOM(p, values_across) + keys.first * a->width, a->width);
    sw_multiply_ahead(changes, stride, &s->seeds, &right, keys.count, false, p->ahead);
    for (int64_t r = 0; r < s->rows.count; r++)
        for (int64_t k = 0; k < keys.count; k += SW_LANES)
            SW_VECTOR_AT(changes + r * stride + k) =
                (SW_VECTOR_AT(changes + r * stride + k) - s->expected[r]) *
                SW_VECTOR_AT(weights + r * b->key_stride + k);

    if (is_wanted(b, SW_MASK))
        sw_operand_write(&a->operand[SW_GRADIENT + SW_MASK], &(sw_block){p->head, s->rows, keys},
                         changes, stride, true);
    for (int64_t r = 0; r < s->rows.count && a->is_capped; r++) {
        const float *slopes = ROOM(p, slopes) + r * b->key_stride + keys.first;
        for (int64_t k = 0; k < keys.count; k++)
            changes[r * stride + k] *= slopes[k];
    }
    right = lying_at(changes, stride);
    if (is_wanted(b, SW_KEY))
        sw_multiply(ROOM(p, key_sums) + keys.first, b->key_stride, &s->queries_across, &right,
                    keys.count, true);
    right = packed_at(ROOM(p, keys_down) + sw_panels_floats(keys.first, a->depth),
                      sw_least(b->block_keys, a->keys - keys.first));
    if (is_wanted(b, SW_QUERY))
        sw_multiply(ROOM(p, query_sums), b->depth_stride,
                    &(sw_matrix){changes, s->rows.count, keys.count, stride, 1}, &right, a->depth,
                    keys.first > s->first_key);
}

static float dot(const float *x, const float *y, int64_t count)
{
    sw_vector sums = {0};
    int64_t i = 0;
    for (; i + SW_LANES <= count; i += SW_LANES)
        sums += SW_VECTOR_AT(x + i) * SW_VECTOR_AT(y + i);
    float sum = sw_vector_sum(sums);
    for (; i < count; i++)
        sum += x[i] * y[i];
    return sum;
}

static void pass_rows_back(const pass *p, sw_range rows)
{
    const backward *b = p->plan;
    const sw_operand *operand = b->a.operand;
    sw_block queries = whole_rows(p, SW_QUERY, rows), results = whole_rows(p, SW_RESULT, rows);
    const int64_t first = sw_first_key(&b->a, rows.first) / b->block_keys * b->block_keys;
    strip s = {rows, first, sw_operand_read_rows(&operand[SW_QUERY], &queries, ROOM(p, queries)),
               sw_operand_read_rows(&operand[SW_GRADIENT + SW_RESULT], &results, ROOM(p, seeds))};
    int64_t seen = find_weights(p, &s);
    sw_matrix result = sw_operand_read_rows(&operand[SW_RESULT], &results, ROOM(p, stage));
    for (int64_t r = 0; r < rows.count; r++)
        s.expected[r] = dot(result.at + r * result.down, s.seeds.at + r * s.seeds.down, b->a.width);
    if (is_wanted(b, SW_SINKS)) {
        const float change = -dot(s.sink_weight, s.expected, rows.count);
        sw_operand_write(&operand[SW_GRADIENT + SW_SINKS], &(sw_block){p->head, {0, 1}, {0, 1}},
                         &change, 1, true);
    }
    if (!seen)
        return;
    s.queries_across = transpose(&s.queries, ROOM(p, queries_across));
    s.seeds_across = transpose(&s.seeds, ROOM(p, seeds_across));
    for (int64_t k = first; k < seen; k += b->block_keys)
        pass_keys_back(p, &s, sw_range_from(k, b->block_keys, seen));
    if (!is_wanted(b, SW_QUERY))
        return;
    sw_scale_vectors(ROOM(p, query_sums), rows.count * b->depth_stride,
                     (float)b->a.nest->setting[SW_SCALE]);
    sw_operand_write(&operand[SW_GRADIENT + SW_QUERY], &queries, ROOM(p, query_sums),
                     b->depth_stride, true);
}

/* The sums have a column for each key. */
static void add_to_gradient(const pass *p, int tensor, const float *sums, sw_range keys)
{
    if (!is_wanted(p->plan, tensor))
        return;
    sw_block block = whole_rows(p, tensor, keys);
    sw_matrix part = {sums + keys.first, block.columns.count, keys.count, p->plan->key_stride, 1};
    part = transpose(&part, ROOM(p, stage));
    sw_operand_write(&p->plan->a.operand[SW_GRADIENT + tensor], &block, part.at, part.down, true);
}

static void pass_head_back(const pass *p)
{
    const backward *b = p->plan;
    const sw_attention *a = &b->a;
    for (int64_t k = 0; k < a->keys; k += b->block_keys)
        pack_keys(p, sw_range_from(k, b->block_keys, a->keys));
    memset(ROOM(p, key_sums), 0, (size_t)(a->depth * b->key_stride) * sizeof(float));
    memset(ROOM(p, value_sums), 0, (size_t)(a->width * b->key_stride) * sizeof(float));
    for (int64_t r = 0; r < a->rows; r += STRIP_ROWS)
        pass_rows_back(p, sw_range_from(r, STRIP_ROWS, a->rows));
    sw_scale_vectors(ROOM(p, key_sums), a->depth * b->key_stride,
                     (float)a->nest->setting[SW_SCALE]);
    for (int64_t k = 0; k < a->keys; k += b->block_keys) {
        add_to_gradient(p, SW_KEY, ROOM(p, key_sums), sw_range_from(k, b->block_keys, a->keys));
        add_to_gradient(p, SW_VALUE, ROOM(p, value_sums), sw_range_from(k, b->block_keys, a->keys));
    }
}

/* A short head has too little work to hide its memory latency, so it prefetches the next head's
 * tensors. */
static int list_upcoming(sw_upcoming *out, const backward *b, int64_t head)
{
    const sw_attention *a = &b->a;
    const int64_t turns = sw_parts(a->rows, SW_TILE_ROWS) * sw_parts(a->keys, SW_PANEL);
    int count = 0;
    for (int t = 0; t < SW_TOTALS && sw_most(a->rows, a->keys) <= SW_KEY_BLOCK; t++) {
        const sw_operand *o = &a->operand[t];
        const sw_block all = {(head + 1) % a->heads, {0, o->down.size}, {0, o->across.size}};
        if (o->data && t % SW_GRADIENT != SW_MASK && t % SW_GRADIENT != SW_SINKS)
            out[count++] = sw_operand_upcoming(o, &all, turns);
    }
    return count;
}

static void run_task(const void *context, int worker, int64_t task)
{
    const backward *b = context;
    char *room = b->workspace + b->shadow_bytes + (size_t)worker * b->bytes;
    for (int64_t i = 0; i < b->together.size; i++) {
        const int64_t head = sw_walk_offset(&b->apart, task) + sw_walk_offset(&b->together, i);
        sw_upcoming upcoming[SW_TOTALS];
        sw_ahead ahead = {upcoming, list_upcoming(upcoming, b, head), (uintptr_t)room};
        pass_head_back(&(pass){b, room, head, &ahead});
    }
}

void sw_attend_backward(const sw_kernel_call *call)
{
    const sw_nest *nest = call->nest;
    backward b;
    plan(&b, nest, call->threads);
    for (int t = 0; t < WANTED; t++)
        sw_tensor_clear(nest, SW_GRADIENT + t);
    if (b.a.in_doubles) {
        sw_attend_in_doubles(&b.a, (double *)call->workspace, true);
        return;
    }
    if (!b.a.rows || !b.a.keys || !b.a.width)
        return;
    b.workspace = memset(call->workspace, 0, b.shadow_bytes);
    for (int t = 0; t < WANTED; t++)
        if (is_wanted(&b, t) && has_shadow(nest, t)) {
            b.a.operand[SW_GRADIENT + t].data = b.workspace + b.shadow[t];
            b.a.operand[SW_GRADIENT + t].element = SW_ELEMENT_F32;
        }
    divide_heads(&b);
    sw_share(b.workers, b.apart.size, run_task, &b);
    for (int t = SW_GRADIENT; t < SW_GRADIENT + WANTED; t++)
        for (int64_t i = 0;
             b.a.operand[t].data != nest->tensor[t].data && i < nest->tensor[t].count; i++)
            sw_element_store(nest->tensor[t].element, nest->tensor[t].data, i,
                             ((const float *)b.a.operand[t].data)[i]);
}
