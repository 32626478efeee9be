/* selection.h - the intersection of two shards, as contiguous runs in the first one's memory, for
 * packing and unpacking messages.
 *
 * A selection is rows times runs, so its lists are far shorter than the elements that it picks.
 * Elements come in the order of the whole tensor, which is therefore the same for sender and
 * receiver. */
#ifndef SW_CPU_RUNTIME_SELECTION_H
#define SW_CPU_RUNTIME_SELECTION_H

#include "layout/shard.h"

typedef struct {
    int64_t start, length;
} sw_run;

/* Every run is repeated at each row's offset. {0} is empty. */
typedef struct {
    int64_t count, row_count, run_count;
    const int64_t *row;
    const sw_run *run;
} sw_selection;

sw_selection sw_select(sw_arena *arena, const sw_shard *within, const sw_shard *other);

/* Iterates over a selection's elements; without a selection, over contiguous ones. */
typedef struct {
    char *base;
    int element_bytes;
    const sw_selection *selection;
    int64_t row, run, taken; /* of the run */
} sw_cursor;

static inline sw_cursor sw_cursor_at(const void *base, int element_bytes,
                                     const sw_selection *selection)
{
    return (sw_cursor){(char *)base, element_bytes, selection};
}

/* Advances over the next contiguous run, of at most `most` elements, and returns it. */
sw_run sw_cursor_take(sw_cursor *cursor, int64_t most);

void sw_cursor_copy(sw_cursor *to, sw_cursor *from, int64_t count);

#endif
