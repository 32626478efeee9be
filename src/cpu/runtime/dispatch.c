#include "cpu/runtime/dispatch.h"

#include <string.h>

#include "cpu/runtime/elements.h"
#include "cpu/runtime/selection.h"
#include "graph/routing.h"

typedef struct {
    sw_routing routing;
    int64_t count, *row; /* the rows in its shard, as indices into the group's */
} member;

struct sw_dispatch {
    sw_process_group *pg;
    member *members;
    bool combines;
    sw_dtype dtype, router_dtype;
    int64_t row, row_bytes, most_rows;
    double *chosen; /* room for one row of the router */
};

static void list_rows(member *m, sw_arena *arena, const sw_selection *owned, int64_t row)
{
    sw_cursor cursor = sw_cursor_at(NULL, 0, owned);
    m->count = owned->count / row;
    m->row = SW_NEW(arena, int64_t, m->count);
    for (int64_t i = 0; i < m->count; i++)
        m->row[i] = sw_cursor_take(&cursor, row).start / row;
}

sw_dispatch *sw_dispatch_make(sw_arena *arena, sw_process_group *pg, const sw_move_spec *spec)
{
    const sw_node *node = spec->experts;
    const bool combines = spec->step->kind == SW_COMBINE;
    const int rank = pg->world->place.rank;
    const int64_t row = spec->step->sparsity.row;
    sw_arena *scratch = sw_arena_child(arena);
    const sw_shard all =
        sw_shard_of(scratch, combines ? spec->from : &spec->step->to, spec->shape, rank);
    sw_dispatch *d = SW_NEW(arena, sw_dispatch, 1);
    *d = (sw_dispatch){pg,
                       SW_NEW(arena, member, pg->size),
                       combines,
                       spec->dtype,
                       node->input[node->op->router]->dtype,
                       row,
                       row * sw_dtype_bytes(spec->dtype)};
    for (int i = 0; i < pg->size; i++) {
        const int device = sw_group_member(&pg->group, rank, i);
        const sw_shard own =
            sw_shard_of(scratch, combines ? &spec->step->to : spec->from, spec->shape, device);
        const sw_selection owned = sw_select(scratch, &all, &own);
        d->members[i].routing = sw_routing_make(arena, node, spec->split, device);
        list_rows(&d->members[i], arena, &owned, row);
        d->most_rows = SW_MAX(d->most_rows, d->members[i].count);
    }
    d->chosen = SW_NEW(arena, double, d->members->routing.choices);
    sw_arena_free(scratch);
    return d;
}

int64_t sw_dispatch_most(const sw_dispatch *dispatch)
{
    return dispatch->most_rows * dispatch->row;
}

/* Iterates over this round's rows that `owner` holds and that are routed to `server`'s experts. */
typedef struct {
    const member *owner, *server;
    int64_t next, end;
} walk;

static walk start_walk(const sw_dispatch *d, const sw_dispatch_round *round, int sender,
                       int receiver)
{
    const member *owner = &d->members[d->combines ? receiver : sender];
    return (walk){owner, &d->members[d->combines ? sender : receiver], round->first / d->row,
                  SW_MIN((round->first + round->count) / d->row, owner->count)};
}

/* Gives the row's offsets in bytes: at the sender, and at the receiver. */
static bool next_row(int64_t offset[2], walk *w, const sw_dispatch *d, const char *router)
{
    const int64_t choices = w->server->routing.choices;
    for (; w->next < w->end; w->next++) {
        const int64_t row = w->owner->row[w->next];
        sw_elements_convert(d->chosen, SW_F64,
                            router + row * choices * sw_dtype_bytes(d->router_dtype),
                            d->router_dtype, choices);
        if (sw_routing_uses(&w->server->routing, d->chosen)) {
            offset[d->combines] = w->next++ * d->row_bytes;
            offset[!d->combines] = row * d->row_bytes;
            return true;
        }
    }
    return false;
}

sw_status sw_dispatch_run(const sw_dispatch *dispatch, const sw_dispatch_round *round,
                          sw_error *err)
{
    const sw_dispatch *d = dispatch;
    sw_process_group *pg = d->pg;
    char *packed = round->outgoing;
    int64_t offset[2];
    for (int i = 0; i < pg->size; i++) {
        walk sent = start_walk(d, round, pg->member, i),
             received = start_walk(d, round, i, pg->member);
        pg->sent.count[i] = pg->received.count[i] = 0;
        for (; next_row(offset, &sent, d, round->router); packed += d->row_bytes) {
            memcpy(packed, round->source + offset[0], (size_t)d->row_bytes);
            pg->sent.count[i] += (int)d->row_bytes;
        }
        while (next_row(offset, &received, d, round->router))
            pg->received.count[i] += (int)d->row_bytes;
    }
    SW_TRY(sw_process_group_all_to_all(pg, round->outgoing, round->incoming, err));
    packed = round->incoming;
    for (int i = 0; i < pg->size; i++)
        for (walk w = start_walk(d, round, i, pg->member); next_row(offset, &w, d, round->router);
             packed += d->row_bytes)
            if (d->combines)
                sw_elements_merge(round->target + offset[1], packed, d->dtype, d->row, SW_SUM);
            else
                memcpy(round->target + offset[1], packed, (size_t)d->row_bytes);
    return SW_OK;
}
