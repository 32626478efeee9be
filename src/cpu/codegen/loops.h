/* loops.h - a kernel's loops on one device, and how its tensors lie along them.
 *
 * Neighbouring axes that every tensor has side by side become one loop. That depends on the
 * kernel's structure alone, so every device and every size gets the same loops.
 */
#ifndef SW_CPU_CODEGEN_LOOPS_H
#define SW_CPU_CODEGEN_LOOPS_H

#include "cpu/routines/abi.h"
#include "fuse/group.h"

/* Numbered from the outermost. Sets of loops are bits. */
typedef struct {
    const sw_fusion_group *group;
    int device, count;
    unsigned combined;
    unsigned continuing; /* would be one with the loop before, but for what a product reads */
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

/* Whether the reference goes to memory, and to another element at each point of just these loops.
 */
bool sw_ref_streams(const sw_loops *loops, const sw_member *member, int ref, unsigned walked);

/* Where a window is split over space, offsets and bounds differ from device to device. */
sw_address sw_member_address(const sw_member *member, const sw_ref *ref, int number, int device);

sw_span sw_member_span(const sw_member *member, int device);

/* What a routine needs, but for the tensors' addresses. buffer[t] is tensor t's, or SW_NONE. */
typedef struct {
    sw_nest nest;
    int buffer[SW_NEST_TENSORS];
    int run_loop; /* of a product: the loop along which its sums arrive */
} sw_described;

sw_described sw_describe_routine(const sw_loops *loops);
sw_described sw_describe_product(const sw_loops *loops, const sw_member *product);

#endif
