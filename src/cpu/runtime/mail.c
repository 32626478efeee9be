#include "cpu/runtime/mail.h"

#include <string.h>

#include "cpu/runtime/machine.h"

/* MPI keeps the order of messages that have the same ends and tag, which pairs up the micro-batches
 * and the parts of a large message. */
struct sw_message {
    int from, to, tag;
    int64_t bytes, offset; /* of one micro-batch; and of the first, in the staging */
};

static int twin_in(const sw_agenda *agenda, int chunk)
{
    return sw_agenda_first_rank(agenda, chunk) + agenda->device;
}

sw_status sw_mail_make(sw_mail *out, sw_arena *arena, sw_world *world, const sw_agenda *agenda,
                       sw_error *err)
{
    const sw_program *program = agenda->fused->program;
    int *tags = SW_NEW(arena, int, agenda->stages); /* by receiver; tag 0 is for results */
    int64_t tickets = 0;
    *out = (sw_mail){world, agenda, SW_NEW(arena, sw_message, program->values.count)};
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        if (at->opcode != SW_SEND)
            continue;
        const int chunk = program->values.at[at->received]->chunk;
        const int copies = sw_pass_is_per_microbatch(at->pass) ? agenda->microbatches : 1;
        sw_message *message = &out->messages[at->received];
        *message = (sw_message){twin_in(agenda, at->chunk), twin_in(agenda, chunk),
                                ++tags[chunk % agenda->stages],
                                sw_agenda_bytes(agenda, at->received), out->staging_bytes};
        if (message->tag > SW_LARGEST_TAG)
            return sw_fail(err, SW_EINPUT, "one stage receives more than the limit of %d tensors",
                           SW_LARGEST_TAG);
        if (sw_agenda_has(agenda, at->chunk)) {
            out->staging_bytes += copies * message->bytes;
            tickets += copies * (message->bytes / SW_LARGEST_MESSAGE + 1);
        }
    }
    out->tickets = SW_NEW(arena, sw_ticket, tickets);
    return sw_machine_allocate(&out->staging, arena, out->staging_bytes, err);
}

static char *staged(const sw_mail *mail, const sw_message *message, sw_pass_kind pass,
                    int microbatch)
{
    return mail->staging + message->offset +
           (sw_pass_is_per_microbatch(pass) ? microbatch * message->bytes : 0);
}

sw_status sw_mail_send(sw_mail *mail, const sw_instruction *send, int microbatch, sw_error *err)
{
    const sw_message *message = &mail->messages[send->received];
    sw_world *world = mail->world;
    char *copy = staged(mail, message, send->pass, microbatch);
    memcpy(copy, sw_agenda_address(mail->agenda, send->use->value, microbatch),
           (size_t)message->bytes);
    if (message->to == message->from)
        return SW_OK;
    world->bytes_sent += message->bytes;
    for (int64_t done = 0; done < message->bytes; done += SW_LARGEST_MESSAGE) {
        int size = (int)SW_MIN(message->bytes - done, SW_LARGEST_MESSAGE);
        SW_TRY(
            sw_world_check(world,
                           world->transport->post(&mail->tickets[mail->posted++], world->place.all,
                                                  copy + done, size, message->to, message->tag),
                           err));
    }
    return SW_OK;
}

sw_status sw_mail_receive(const sw_mail *mail, const sw_instruction *receipt, int microbatch,
                          sw_error *err)
{
    const sw_message *message = &mail->messages[receipt->use[1].value];
    void *target = sw_agenda_address(mail->agenda, receipt->use[1].value, microbatch);
    if (message->to != message->from)
        return sw_world_receive(mail->world, message->from, message->tag, target, message->bytes,
                                err);
    memcpy(target, staged(mail, message, receipt->pass, microbatch), (size_t)message->bytes);
    return SW_OK;
}

sw_status sw_mail_advance(sw_mail *mail, sw_error *err)
{
    for (int is_done = 1; is_done && mail->delivered < mail->posted; mail->delivered += is_done)
        SW_TRY(sw_world_check(
            mail->world, mail->world->transport->poll(&mail->tickets[mail->delivered], &is_done),
            err));
    return SW_OK;
}

sw_status sw_mail_finish(sw_mail *mail, sw_error *err)
{
    while (mail->delivered < mail->posted)
        SW_TRY(sw_mail_advance(mail, err));
    mail->posted = mail->delivered = 0;
    return SW_OK;
}
