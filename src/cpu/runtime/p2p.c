#include "cpu/runtime/p2p.h"

#include <string.h>

#include "cpu/runtime/machine.h"

/* MPI keeps the order of messages that have the same sender, receiver and tag, which pairs up the
 * micro-batches and the parts of a large message. */
struct sw_message {
    int from, to, tag;
    int64_t bytes, offset; /* one micro-batch's size; the first one's offset in `staging` */
};

static int peer_in(const sw_rank_schedule *schedule, int chunk)
{
    return sw_rank_schedule_first_rank(schedule, chunk) + schedule->device;
}

sw_status sw_p2p_make(sw_p2p *out, sw_arena *arena, sw_world *world,
                      const sw_rank_schedule *schedule, sw_error *err)
{
    const sw_program *program = schedule->fused->program;
    int *tags = SW_NEW(arena, int, schedule->stages); /* by receiver; tag 0 is for results */
    int64_t requests = 0;
    *out = (sw_p2p){world, schedule, SW_NEW(arena, sw_message, program->values.count)};
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        if (at->opcode != SW_SEND)
            continue;
        const int chunk = program->values.at[at->received]->chunk;
        const int copies = sw_pass_is_per_microbatch(at->pass) ? schedule->microbatches : 1;
        sw_message *message = &out->messages[at->received];
        *message = (sw_message){peer_in(schedule, at->chunk), peer_in(schedule, chunk),
                                ++tags[sw_rank_schedule_stage(schedule, chunk)],
                                sw_rank_schedule_bytes(schedule, at->received), out->staging_bytes};
        if (message->tag > SW_LARGEST_TAG)
            return sw_fail(err, SW_EINPUT, "one stage receives more than the limit of %d tensors",
                           SW_LARGEST_TAG);
        if (sw_rank_schedule_has(schedule, at->chunk)) {
            out->staging_bytes += copies * message->bytes;
            requests += copies * (message->bytes / SW_LARGEST_MESSAGE + 1);
        }
    }
    out->requests = SW_NEW(arena, sw_send_request, requests);
    return sw_machine_allocate(&out->staging, arena, out->staging_bytes, err);
}

static char *staged(const sw_p2p *p2p, const sw_message *message, sw_pass_kind pass, int microbatch)
{
    return p2p->staging + message->offset +
           (sw_pass_is_per_microbatch(pass) ? microbatch * message->bytes : 0);
}

sw_status sw_p2p_send(sw_p2p *p2p, const sw_instruction *send, int microbatch, sw_error *err)
{
    const sw_message *message = &p2p->messages[send->received];
    sw_world *world = p2p->world;
    char *copy = staged(p2p, message, send->pass, microbatch);
    memcpy(copy, sw_rank_schedule_address(p2p->schedule, send->use->value, microbatch),
           (size_t)message->bytes);
    if (message->to == message->from)
        return SW_OK;
    world->bytes_sent += message->bytes;
    for (int64_t done = 0; done < message->bytes; done += SW_LARGEST_MESSAGE) {
        int size = (int)SW_MIN(message->bytes - done, SW_LARGEST_MESSAGE);
        SW_TRY(
            sw_world_check(world,
                           world->transport->isend(&p2p->requests[p2p->posted++], world->place.all,
                                                   copy + done, size, message->to, message->tag),
                           err));
    }
    return SW_OK;
}

sw_status sw_p2p_receive(const sw_p2p *p2p, const sw_instruction *receive_instruction,
                         int microbatch, sw_error *err)
{
    const sw_message *message = &p2p->messages[receive_instruction->use[1].value];
    void *target =
        sw_rank_schedule_address(p2p->schedule, receive_instruction->use[1].value, microbatch);
    if (message->to != message->from)
        return sw_world_receive(p2p->world, message->from, message->tag, target, message->bytes,
                                err);
    memcpy(target, staged(p2p, message, receive_instruction->pass, microbatch),
           (size_t)message->bytes);
    return SW_OK;
}

sw_status sw_p2p_advance(sw_p2p *p2p, sw_error *err)
{
    for (int is_done = 1; is_done && p2p->completed < p2p->posted; p2p->completed += is_done)
        SW_TRY(sw_world_check(p2p->world,
                              p2p->world->transport->test(&p2p->requests[p2p->completed], &is_done),
                              err));
    return SW_OK;
}

sw_status sw_p2p_finish(sw_p2p *p2p, sw_error *err)
{
    while (p2p->completed < p2p->posted)
        SW_TRY(sw_p2p_advance(p2p, err));
    p2p->posted = p2p->completed = 0;
    return SW_OK;
}
