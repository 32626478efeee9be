/* coverage.h - exact facts about layouts, at any size and without touching an element.
 *
 * These share nothing with the code that derives layouts and reshardings but the definition of a
 * shard, so that a fault there cannot agree with itself.
 */
#ifndef SW_VERIFY_COVERAGE_H
#define SW_VERIFY_COVERAGE_H

#include "layout/shard.h"

/* A layout of a tensor's flat index, in one normal form. Two tensors whose flat layouts are equal
 * have the same elements in the same places on every device, whatever their shapes. */
typedef struct {
    int count;
    sw_cut cut[2 * SW_MAX_CUTS];
} sw_flat_layout;

/* Adds a cut of a dimension whose index steps by `stride` elements, or a partial cut. */
void sw_flat_add(sw_flat_layout *flat, sw_cut cut, int64_t stride);
sw_flat_layout sw_flat_of(const sw_layout *layout, const sw_shape *shape);
bool sw_flat_equal(sw_flat_layout a, sw_flat_layout b);

/* Whether every device of `inner` lies in one group of `outer`. */
bool sw_group_within(const sw_group *inner, const sw_group *outer);

/* Whether, for every device, the members of its group hold between them under `from` all that it
 * holds under `to`. Partial cuts are ignored. */
bool sw_group_covers(sw_arena *scratch, const sw_group *group, const sw_layout *from,
                     const sw_layout *to, const sw_shape *shape);

#endif
