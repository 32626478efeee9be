/* move.h - a move is one resharding step, a collective or a local copy. It is prepared once for
 * this rank, and then runs without allocating.
 *
 * A collective goes in rounds through a staging buffer of a fixed size. So that buffer stays in the
 * cache, and no count passed to MPI is large, however large the shards. A mesh's axes repeat from
 * stage to stage, so a rank's number serves as its device's, and its process groups lie within its
 * stage. */
#ifndef SW_CPU_RUNTIME_MOVE_H
#define SW_CPU_RUNTIME_MOVE_H

#include "cpu/runtime/process_group.h"
#include "graph/graph.h"
#include "layout/resharding.h"

typedef struct sw_move sw_move;

/* What the moves of one rank share. Starts as {arena, world, SW_ROUND_BYTES, stage}. */
typedef struct {
    sw_arena *arena;
    sw_world *world;
    int64_t round_bytes; /* what a rank sends, or receives, in a round */
    int stage;
    SW_VEC(sw_process_group *) process_groups;
    SW_VEC(sw_move *) collectives;
    int64_t staging_bytes;
    char *staging;
} sw_mover;

enum { SW_ROUND_BYTES = 1 << 20 };

/* What to move. The shards are dense, and overlap only if they are the same elements at the same
 * address. */
typedef struct {
    const sw_reshard_step *step;
    const sw_shape *shape;
    sw_dtype dtype;
    const sw_layout *from;
    const void *source;
    void *target;
    const sw_node *experts; /* of a dispatch or a combine, with its split */
    const sw_layout *split;
} sw_move_spec;

sw_move *sw_move_make(sw_mover *mover, const sw_move_spec *spec);

/* Points a move at other shards, which must overlap just as the first did. */
void sw_move_bind(sw_move *move, const void *source, void *target);

/* Gives an expert dispatch or combine the router's choices. Call it before each run. */
void sw_move_bind_router(sw_move *move, const void *router);

/* Creates the communicators. All ranks call it, once those of each stage have made the same moves
 * in the same order. */
sw_status sw_mover_connect(sw_mover *mover, sw_error *err);

sw_status sw_move_run(const sw_mover *mover, const sw_move *move, sw_error *err);

#endif
