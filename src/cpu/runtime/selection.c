#include "cpu/runtime/selection.h"

#include <string.h>

/* Along one dimension, the local positions of the indices that both shards hold. */
typedef struct {
    int64_t count, run_count, stride;
    sw_run *run;
} picks;

static picks pick(sw_arena *scratch, const sw_shard *within, const sw_shard *other, int d)
{
    int64_t own = within->shape.dim[d], theirs = other->shape.dim[d];
    picks p = {.stride = sw_shape_span(&within->shape, d + 1, within->shape.rank),
               .run = SW_NEW(scratch, sw_run, SW_MIN(theirs, (own + 1) / 2))};
    for (int64_t i = 0, j = 0, end = -1; i < own && j < theirs;) {
        int64_t left = within->index[d][i], right = other->index[d][j];
        if (left == right) {
            if (i != end)
                p.run[p.run_count++].start = i;
            p.run[p.run_count - 1].length++;
            p.count++;
            end = i + 1;
        }
        i += left <= right;
        j += right <= left;
    }
    return p;
}

static int64_t count_over(const picks *along, int first, int end)
{
    int64_t count = 1;
    for (int d = first; d < end; d++)
        count *= along[d].count;
    return count;
}

/* The offset of each combination of picks in the dimensions from `first` up to `end`. */
static int64_t *list_offsets(sw_arena *arena, const picks *along, int first, int end)
{
    int64_t *offset = SW_NEW(arena, int64_t, count_over(along, first, end)), filled = 1;
    for (int d = first; d < end; filled *= along[d++].count)
        for (int64_t i = filled - 1; i >= 0; i--) {
            int64_t base = offset[i], *next = &offset[i * along[d].count];
            for (const sw_run *run = along[d].run; run < along[d].run + along[d].run_count; run++)
                for (int64_t j = 0; j < run->length; j++)
                    *next++ = base + (run->start + j) * along[d].stride;
        }
    return offset;
}

/* Dimensions before the one returned become rows, so that the two lists are shortest. */
static int balance(const picks *along, int last)
{
    int best = 0;
    int64_t shortest = INT64_MAX;
    for (int d = 0; d <= last; d++) {
        int64_t length =
            count_over(along, 0, d) + count_over(along, d, last) * along[last].run_count;
        best = length < shortest ? d : best;
        shortest = SW_MIN(shortest, length);
    }
    return best;
}

static sw_selection assemble(sw_arena *arena, sw_arena *scratch, const picks *along, int last)
{
    int middle = balance(along, last);
    const picks *inner = &along[last];
    const int64_t *offset = list_offsets(scratch, along, middle, last);
    int64_t run_count = count_over(along, middle, last) * inner->run_count;
    sw_run *run = SW_NEW(arena, sw_run, run_count);
    for (int64_t i = 0; i < run_count; i++) {
        sw_run own = inner->run[i % inner->run_count];
        run[i] = (sw_run){offset[i / inner->run_count] + own.start * inner->stride,
                          own.length * inner->stride};
    }
    return (sw_selection){count_over(along, 0, last + 1) * inner->stride,
                          count_over(along, 0, middle), run_count,
                          list_offsets(arena, along, 0, middle), run};
}

sw_selection sw_select(sw_arena *arena, const sw_shard *within, const sw_shard *other)
{
    sw_arena *scratch = sw_arena_child(arena);
    picks along[SW_MAX_RANK] = {{1, 1, 1, &(sw_run){0, 1}}}; /* a scalar's one element */
    int rank = within->shape.rank, last = 0; /* the dimensions after `last` are taken whole */
    for (int d = 0; d < rank; d++) {
        along[d] = pick(scratch, within, other, d);
        last = along[d].count < within->shape.dim[d] ? d : last;
    }
    sw_selection selection =
        count_over(along, 0, rank) ? assemble(arena, scratch, along, last) : (sw_selection){0};
    sw_arena_free(scratch);
    return selection;
}

static inline sw_run peek(const sw_cursor *cursor)
{
    const sw_selection *s = cursor->selection;
    if (!s)
        return (sw_run){cursor->taken, INT64_MAX};
    const sw_run *run = &s->run[cursor->run];
    return (sw_run){s->row[cursor->row] + run->start + cursor->taken, run->length - cursor->taken};
}

static inline void pass(sw_cursor *cursor, int64_t count)
{
    const sw_selection *s = cursor->selection;
    cursor->taken += count;
    if (!s || cursor->taken < s->run[cursor->run].length)
        return;
    cursor->taken = 0;
    if (++cursor->run == s->run_count) {
        cursor->run = 0;
        cursor->row++;
    }
}

sw_run sw_cursor_take(sw_cursor *cursor, int64_t most)
{
    sw_run run = peek(cursor);
    run.length = SW_MIN(run.length, most);
    pass(cursor, run.length);
    return run;
}

void sw_cursor_copy(sw_cursor *to, sw_cursor *from, int64_t count)
{
    sw_cursor writer = *to, reader = *from; /* copies, which the bytes written cannot alias */
    int64_t width = to->element_bytes;
    while (count > 0) {
        sw_run written = peek(&writer), read = peek(&reader);
        int64_t length = SW_MIN(count, SW_MIN(written.length, read.length));
        char *target = writer.base + written.start * width;
        const char *source = reader.base + read.start * width;
        if (length * width == sizeof(float))
            memcpy(target, source, sizeof(float));
        else
            memcpy(target, source, (size_t)(length * width));
        pass(&writer, length);
        pass(&reader, length);
        count -= length;
    }
    *to = writer;
    *from = reader;
}
