/* p2p.h - sends and receives between pipeline stages. A rank's peer has the same mesh position in
 * another stage, or is the rank itself if both chunks lie on one stage.
 *
 * 1. A send never blocks: each micro-batch of each value has a staging buffer of its own.
 * 2. Values may be received in any order. The micro-batches of one value arrive in order. */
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
    sw_send_request *requests;
    int posted, completed; /* requests, in this step */
} sw_p2p;

sw_status sw_p2p_make(sw_p2p *out, sw_arena *arena, sw_world *world,
                      const sw_rank_schedule *schedule, sw_error *err);

sw_status sw_p2p_send(sw_p2p *p2p, const sw_instruction *send, int microbatch, sw_error *err);
sw_status sw_p2p_receive(const sw_p2p *p2p, const sw_instruction *receive_instruction,
                         int microbatch, sw_error *err);

/* MPI makes progress on a large message only while it is being called, so call this between
 * tasks. */
sw_status sw_p2p_advance(sw_p2p *p2p, sw_error *err);

/* Ends a step: waits until all sends are complete, so that the staging buffers are free again. */
sw_status sw_p2p_finish(sw_p2p *p2p, sw_error *err);

#endif
