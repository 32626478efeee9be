#include "cpu/runtime/process_group.h"

#include <string.h>

#include "cpu/runtime/elements.h"

static void disconnect(void *resource)
{
    sw_process_group *pg = resource;
    if (pg->is_connected && pg->world->transport && !pg->world->failure)
        pg->world->transport->release(&pg->communicator);
}

static sw_pieces make_pieces(sw_arena *arena, int members)
{
    return (sw_pieces){SW_NEW(arena, int, members), SW_NEW(arena, int, members)};
}

sw_process_group *sw_process_group_make(sw_arena *arena, sw_world *world, const sw_group *group)
{
    sw_process_group *pg = SW_NEW(arena, sw_process_group, 1);
    int size = sw_group_size(group);
    *pg = (sw_process_group){world, *group, size, .sent = make_pieces(arena, size),
                             .received = make_pieces(arena, size)};
    while (sw_group_member(group, world->place.rank, pg->member) != world->place.rank)
        pg->member++;
    sw_arena_defer(arena, disconnect, pg);
    return pg;
}

sw_status sw_process_group_connect(sw_process_group *pg, sw_communicator stage, sw_error *err)
{
    sw_world *world = pg->world;
    int lowest = sw_group_member(&pg->group, world->place.rank, 0);
    SW_TRY(sw_world_check(
        world, world->transport->split(&pg->communicator, stage, lowest, pg->member), err));
    pg->is_connected = true;
    return SW_OK;
}

/* Sets the offsets, and returns the bytes that belong to the other members. */
static int64_t set_offsets(const sw_process_group *pg, sw_pieces pieces)
{
    int total = 0;
    for (int i = 0; i < pg->size; total += pieces.count[i++])
        pieces.offset[i] = total;
    return total - pieces.count[pg->member];
}

sw_status sw_process_group_all_gather(sw_process_group *pg, const void *own, void *all,
                                      sw_error *err)
{
    sw_world *world = pg->world;
    world->bytes_sent += set_offsets(pg, pg->received);
    return sw_world_check(world,
                          world->transport->all_gather(pg->communicator, own,
                                                       pg->received.count[pg->member], all,
                                                       pg->received),
                          err);
}

sw_status sw_process_group_all_to_all(sw_process_group *pg, const void *sent, void *received,
                                      sw_error *err)
{
    sw_world *world = pg->world;
    world->bytes_sent += set_offsets(pg, pg->sent);
    set_offsets(pg, pg->received);
    return sw_world_check(
        world,
        world->transport->all_to_all(pg->communicator, sent, pg->sent, received, pg->received),
        err);
}

/* MPI can reduce float sums itself. Our other combiners and types would need a global variable to
 * become an MPI_Op. */
static bool is_float_sum(const sw_reduce_args *how)
{
    return (how->combiner == SW_SUM || how->combiner == SW_SUM_PAIR) &&
           (how->dtype == SW_F32 || how->dtype == SW_F64);
}

sw_status sw_process_group_reduce_scatter(sw_process_group *pg, const void *terms, void *result,
                                          const sw_reduce_args *how, sw_error *err)
{
    sw_world *world = pg->world;
    int width = sw_dtype_bytes(how->dtype), own = pg->sent.count[pg->member];
    int *counts = pg->received.count;
    for (int i = 0; i < pg->size; i++)
        counts[i] = is_float_sum(how) ? pg->sent.count[i] / width : own;
    if (is_float_sum(how)) {
        world->bytes_sent += set_offsets(pg, pg->sent);
        return sw_world_check(
            world,
            world->transport->reduce_scatter_sum(pg->communicator, terms, result, counts, width),
            err);
    }
    SW_TRY(sw_process_group_all_to_all(pg, terms, how->spare, err));
    memcpy(result, how->spare, (size_t)own);
    for (int i = 1; i < pg->size; i++)
        sw_elements_merge(result, (char *)how->spare + pg->received.offset[i], how->dtype,
                          own / width, how->combiner);
    return SW_OK;
}

sw_status sw_process_group_all_reduce(sw_process_group *pg, const void *terms, void *result,
                                      int bytes, const sw_reduce_args *how, sw_error *err)
{
    sw_world *world = pg->world;
    int width = sw_dtype_bytes(how->dtype);
    if (is_float_sum(how)) {
        world->bytes_sent += pg->member ? 2 * (int64_t)bytes : 0;
        return sw_world_check(
            world,
            world->transport->all_reduce_sum(pg->communicator, terms, result, bytes / width, width),
            err);
    }
    int unit = width * sw_combiners[how->combiner].width, units = bytes / unit;
    for (int i = 0; i < pg->size; i++)
        pg->sent.count[i] = (units / pg->size + (i < units % pg->size)) * unit;
    set_offsets(pg, pg->sent);
    SW_TRY(sw_process_group_reduce_scatter(pg, terms, (char *)result + pg->sent.offset[pg->member],
                                           how, err));
    memcpy(pg->received.count, pg->sent.count, (size_t)pg->size * sizeof(int));
    return sw_process_group_all_gather(pg, NULL, result, err);
}
