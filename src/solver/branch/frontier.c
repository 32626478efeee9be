#include "solver/branch/frontier.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_BYTES = 256 << 20 };

/* A node of a skew heap. Among equal bounds the newest comes first, so that the search dives. */
struct sw_open_branch {
    sw_open_branch *left, *right;
    double bound;
    size_t bytes;
    sw_multipliers multipliers;
    unsigned char bits[];
};

static sw_open_branch *meld(sw_open_branch *a, sw_open_branch *b)
{
    sw_open_branch *root = NULL, **link = &root;
    while (a && b) {
        sw_open_branch *lower = a->bound <= b->bound ? a : b;
        b = lower == a ? b : a;
        a = lower->right;
        lower->right = lower->left;
        *link = lower;
        link = &lower->left;
    }
    *link = a ? a : b;
    return root;
}

static void drop_first(sw_frontier *frontier)
{
    sw_open_branch *first = frontier->first;
    frontier->first = meld(first->left, first->right);
    frontier->bytes -= first->bytes;
    free(first);
}

void sw_frontier_prune(sw_frontier *frontier, double cutoff)
{
    while (frontier->first && frontier->first->bound >= cutoff)
        drop_first(frontier);
}

static void empty(void *frontier)
{
    sw_frontier_prune(frontier, -INFINITY);
}

sw_frontier *sw_frontier_make(sw_arena *arena)
{
    sw_frontier *frontier = SW_NEW(arena, sw_frontier, 1);
    frontier->abandoned = INFINITY;
    sw_arena_defer(arena, empty, frontier);
    return frontier;
}

void sw_frontier_add(sw_frontier *frontier, const sw_domains *values,
                     const sw_multipliers *multipliers, double bound)
{
    int count = values->first[values->variables];
    size_t bytes = sizeof(sw_open_branch) + (size_t)count / CHAR_BIT + 1;
    sw_open_branch *added = frontier->bytes + bytes <= MOST_BYTES ? calloc(1, bytes) : NULL;
    if (!added) {
        frontier->abandoned = fmin(frontier->abandoned, bound);
        return;
    }
    added->bound = bound;
    added->bytes = bytes;
    added->multipliers = *multipliers;
    for (int i = 0; i < count; i++)
        added->bits[i / CHAR_BIT] |= (unsigned char)(values->has[i] << i % CHAR_BIT);
    frontier->bytes += bytes;
    frontier->first = meld(added, frontier->first);
}

double sw_frontier_take(sw_frontier *frontier, sw_domains *values, sw_multipliers *multipliers)
{
    const sw_open_branch *first = frontier->first;
    double bound = first->bound;
    *multipliers = first->multipliers;
    for (int i = 0; i < values->first[values->variables]; i++)
        values->has[i] = first->bits[i / CHAR_BIT] >> i % CHAR_BIT & 1;
    drop_first(frontier);
    return bound;
}

double sw_frontier_bound(const sw_frontier *frontier)
{
    return frontier->first ? fmin(frontier->first->bound, frontier->abandoned)
                           : frontier->abandoned;
}
