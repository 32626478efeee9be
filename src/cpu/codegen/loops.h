/* loops.h - a kernel's loops on one device, and how its tensors lie along them.
 *
 * Neighbouring axes that are contiguous in every tensor coalesce into one loop. That depends on the
 * kernel's structure alone, so every device and every size gets the same loops. */
#ifndef SW_CPU_CODEGEN_LOOPS_H
#define SW_CPU_CODEGEN_LOOPS_H

#include "cpu/routines/abi.h"
#include "fuse/group.h"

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

sw_span sw_member_span(const sw_member *member, int device);

/* Attention's tensors: the inputs and the output, and then their gradients. */
enum { SW_ATTENTION_OUTPUT = 5, SW_ATTENTION_GRADIENTS };

/* A routine's arguments, without the tensors' addresses. buffer[t] is tensor t's, or SW_NONE. */
typedef struct {
    sw_nest nest;
    int buffer[SW_NEST_TENSORS];
    int run_loop; /* of a matmul: the loop along which the epilogue gets its sums */
    int64_t key_stride[SW_NEST_TENSORS]; /* of a ring's step: in the tensors that have all keys */
} sw_routine_args;

sw_routine_args sw_describe_routine(const sw_loops *loops);
sw_routine_args sw_describe_product(const sw_loops *loops, const sw_member *product);

#endif
