/* p2p.h - one rank's messages to and from its twins in other stages, or itself.
 *
 * 1. A send never waits: each micro-batch of each value has staging of its own.
 * 2. Values may be received in any order. The micro-batches of one value come in their own order.
 */
#ifndef SW_CPU_RUNTIME_P2P_H
#define SW_CPU_RUNTIME_P2P_H

#include "cpu/runtime/rank_schedule.h"
#include "cpu/runtime/world.h"

typedef struct sw_message sw_message;

typedef struct {
    sw_world *world;
    const sw_rank_schedule *schedule;
    sw_message *messages; /* by the value received */
    int64_t staging_bytes;
    char *staging;
    sw_ticket *tickets;
    int posted, delivered; /* tickets of this step */
} sw_p2p;

sw_status sw_p2p_make(sw_p2p *out, sw_arena *arena, sw_world *world,
                      const sw_rank_schedule *schedule, sw_error *err);

sw_status sw_p2p_send(sw_p2p *p2p, const sw_instruction *send, int microbatch, sw_error *err);
sw_status sw_p2p_receive(const sw_p2p *p2p, const sw_instruction *receipt, int microbatch,
                         sw_error *err);

/* MPI moves a large message on only while it is being called, so call this between tasks. */
sw_status sw_p2p_advance(sw_p2p *p2p, sw_error *err);

/* Ends a step: waits until the staging is free again. */
sw_status sw_p2p_finish(sw_p2p *p2p, sw_error *err);

#endif
