/* Attention's forward pass, with an online softmax as in FlashAttention. A task is a block of one
 * head's query rows. It packs a block of keys and values at a time, and takes strips of rows
 * through both matmuls and the softmax while their scores are in the cache. */
#include <string.h>

#include "attention.h"

enum { STRIP_ROWS = 4 * SW_TILE_ROWS, MOST_ROWS = 44 * STRIP_ROWS };

typedef struct {
    sw_attention a;
    char *workspace;
    int workers;
    int64_t block_rows, row_blocks, block_keys, width_stride;
    size_t queries, stage, keys, values, mask, scores, sums, bytes; /* of one worker's workspace */
} forward;

static void plan(forward *f, const sw_nest *nest, int threads)
{
    const sw_attention *a = &f->a;
    sw_attention_make(&f->a, nest, SW_GRADIENT);
    f->workers = a->in_doubles ? 1 : sw_workers_for(a->work, threads);
    int64_t wanted = f->workers > 1 ? sw_parts(4 * f->workers, sw_most(a->heads, 1)) : 1;
    int64_t most = sw_least(MOST_ROWS, sw_most(sw_parts(a->rows, wanted), STRIP_ROWS));
    f->block_rows = sw_even_block(a->rows, most, STRIP_ROWS);
    f->row_blocks = sw_parts(a->rows, f->block_rows);
    f->block_keys = sw_least(sw_round_up(a->keys, SW_PANEL), SW_KEY_BLOCK);
    f->width_stride = sw_round_up(a->width, SW_LANES);

    bool staged = !a->operand[SW_KEY].is_plain || !a->operand[SW_VALUE].is_plain;
    f->bytes = 0;
    f->queries = sw_reserve(&f->bytes, f->block_rows * a->depth);
    f->stage = sw_reserve(&f->bytes, staged * f->block_keys * (a->depth + a->width));
    f->keys = sw_reserve(&f->bytes, sw_panels_floats(a->depth, f->block_keys));
    f->values = sw_reserve(&f->bytes, sw_panels_floats(f->block_keys, a->width));
    f->mask = sw_reserve(&f->bytes, STRIP_ROWS * f->block_keys);
    f->scores = sw_reserve(&f->bytes, STRIP_ROWS * (f->block_keys + SW_PADDING));
    f->sums = sw_reserve(&f->bytes, f->block_rows * f->width_stride);
}

size_t sw_attend_workspace(const sw_nest *nest, int threads)
{
    forward f;
    plan(&f, nest, threads);
    return f.a.in_doubles ? 2 * (size_t)f.a.keys * sizeof(double) : f.bytes * (size_t)f.workers;
}

/* Later rows see more keys, so they go first. */
static sw_block queries_of(const forward *f, int64_t task)
{
    const int64_t first = (f->row_blocks - 1 - task % f->row_blocks) * f->block_rows;
    return (sw_block){
        task / f->row_blocks, sw_range_from(first, f->block_rows, f->a.rows), {0, f->a.depth}};
}

/* Lists what to prefetch: the next block of keys and values. If one block holds all the keys, the
 * result and the next queries are a good part of the traffic too. */
static int list_upcoming(sw_upcoming *out, const forward *f, int64_t task, const sw_block *block,
                         int64_t reach)
{
    const sw_operand *operand = f->a.operand;
    const int64_t end = block->columns.first + block->columns.count;
    const int64_t turns =
        sw_parts(block->rows.count, SW_TILE_ROWS) * sw_parts(block->columns.count, SW_PANEL) / 2 +
        1;
    const sw_block next = queries_of(f, (task + 1) % (f->a.heads * f->row_blocks));
    sw_block keys = {end < reach ? block->batch : next.batch,
                     sw_range_from(end < reach ? end : 0, f->block_keys, f->a.keys),
                     {0, f->a.depth}};
    out[0] = sw_operand_upcoming(&operand[SW_KEY], &keys, turns);
    keys.columns.count = f->a.width;
    out[1] = sw_operand_upcoming(&operand[SW_VALUE], &keys, turns);
    if (f->a.keys > f->block_keys)
        return 2;
    out[2] = sw_operand_upcoming(&operand[SW_RESULT],
                                 &(sw_block){block->batch, block->rows, keys.columns}, turns);
    out[3] = sw_operand_upcoming(&operand[SW_QUERY], &next, turns);
    return 4;
}

static void add_keys(const forward *f, char *room, const sw_block *block, const sw_matrix *queries,
                     sw_softmax_row *row, sw_ahead *ahead)
{
    const sw_attention *a = &f->a;
    float *scores = (float *)(room + f->scores), *stage = (float *)(room + f->stage);
    const int64_t stride = f->block_keys + SW_PADDING;
    sw_panels keys = {0}, values = {0};
    for (int64_t top = 0; top < block->rows.count; top += STRIP_ROWS) {
        int64_t rows = sw_least(STRIP_ROWS, block->rows.count - top);
        sw_block strip = {block->batch, {block->rows.first + top, rows}, block->columns};
        int64_t seen = sw_softmax_look(a, row + top, &strip, (float *)(room + f->mask));
        if (!seen)
            continue;
        if (!keys.packed) {
            sw_block part = {block->batch, block->columns, {0, a->depth}};
            sw_matrix m = sw_matrix_transposed(sw_operand_read(&a->operand[SW_KEY], &part, stage));
            keys = sw_panels_for(&m, block->rows.count, (float *)(room + f->keys));
            part.columns.count = a->width;
            m = sw_operand_read(&a->operand[SW_VALUE], &part, stage + f->block_keys * a->depth);
            values = sw_panels_for(&m, block->rows.count, (float *)(room + f->values));
        }
        float *sums = (float *)(room + f->sums) + top * f->width_stride;
        sw_matrix left = {queries->at + top * queries->down, rows, a->depth, queries->down, 1};
        sw_multiply_ahead(scores, stride, &left, &keys, seen, false, ahead);
        if (a->is_capped)
            sw_cap_scores(a, scores, NULL, rows, stride, seen);
        sw_softmax_weigh(a, row + top, rows, scores, stride, seen);
        for (int64_t r = 0; r < rows && (block->columns.first || a->nest->resumes); r++)
            if (row[top + r].correction != 1)
                sw_scale_vectors(sums + r * f->width_stride, a->width, row[top + r].correction);
        left = (sw_matrix){scores, rows, seen, stride, 1};
        sw_multiply(sums, f->width_stride, &left, &values, a->width, true);
    }
}

/* A ring's later steps start from the output so far, as it was before its division by the sum. */
static void resume(const forward *f, const sw_block *queries, const sw_softmax_row *row,
                   float *sums)
{
    for (int64_t r = 0; r < queries->rows.count; r++) {
        float *own = sums + r * f->width_stride;
        const sw_block line = {queries->batch, {queries->rows.first + r, 1}, {0, f->a.width}};
        const float *so_far = sw_operand_read_rows(&f->a.operand[SW_RESULT], &line, own).at;
        for (int64_t c = 0; c < f->a.width; c++)
            own[c] = so_far[c] * row[r].sum;
    }
}

static void run_task(const void *context, int worker, int64_t task)
{
    const forward *f = context;
    const sw_attention *a = &f->a;
    char *room = f->workspace + (size_t)worker * f->bytes;
    float *sums = (float *)(room + f->sums);
    sw_block block = queries_of(f, task);
    int64_t reach = 0;
    sw_matrix queries =
        sw_operand_read_rows(&a->operand[SW_QUERY], &block, (float *)(room + f->queries));
    sw_softmax_row row[MOST_ROWS];
    sw_softmax_start(a, row, block.batch, block.rows);
    for (int64_t r = 0; r < block.rows.count; r++)
        reach = sw_most(reach, row[r].reach);
    memset(sums, 0, (size_t)(block.rows.count * f->width_stride) * sizeof *sums);
    if (a->nest->resumes)
        resume(f, &block, row, sums);
    for (int64_t k = sw_first_key(a, block.rows.first); k < reach; k += f->block_keys) {
        block.columns = sw_range_from(k, f->block_keys, reach);
        sw_upcoming upcoming[4];
        sw_ahead ahead = {upcoming, list_upcoming(upcoming, f, task, &block, reach),
                          (uintptr_t)sums};
        add_keys(f, room, &block, &queries, row, &ahead);
    }
    for (int64_t r = 0; r < block.rows.count; r++) {
        sw_scale_vectors(sums + r * f->width_stride, a->width,
                         row[r].sum == 0 ? 0 : 1 / row[r].sum);
        sw_total_keep(a, block.batch, block.rows.first + r, (sw_total){row[r].most, row[r].sum});
    }
    block.columns = (sw_range){0, a->width};
    sw_operand_write(&a->operand[SW_RESULT], &block, sums, f->width_stride, false);
}

void sw_attend(const sw_kernel_call *call)
{
    forward f;
    plan(&f, call->nest, call->threads);
    f.workspace = call->workspace;
    if (f.a.in_doubles)
        sw_attend_in_doubles(&f.a, (double *)call->workspace, false);
    else if (f.a.width)
        sw_share(f.workers, f.a.heads * f.row_blocks, run_task, &f);
}
