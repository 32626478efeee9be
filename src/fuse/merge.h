/* merge.h - joins areas, keeping them in an order in which they can run.
 *
 * A merged area takes the later position if nothing between reads the earlier area, or the earlier
 * one if nothing between feeds the later. No cycle can arise, and the check looks only at the two
 * areas' neighbours. Areas of different passes or chunks never merge, nor do ones far apart, which
 * would hold their tensors for long.
 */
#ifndef SW_FUSE_MERGE_H
#define SW_FUSE_MERGE_H

#include "fuse/primitives.h"

/* The distance is in statements: a transformer layer's backward pass has about fifty. */
enum { SW_MOST_NEIGHBOURS = 32, SW_FARTHEST_MERGE = 100 };

static inline bool sw_run_together(const sw_fusion_group *a, const sw_fusion_group *b)
{
    return a->instruction->pass == b->instruction->pass &&
           a->instruction->chunk == b->instruction->chunk;
}

typedef enum { SW_PRODUCERS = 1, SW_READERS = 2, SW_SIBLINGS = 4 } sw_relation;

typedef struct {
    int count;
    bool is_complete;
    sw_fusion_group *at[SW_MOST_NEIGHBOURS];
} sw_neighbours;

/* `relations` is a set. Siblings read one of the area's inputs, and come soon after it. */
sw_neighbours sw_fusion_group_neighbours(const sw_fusion_group *group, unsigned relations);

typedef struct {
    sw_trial trial;
    sw_fusion_group *parts[SW_MOST_NEIGHBOURS + 2]; /* up to a NULL */
    int position;
} sw_merger;

/* `others` are in ascending order, and come after `first`. */
bool sw_merger_try(sw_merger *out, sw_fusion_group *first, sw_fusion_group *const *others,
                   int count);

/* Merges are weighed in bytes at nominal sizes, so that other sizes give the same kernels. */
double sw_nominal_bytes(const sw_fusion_tensor *tensor);

/* What the reader no longer has to fetch once `first` is in its kernel. */
double sw_bytes_at_hand(const sw_fusion_group *first, const sw_fusion_group *reader);
double sw_merger_bytes_saved(const sw_merger *merger);

/* Whether a member of the trial that works on fewer axes would be evaluated again in the innermost
 * loop, at more than a trifling cost. */
bool sw_trial_repeats_work(const sw_trial *trial);

sw_fusion_group *sw_merger_commit(sw_arena *arena, sw_merger *merger, int pattern);

#endif
