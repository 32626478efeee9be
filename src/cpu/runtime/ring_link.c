#include "cpu/runtime/ring_link.h"

#include "cpu/runtime/elements.h"

/* Neighbours are in one stage, so their tags cannot meet those of a pipeline's sends. */
typedef struct {
    sw_world *world;
    int previous, next;
    sw_send_request *requests[2][SW_MAX_INPUTS]; /* one for each part of a message */
} neighbours;

static int64_t bytes_of(const sw_ring_message *message)
{
    return message->count * sw_dtype_bytes(message->dtype);
}

static int tag_of(const sw_ring_message *message)
{
    return 1 + 2 * message->input + message->is_gradient;
}

static sw_status send_to_rank(void *context, const sw_ring_message *message, sw_error *err)
{
    const neighbours *n = context;
    sw_world *world = n->world;
    sw_send_request *request = n->requests[message->is_gradient][message->input];
    const int64_t bytes = bytes_of(message);
    world->bytes_sent += bytes;
    for (int64_t done = 0; done < bytes; done += SW_LARGEST_MESSAGE)
        SW_TRY(sw_world_check(world,
                              world->transport->isend(request++, world->place.all,
                                                      (char *)message->data + done,
                                                      (int)SW_MIN(bytes - done, SW_LARGEST_MESSAGE),
                                                      n->next, tag_of(message)),
                              err));
    return SW_OK;
}

static sw_status receive_from_rank(void *context, const sw_ring_message *message, sw_error *err)
{
    const neighbours *n = context;
    sw_send_request *request = n->requests[message->is_gradient][message->input];
    const int64_t bytes = bytes_of(message);
    SW_TRY(sw_world_receive(n->world, n->previous, tag_of(message), message->data, bytes, err));
    for (int64_t done = 0; done < bytes; done += SW_LARGEST_MESSAGE, request++)
        for (int is_done = 0; !is_done;)
            SW_TRY(sw_world_check(n->world, n->world->transport->test(request, &is_done), err));
    return SW_OK;
}

const sw_ring_link *sw_ring_link_of_ranks(sw_arena *arena, sw_world *world,
                                          const sw_instruction *ring)
{
    const sw_group group = sw_ring_group(ring->node, ring->split);
    neighbours *n = SW_NEW(arena, neighbours, 1);
    *n = (neighbours){world, sw_ring_origin(&group, world->place.rank, 1),
                      sw_ring_origin(&group, world->place.rank, -1)};
    for (int i = 0; i < 2 * ring->node->input_count; i++)
        n->requests[i % 2][i / 2] =
            SW_NEW(arena, sw_send_request,
                   sw_ring_shard_bytes(ring->node, ring->split, i / 2) / SW_LARGEST_MESSAGE + 1);
    return sw_copy(arena, &(sw_ring_link){send_to_rank, receive_from_rank, n}, 1,
                   sizeof(sw_ring_link));
}

/* By input, and then by step. NULL stands for zeros. */
typedef struct {
    const double **received[2][SW_MAX_INPUTS];
} recording;

static sw_status send_nowhere(void *context, const sw_ring_message *message, sw_error *err)
{
    (void)context, (void)message, (void)err;
    return SW_OK;
}

static sw_status receive_recorded(void *context, const sw_ring_message *message, sw_error *err)
{
    const recording *r = context;
    const double *values = r->received[message->is_gradient][message->input][message->step];
    (void)err;
    if (values)
        sw_elements_convert(message->data, message->dtype, values, SW_F64, message->count);
    else
        sw_elements_fill(message->data, message->dtype, message->count, 0);
    return SW_OK;
}

const sw_ring_link *sw_ring_link_of_simulation(sw_arena *arena, const sw_simulation *simulation,
                                               const sw_instruction *ring, int device)
{
    const sw_group group = sw_ring_group(ring->node, ring->split);
    const int steps = sw_group_size(&group);
    recording *r = SW_NEW(arena, recording, 1);
    for (const sw_value_use *use = ring->use; use < ring->use + ring->use_count; use++) {
        if (use->mode == SW_ADDEND || !sw_ring_circulates(ring->node, ring->split, use->operand))
            continue;
        const sw_spread *spread = sw_simulated(simulation, use->value, 0);
        const size_t count = (size_t)sw_shape_elements(&spread->shard[device].shape);
        const double **received = r->received[use->is_gradient][use->operand] =
            SW_NEW(arena, const double *, steps + 1);
        if (use->is_gradient)
            received[steps] = sw_copy(arena, spread->from_ring[device], count, sizeof(double));
        for (int step = 1; step < steps && !use->is_gradient; step++)
            received[step - 1] = sw_copy(arena, spread->data[sw_ring_origin(&group, device, step)],
                                         count, sizeof(double));
    }
    return sw_copy(arena, &(sw_ring_link){send_nowhere, receive_recorded, r}, 1,
                   sizeof(sw_ring_link));
}
