#include "cpu/runtime/move.h"

#include <assert.h>
#include <string.h>

#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/elements.h"
#include "cpu/runtime/selection.h"

enum { CACHE_LINE = 64 };

/* What this rank sends to, and receives from, one member of the process group. */
typedef struct {
    sw_selection sent, received; /* within the source, and the target */
    sw_cursor reader, writer;
} traffic;

struct sw_move {
    sw_reshard_step_kind kind;
    const char *source;
    char *target;
    sw_dtype dtype;
    int width;
    sw_combiner combiner;
    int64_t source_count, target_count;

    bool is_redundant; /* another replica keeps the value, so this one takes the identity */
    traffic kept;      /* copied without a collective */

    sw_process_group *pg;
    traffic *with;         /* by member */
    int64_t piece, rounds; /* elements for each member in a round */

    sw_dispatch *dispatch; /* in place of `with` */
    const char *router;
};

static sw_process_group *find_process_group(sw_mover *mover, const sw_group *group)
{
    for (int i = 0; i < mover->process_groups.count; i++) {
        const sw_group *known = &mover->process_groups.at[i]->group;
        if (known->count == group->count &&
            !memcmp(known->axis, group->axis, (size_t)group->count * sizeof(sw_axis)))
            return mover->process_groups.at[i];
    }
    SW_PUSH(mover->arena, mover->process_groups,
            sw_process_group_make(mover->arena, mover->world, group));
    return mover->process_groups.at[mover->process_groups.count - 1];
}

/* A member's place in the source layout: which distinct shard it holds, and which replica of it. */
typedef struct {
    int shard, replica;
} holder;

static bool hold_same_shard(const sw_layout *layout, int device, int other)
{
    SW_EACH_CUT (cut, layout)
        if (sw_axis_coordinate(cut->axis, device) != sw_axis_coordinate(cut->axis, other))
            return false;
    return true;
}

/* Returns how many replicas each shard has. */
static int number_holders(holder *out, sw_arena *scratch, const sw_process_group *pg,
                          const sw_layout *from)
{
    int *first = SW_NEW(scratch, int, pg->size), *replicas = SW_NEW(scratch, int, pg->size);
    for (int i = 0, distinct = 0; i < pg->size; i++) {
        int device = sw_group_member(&pg->group, pg->world->place.rank, i), h = 0;
        while (h < distinct && !hold_same_shard(from, first[h], device))
            h++;
        if (h == distinct)
            first[distinct++] = device;
        out[i] = (holder){h, replicas[h]++};
    }
    return replicas[0];
}

/* A member gets each shard that it lacks from one replica. Replicas take receivers round-robin. */
static bool sends_to(holder sender, holder receiver, int replicas)
{
    return sender.shard != receiver.shard &&
           sender.replica == (receiver.shard + receiver.replica) % replicas;
}

/* Returns the most elements that pass either way between this rank and a member. */
static int64_t list_traffic(sw_move *move, sw_arena *arena, const sw_move_spec *spec,
                            const sw_shard *source, const sw_shard *target)
{
    const sw_process_group *pg = move->pg;
    sw_arena *scratch = sw_arena_child(arena);
    holder *holders = SW_NEW(scratch, holder, pg->size);
    int replicas = number_holders(holders, scratch, pg, spec->from);
    bool gathers = move->kind == SW_ALL_GATHER, scatters = move->kind == SW_REDUCE_SCATTER;
    int64_t most = 0;
    move->with = SW_NEW(arena, traffic, pg->size);
    for (int i = 0; i < pg->size; i++) {
        sw_arena *shards = sw_arena_child(scratch);
        int device = sw_group_member(&pg->group, pg->world->place.rank, i);
        traffic *t = &move->with[i];
        if (scatters || (!gathers && sends_to(holders[pg->member], holders[i], replicas))) {
            sw_shard wanted = sw_shard_of(shards, &spec->step->to, spec->shape, device);
            t->sent = sw_select(arena, source, &wanted);
        }
        if (gathers || (!scatters && sends_to(holders[i], holders[pg->member], replicas))) {
            sw_shard held = sw_shard_of(shards, spec->from, spec->shape, device);
            t->received = sw_select(arena, target, &held);
        }
        most = SW_MAX(most, SW_MAX(t->sent.count, t->received.count));
        sw_arena_free(shards);
    }
    sw_arena_free(scratch);
    return most;
}

static void plan_collective(sw_move *move, sw_mover *mover, const sw_move_spec *spec,
                            const sw_shard *source, const sw_shard *target)
{
    move->pg = find_process_group(mover, &spec->step->group);
    const int64_t members = move->pg->size, row = spec->step->sparsity.row,
                  unit = row ? row : sw_combiners[move->combiner].width;
    move->dispatch = row ? sw_dispatch_make(mover->arena, move->pg, spec) : NULL;
    int64_t most = row ? sw_dispatch_most(move->dispatch)
                   : move->kind == SW_ALL_REDUCE
                       ? (move->source_count / unit + members - 1) / members * unit
                       : list_traffic(move, mover->arena, spec, source, target);
    move->piece = SW_MAX(mover->round_bytes / members / move->width / unit, 1) * unit;
    move->rounds = (most + move->piece - 1) / move->piece;
    int64_t one_way = SW_MIN(most, move->piece) * members * move->width;
    mover->staging_bytes =
        SW_MAX(mover->staging_bytes, 2 * (one_way / CACHE_LINE + 1) * CACHE_LINE);
    SW_PUSH(mover->arena, mover->collectives, move);
}

/* Whether a rank copies its own part directly. The other collectives pass even that through the
 * staging buffer. */
static bool keeps_own_part(sw_reshard_step_kind kind)
{
    return kind == SW_HALO_SUM ||
           (!sw_reshard_step_reduces(kind) && kind != SW_ALL_GATHER && kind != SW_DISPATCH);
}

sw_move *sw_move_make(sw_mover *mover, const sw_move_spec *spec)
{
    const sw_reshard_step *step = spec->step;
    int rank = mover->world->place.rank;
    sw_move *move = SW_NEW(mover->arena, sw_move, 1);
    sw_arena *scratch = sw_arena_child(mover->arena);
    sw_shard source = sw_shard_of(scratch, spec->from, spec->shape, rank);
    sw_shard target = sw_shard_of(scratch, &step->to, spec->shape, rank);
    *move = (sw_move){step->kind,
                      spec->source,
                      spec->target,
                      spec->dtype,
                      sw_dtype_bytes(spec->dtype),
                      sw_reshard_step_combiner(step, spec->from),
                      sw_shape_elements(&source.shape),
                      sw_shape_elements(&target.shape),
                      step->kind == SW_KEEP_ONCE && sw_group_member(&step->group, rank, 0) != rank};
    if (keeps_own_part(step->kind) && !move->is_redundant && move->source != move->target)
        move->kept = (traffic){sw_select(mover->arena, &source, &target),
                               sw_select(mover->arena, &target, &source)};
    if (sw_reshard_step_communicates(step->kind))
        plan_collective(move, mover, spec, &source, &target);
    sw_arena_free(scratch);
    return move;
}

void sw_move_bind(sw_move *move, const void *source, void *target)
{
    move->source = source;
    move->target = target;
}

void sw_move_bind_router(sw_move *move, const void *router)
{
    move->router = router;
}

static sw_status connect_within(sw_mover *mover, sw_communicator stage, sw_error *err)
{
    sw_world *world = mover->world;
    int count = mover->collectives.count;
    int64_t *rounds = SW_NEW(mover->arena, int64_t, count);
    mover->staging = SW_NEW(mover->arena, char, mover->staging_bytes);
    for (int i = 0; i < mover->process_groups.count; i++)
        SW_TRY(sw_process_group_connect(mover->process_groups.at[i], stage, err));
    for (int i = 0; i < count; i++)
        rounds[i] = mover->collectives.at[i]->rounds;
    if (count)
        SW_TRY(sw_world_check(world, world->transport->tally(stage, rounds, count, SW_TALLY_MOST),
                              err));
    for (int i = 0; i < count; i++)
        mover->collectives.at[i]->rounds = rounds[i];
    return SW_OK;
}

sw_status sw_mover_connect(sw_mover *mover, sw_error *err)
{
    sw_world *world = mover->world;
    sw_communicator stage;
    if (!world->transport)
        return SW_OK;
    SW_TRY(sw_world_check(
        world, world->transport->split(&stage, world->place.all, mover->stage, world->place.rank),
        err));
    SW_TRY(connect_within(mover, stage, err));
    return sw_world_check(world, world->transport->release(&stage), err);
}

/* The elements of `count` that go in this round, at `each` a round. */
static int64_t in_round(int64_t count, int64_t each, int64_t round)
{
    return SW_MAX(SW_MIN(count - round * each, each), 0);
}

static void pack(const sw_move *move, int64_t round, char *staging)
{
    sw_cursor packed = sw_cursor_at(staging, move->width, NULL);
    for (int i = 0; i < move->pg->size; i++) {
        traffic *t = &move->with[i];
        int64_t sent = in_round(t->sent.count, move->piece, round);
        sw_cursor_copy(&packed, &t->reader, sent);
        move->pg->sent.count[i] = (int)sent * move->width;
        move->pg->received.count[i] =
            (int)in_round(t->received.count, move->piece, round) * move->width;
    }
}

static void add_received(const sw_move *move, sw_cursor *to, const char *terms, int64_t count)
{
    for (sw_run run; count > 0; count -= run.length, terms += run.length * move->width) {
        run = sw_cursor_take(to, count);
        sw_elements_merge(to->base + run.start * move->width, terms, move->dtype, run.length,
                          SW_SUM);
    }
}

static void unpack(const sw_move *move, const char *staging)
{
    for (int i = 0; i < move->pg->size; staging += move->pg->received.count[i++]) {
        const int64_t count = move->pg->received.count[i] / move->width;
        sw_cursor packed = sw_cursor_at(staging, move->width, NULL);
        if (move->kind == SW_HALO_SUM)
            add_received(move, &move->with[i].writer, staging, count);
        else
            sw_cursor_copy(&move->with[i].writer, &packed, count);
    }
}

static sw_status run_round(const sw_mover *mover, const sw_move *move, int64_t round, sw_error *err)
{
    char *outgoing = mover->staging, *incoming = outgoing + mover->staging_bytes / 2;
    sw_reduce_args how = {move->dtype, move->combiner, incoming};
    int64_t each = move->piece * (move->kind == SW_ALL_REDUCE ? move->pg->size : 1);
    const char *source = move->source + SW_MIN(round * each, move->source_count) * move->width;
    char *target = move->target + SW_MIN(round * each, move->target_count) * move->width;
    if (move->kind == SW_ALL_REDUCE) {
        int bytes = (int)in_round(move->source_count, each, round) * move->width;
        return bytes ? sw_process_group_all_reduce(move->pg, source, target, bytes, &how, err)
                     : SW_OK;
    }
    if (move->dispatch)
        return sw_dispatch_run(move->dispatch,
                               &(sw_dispatch_round){move->source, move->router, move->target,
                                                    outgoing, incoming, round * each, each},
                               err);
    assert(move->with);
    pack(move, round, outgoing);
    if (move->kind == SW_REDUCE_SCATTER)
        return sw_process_group_reduce_scatter(move->pg, outgoing, target, &how, err);
    SW_TRY(move->kind == SW_ALL_GATHER
               ? sw_process_group_all_gather(move->pg, source, incoming, err)
               : sw_process_group_all_to_all(move->pg, outgoing, incoming, err));
    unpack(move, incoming);
    return SW_OK;
}

static void rewind_cursors(traffic *t, const sw_move *move, const traffic *of)
{
    t->reader = sw_cursor_at(move->source, move->width, &of->sent);
    t->writer = sw_cursor_at(move->target, move->width, &of->received);
}

sw_status sw_move_run(const sw_mover *mover, const sw_move *move, sw_error *err)
{
    traffic kept;
    rewind_cursors(&kept, move, &move->kept);
    sw_cursor_copy(&kept.writer, &kept.reader, move->kept.sent.count);
    if (move->is_redundant)
        sw_elements_fill_identity(move->target, move->dtype, move->target_count, move->combiner);
    if (move->dispatch)
        memset(move->target, 0, (size_t)(move->target_count * move->width));
    for (int i = 0; move->rounds && move->with && i < move->pg->size; i++)
        rewind_cursors(&move->with[i], move, &move->with[i]);
    for (int64_t round = 0; round < move->rounds; round++)
        SW_TRY(run_round(mover, move, round, err));
    return SW_OK;
}
