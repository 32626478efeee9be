/* process_group.h - the collectives of one group of ranks, which count the bytes that they send.
 *
 * The members' pieces of a buffer are sized in bytes, are contiguous, and are small enough for
 * MPI's 32-bit counts. Every member of an all-reduce ends with the same bits. */
#ifndef SW_CPU_RUNTIME_PROCESS_GROUP_H
#define SW_CPU_RUNTIME_PROCESS_GROUP_H

#include "cpu/runtime/world.h"
#include "graph/dtype.h"
#include "layout/combiner.h"
#include "layout/mesh.h"

typedef struct {
    sw_world *world;
    sw_group group;
    int size, member; /* `member` is this rank's index in the group */
    bool is_connected;
    sw_communicator communicator;
    sw_pieces sent, received; /* room for a collective's arguments */
} sw_process_group;

typedef struct {
    sw_dtype dtype;
    sw_combiner combiner;
    void *spare; /* room for one member's result from every member */
} sw_reduce_args;

sw_process_group *sw_process_group_make(sw_arena *arena, sw_world *world, const sw_group *group);

/* Creates the communicator. All ranks of a stage connect their process groups in the same order. */
sw_status sw_process_group_connect(sw_process_group *pg, sw_communicator stage, sw_error *err);

/* The caller sets the counts first: pg->received for an all-gather, pg->sent for a reduce-scatter,
 * and both for an all-to-all. */
sw_status sw_process_group_all_gather(sw_process_group *pg, const void *own, void *all,
                                      sw_error *err);
sw_status sw_process_group_all_to_all(sw_process_group *pg, const void *sent, void *received,
                                      sw_error *err);
sw_status sw_process_group_reduce_scatter(sw_process_group *pg, const void *terms, void *result,
                                          const sw_reduce_args *how, sw_error *err);

sw_status sw_process_group_all_reduce(sw_process_group *pg, const void *terms, void *result,
                                      int bytes, const sw_reduce_args *how, sw_error *err);

#endif
