/* Assigns buffer offsets by first fit, trying several orders and keeping the smallest result. */
#include "cpu/runtime/packing.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"

/* The search's budget, in which a try costs the square of the number of blocks. */
#define BUDGET 2e8
enum { FIRST_ORDERS = 4, MOST_TRIES = 2000 };

typedef struct {
    double priority;
    sw_slot *block;
} ranked_block;

typedef struct {
    int64_t offset, end;
    int first, last;
} placement;

typedef struct {
    ranked_block *order;
    placement *placed; /* by offset */
    int count;
    int64_t floor; /* where the blocks that are always live end */
} packer;

static int64_t aligned(int64_t offset, const sw_slot *block)
{
    return (offset + block->alignment - 1) / block->alignment * block->alignment;
}

static int by_priority(const void *left, const void *right)
{
    const ranked_block *a = left, *b = right;
    if (a->priority != b->priority)
        return a->priority > b->priority ? -1 : 1;
    return (a->block > b->block) - (a->block < b->block);
}

/* Each block in turn takes the lowest gap that it fits. */
static int64_t place_all(const packer *p)
{
    int64_t size = p->floor;
    qsort(p->order, (size_t)p->count, sizeof *p->order, by_priority);
    for (int i = 0; i < p->count; i++) {
        sw_slot *block = p->order[i].block;
        int64_t offset = aligned(p->floor, block);
        int at = 0;
        for (; at < i && p->placed[at].offset < offset + block->bytes; at++) {
            const placement *other = &p->placed[at];
            if (other->first <= block->last && block->first <= other->last && other->end > offset)
                offset = aligned(other->end, block);
        }
        while (at && p->placed[at - 1].offset > offset)
            at--;
        memmove(&p->placed[at + 1], &p->placed[at], (size_t)(i - at) * sizeof(placement));
        p->placed[at] = (placement){offset, offset + block->bytes, block->first, block->last};
        block->offset = offset;
        size = SW_MAX(size, offset + block->bytes);
    }
    return size;
}

static int64_t peak_live_bytes(sw_arena *scratch, const sw_slot *blocks, int count, int end)
{
    int64_t *change = SW_NEW(scratch, int64_t, end + 2), held = 0, most = 0;
    for (int i = 0; i < count; i++) {
        change[blocks[i].first] += blocks[i].bytes;
        change[blocks[i].last + 1] -= blocks[i].bytes;
    }
    for (int at = 0; at <= end; at++) {
        held += change[at];
        most = SW_MAX(most, held);
    }
    return most;
}

static double first_priority(const sw_slot *block, int order)
{
    double bytes = (double)block->bytes, span = block->last - block->first + 1;
    const double priority[FIRST_ORDERS] = {bytes, span, block->last + 1, bytes * span};
    return priority[order];
}

/* After a few fixed orders, the blocks that ended above the goal move up the order. */
static void reorder(const packer *p, int try, int64_t goal, sw_random *random)
{
    for (int i = 0; i < p->count; i++) {
        ranked_block *t = &p->order[i];
        if (try < FIRST_ORDERS)
            t->priority = first_priority(t->block, try);
        else if (t->block->offset + t->block->bytes > goal)
            t->priority = (p->count - i) + sw_random_unit(random) * (i + 1);
        else
            t->priority = p->count - i;
    }
}

static packer place_always_live(sw_arena *scratch, sw_slot *blocks, int count, int end)
{
    packer p = {SW_NEW(scratch, ranked_block, count), SW_NEW(scratch, placement, count)};
    for (sw_slot *block = blocks; block < blocks + count; block++) {
        block->offset = 0;
        if (block->bytes && (block->first || block->last < end)) {
            p.order[p.count++].block = block;
        } else if (block->bytes) {
            block->offset = aligned(p.floor, block);
            p.floor = block->offset + block->bytes;
        }
    }
    return p;
}

int64_t sw_pack(sw_arena *arena, sw_slot *blocks, int count)
{
    sw_arena *scratch = sw_arena_child(arena);
    sw_slot *best = SW_NEW(scratch, sw_slot, count);
    sw_random random = {0};
    int end = 0;
    for (int i = 0; i < count; i++)
        end = SW_MAX(end, blocks[i].last);
    packer p = place_always_live(scratch, blocks, count, end);
    int64_t least = peak_live_bytes(scratch, blocks, count, end), goal = least + least / 100;
    int64_t size = INT64_MAX;
    double tries = SW_MIN(MOST_TRIES, 1 + BUDGET / ((double)p.count * p.count + 1));
    for (int try = 0; try < (int)tries && size > goal; try++) {
        reorder(&p, try, goal, &random);
        int64_t own = place_all(&p);
        if (own < size)
            memcpy(best, blocks, (size_t)count * sizeof *best);
        size = SW_MIN(size, own);
    }
    for (int i = 0; i < count; i++)
        blocks[i].offset = best[i].offset;
    sw_arena_free(scratch);
    return size;
}
