/* Runs a public function on every rank of a launcher, so that only one of them reports. */
#include "api/ranks.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/runtime/launch.h"
#include "cpu/runtime/machine.h"

enum { ABANDONED = INT_MIN };

typedef struct {
    sw_rank_work *work;
    const void *context;
    sw_world world;
    char *text;
    bool has_returned;
} call;

static sw_status run_rank(sw_arena *arena, void *context, sw_error *err)
{
    call *c = context;
    sw_text text = {.arena = arena};
    sw_status status = sw_launched_as().size > 1 ? sw_world_join(&c->world, arena, err) : SW_OK;
    if (status == SW_OK)
        status = c->work(&text, &c->world, c->context, err);
    if (status == SW_OK)
        c->text = strdup(sw_align_columns(arena, sw_text_string(&text)));
    if (status == SW_OK && !c->text)
        sw_arena_exhausted(arena);
    c->has_returned = true;
    return status;
}

sw_status sw_return_from_ranks(char **out, sw_rank_work *work, const void *context, sw_error *err)
{
    sw_arena *arena = sw_arena_root();
    call c = {work, context, sw_world_alone()};
    sw_status status = sw_arena_guard(arena, run_rank, &c, err);
    /* Out of memory: the others do not know, so leaving in step with them would hang. */
    if (!c.has_returned && c.world.transport)
        c.world.failure = ABANDONED;
    int rank = c.world.transport ? c.world.place.rank : sw_launched_as().rank;
    bool reports = !rank || c.world.failure;
    if (!reports || sw_launch_report(status, status == SW_OK ? c.text : err->message))
        *(status == SW_OK ? c.text : err->message) = 0;
    sw_arena_free(arena);
    sw_world_leave(&c.world);
    if (!reports && status != SW_OK)
        sw_launch_let_speak();
    *out = c.text;
    return status;
}

int sw_options_threads(const sw_options *options, const sw_world *world)
{
    if (!world->place.allows_threads)
        return 1;
    return options->run.threads ? (int)options->run.threads
                                : sw_machine_threads(world->place.node_size);
}
