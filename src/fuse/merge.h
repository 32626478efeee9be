/* merge.h - merges fusion groups, and keeps them in a valid execution order.
 *
 * A merged group takes the later part's position if nothing in between reads the earlier part, or
 * the earlier position if nothing in between feeds the later part. So no cycle can arise, and the
 * check looks only at the parts' neighbours. Groups of different passes or chunks never merge, nor
 * do distant ones, which would keep their tensors live for long. */
#ifndef SW_FUSE_MERGE_H
#define SW_FUSE_MERGE_H

#include "fuse/primitives.h"

/* SW_FARTHEST_MERGE counts statements: a transformer layer's backward pass has about fifty. */
enum { SW_MOST_NEIGHBOURS = 32, SW_FARTHEST_MERGE = 100 };

static inline bool sw_in_same_pass(const sw_fusion_group *a, const sw_fusion_group *b)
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

/* `relations` is a bit set of sw_relation. Siblings read one of the group's inputs, and come soon
 * after it. */
sw_neighbours sw_fusion_group_neighbours(const sw_fusion_group *group, unsigned relations);

typedef struct {
    sw_fusion_candidate candidate;
    sw_fusion_group *parts[SW_MOST_NEIGHBOURS + 2]; /* up to a NULL */
    int position;
} sw_merger;

/* Whether the groups can merge. `others` come after `first`, in ascending position. */
bool sw_merger_try(sw_merger *out, sw_fusion_group *first, sw_fusion_group *const *others,
                   int count);

/* Merges are scored in bytes at nominal sizes, so that other sizes give the same kernels. */
double sw_nominal_bytes(const sw_fusion_tensor *tensor);

/* The nominal bytes that `reader` no longer loads once `first` is in its kernel. */
double sw_bytes_reused(const sw_fusion_group *first, const sw_fusion_group *reader);
double sw_merger_bytes_saved(const sw_merger *merger);

/* Whether the candidate would recompute a broadcast member in its innermost loop, at more than a
 * negligible cost. */
bool sw_candidate_repeats_work(const sw_fusion_candidate *candidate);

sw_fusion_group *sw_merger_commit(sw_arena *arena, sw_merger *merger, int pattern);

#endif
