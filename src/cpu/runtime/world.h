/* world.h - the ranks of one run, and how they stop together.
 *
 * 1. A world of one rank needs no MPI.
 * 2. A rank that fails still takes part in communication until the next sw_world_agree, which
 *    gives every rank the same status and message. A failure of MPI itself breaks the world: all
 *    later calls fail at once, and the launcher stops the others when this process ends.
 */
#ifndef SW_CPU_RUNTIME_WORLD_H
#define SW_CPU_RUNTIME_WORLD_H

#include "base/text.h"
#include "cpu/runtime/transport.h"

/* In bytes; more goes in parts, since MPI's counts have 32 bits. */
enum { SW_LARGEST_MESSAGE = 1 << 30 };

typedef struct {
    const sw_transport *transport; /* NULL when alone */
    sw_membership place;
    int failure;        /* the code that broke it; or 0 */
    int64_t bytes_sent; /* by collectives and sends; this rank's part of the sum over all */
} sw_world;

sw_world sw_world_alone(void);

/* Fails, saying what to install, if this build has no MPI. */
sw_status sw_world_find_plugin(const char **out, sw_arena *arena, sw_error *err);

/* Joins the ranks that a launcher started. */
sw_status sw_world_join(sw_world *out, sw_arena *arena, sw_error *err);
void sw_world_leave(sw_world *world);

/* Turns a transport's code into a status. */
sw_status sw_world_check(sw_world *world, int code, sw_error *err);

/* Of the ranks that failed, the one with the least `moment` gives everyone its status and *err. */
sw_status sw_world_agree(sw_world *world, sw_status own, int moment, sw_error *err);

sw_status sw_world_tally(sw_world *world, int64_t *numbers, int count, sw_tally how, sw_error *err);

sw_status sw_world_receive(sw_world *world, int from, int tag, void *bytes, int64_t count,
                           sw_error *err);

/* Hands bytes from rank `from` to rank 0. Both call it. This is not counted as traffic. */
sw_status sw_world_hand_in(sw_world *world, int from, void *bytes, int64_t count, sw_error *err);

#endif
