#include "cpu/runtime/team.h"

#include <string.h>

#include "cpu/runtime/elements.h"

static void disconnect(void *resource)
{
    sw_team *team = resource;
    if (team->is_connected && team->world->transport && !team->world->failure)
        team->world->transport->release(&team->communicator);
}

static sw_pieces make_pieces(sw_arena *arena, int members)
{
    return (sw_pieces){SW_NEW(arena, int, members), SW_NEW(arena, int, members)};
}

sw_team *sw_team_make(sw_arena *arena, sw_world *world, const sw_group *group)
{
    sw_team *team = SW_NEW(arena, sw_team, 1);
    int size = sw_group_size(group);
    *team = (sw_team){world, *group, size, .sent = make_pieces(arena, size),
                      .received = make_pieces(arena, size)};
    while (sw_group_member(group, world->place.rank, team->member) != world->place.rank)
        team->member++;
    sw_arena_defer(arena, disconnect, team);
    return team;
}

sw_status sw_team_connect(sw_team *team, sw_communicator stage, sw_error *err)
{
    sw_world *world = team->world;
    int lowest = sw_group_member(&team->group, world->place.rank, 0);
    SW_TRY(sw_world_check(
        world, world->transport->split(&team->communicator, stage, lowest, team->member), err));
    team->is_connected = true;
    return SW_OK;
}

/* Sets the offsets, and returns the bytes that belong to the other members. */
static int64_t line_up(const sw_team *team, sw_pieces pieces)
{
    int total = 0;
    for (int i = 0; i < team->size; total += pieces.count[i++])
        pieces.offset[i] = total;
    return total - pieces.count[team->member];
}

sw_status sw_team_all_gather(sw_team *team, const void *own, void *all, sw_error *err)
{
    sw_world *world = team->world;
    world->bytes_sent += line_up(team, team->received);
    return sw_world_check(world,
                          world->transport->all_gather(team->communicator, own,
                                                       team->received.count[team->member], all,
                                                       team->received),
                          err);
}

sw_status sw_team_all_to_all(sw_team *team, const void *sent, void *received, sw_error *err)
{
    sw_world *world = team->world;
    world->bytes_sent += line_up(team, team->sent);
    line_up(team, team->received);
    return sw_world_check(world,
                          world->transport->all_to_all(team->communicator, sent, team->sent,
                                                       received, team->received),
                          err);
}

/* MPI knows these sums. Our other combiners and types cannot be handed to it without a global. */
static bool is_float_sum(const sw_combining *how)
{
    return (how->combiner == SW_SUM || how->combiner == SW_SUM_PAIR) &&
           (how->dtype == SW_F32 || how->dtype == SW_F64);
}

sw_status sw_team_reduce_scatter(sw_team *team, const void *terms, void *result,
                                 const sw_combining *how, sw_error *err)
{
    sw_world *world = team->world;
    int width = sw_dtype_bytes(how->dtype), own = team->sent.count[team->member];
    int *counts = team->received.count;
    for (int i = 0; i < team->size; i++)
        counts[i] = is_float_sum(how) ? team->sent.count[i] / width : own;
    if (is_float_sum(how)) {
        world->bytes_sent += line_up(team, team->sent);
        return sw_world_check(
            world, world->transport->sum_scatter(team->communicator, terms, result, counts, width),
            err);
    }
    SW_TRY(sw_team_all_to_all(team, terms, how->spare, err));
    memcpy(result, how->spare, (size_t)own);
    for (int i = 1; i < team->size; i++)
        sw_elements_merge(result, (char *)how->spare + team->received.offset[i], how->dtype,
                          own / width, how->combiner);
    return SW_OK;
}

sw_status sw_team_all_reduce(sw_team *team, const void *terms, void *result, int bytes,
                             const sw_combining *how, sw_error *err)
{
    sw_world *world = team->world;
    int width = sw_dtype_bytes(how->dtype);
    if (is_float_sum(how)) {
        world->bytes_sent += team->member ? 2 * (int64_t)bytes : 0;
        return sw_world_check(
            world,
            world->transport->all_sum(team->communicator, terms, result, bytes / width, width),
            err);
    }
    int unit = width * sw_combiners[how->combiner].width, units = bytes / unit;
    for (int i = 0; i < team->size; i++)
        team->sent.count[i] = (units / team->size + (i < units % team->size)) * unit;
    line_up(team, team->sent);
    SW_TRY(sw_team_reduce_scatter(team, terms, (char *)result + team->sent.offset[team->member],
                                  how, err));
    memcpy(team->received.count, team->sent.count, (size_t)team->size * sizeof(int));
    return sw_team_all_gather(team, NULL, result, err);
}
