/* loops.h - a kernel's loops on one device, and how its tensors lie along them.
 *
 * Neighbouring axes that are contiguous in every tensor coalesce into one loop. That depends on the
 * kernel's structure alone, so every device and every size gets the same loops. */
#ifndef SW_FUSE_LOOPS_H
#define SW_FUSE_LOOPS_H

#include "fuse/group.h"
#include "layout/shard.h"

/* Loops are numbered from the outermost. Sets of loops are bit sets. */
typedef struct {
    const sw_fusion_group *group;
    int device, count;
    unsigned reduced;
    unsigned continuing; /* would coalesce with the loop before, but for a matmul's operands */
    int of_axis[SW_MAX_RANK];
    int64_t extent[SW_MAX_RANK];
} sw_loops;

sw_loops sw_loops_make(const sw_fusion_group *group, int device);
unsigned sw_loops_of(const sw_loops *loops, const sw_member *member, sw_factors factors);

/* One dimension of a dense tensor: a loop, or else the digit index / below % extent of an address.
 */
typedef struct {
    int loop, address;
    bool is_whole_index;
    int64_t extent, below;
} sw_dimension;

typedef struct {
    int count;
    sw_dimension at[SW_MAX_RANK];
} sw_dimensions;

sw_dimensions sw_ref_dimensions(const sw_loops *loops, const sw_member *member, const sw_ref *ref);
int64_t sw_dimensions_span(const sw_dimensions *dimensions, int first);

/* Whether the reference accesses memory, at a new element for each point of exactly the loops in
 * `walked`. */
bool sw_ref_streams(const sw_loops *loops, const sw_member *member, int ref, unsigned walked);

/* Where a window is split over space, offsets and bounds differ from device to device. */
sw_address sw_member_address(const sw_member *member, const sw_ref *ref, int number, int device);

/* The digits of the statement's `span` that are cut, major first, and what the device holds. */
sw_holding sw_member_holding(const sw_member *member, int device);

typedef enum { SW_C_INT, SW_C_INT64, SW_C_UINT64, SW_C_FLOAT, SW_C_DOUBLE } sw_c_type;

/* The type that a statement's formula is evaluated in. */
sw_c_type sw_statement_type(const sw_primitive *primitive);

/* A member's pass over the reduction loops comes after those of the reductions that it reads. Fills
 * in `pass` by member, and returns the number of passes. */
int sw_loops_passes(int *pass, const sw_loops *loops);

static inline bool sw_member_walks_all(const sw_loops *loops, const sw_member *member)
{
    return sw_loops_of(loops, member, ~0U) == (1U << loops->count) - 1;
}

#endif
