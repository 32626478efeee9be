/* Runs the body of a public function in an arena, and hands its result to the caller. */
#include "api/entry.h"

#include <stdlib.h>
#include <string.h>

#include "planner/plan.h"

const char *sw_version(void)
{
    return SW_VERSION;
}

void sw_string_free(char *string)
{
    free(string);
}

sw_status sw_enter(sw_body *body, void *context, sw_error *err)
{
    sw_arena *arena = sw_arena_root();
    sw_status status = sw_arena_guard(arena, body, context, err);
    sw_arena_free(arena);
    return status;
}

sw_status sw_enter_keeping(sw_body *body, void *context, sw_error *err)
{
    sw_arena *arena = sw_arena_root();
    sw_status status = sw_arena_guard(arena, body, context, err);
    if (status != SW_OK)
        sw_arena_free(arena);
    return status;
}

typedef struct {
    char **out;
    sw_writer *write;
    const void *context;
} text_args;

static sw_status write_text(sw_arena *arena, void *context, sw_error *err)
{
    const text_args *c = context;
    sw_text text = {.arena = arena};
    SW_TRY(c->write(&text, c->context, err));
    *c->out = strdup(sw_align_columns(arena, sw_text_string(&text)));
    if (!*c->out)
        sw_arena_exhausted(arena);
    return SW_OK;
}

sw_status sw_return_text(char **out, sw_writer *write, const void *context, sw_error *err)
{
    *out = NULL;
    return sw_enter(write_text, &(text_args){out, write, context}, err);
}

typedef struct {
    sw_plan *plan;
    sw_plan_filler *fill;
    const void *context;
} plan_args;

static sw_status create_plan(sw_arena *arena, void *context, sw_error *err)
{
    plan_args *c = context;
    c->plan = sw_plan_new(arena);
    return c->fill(c->plan, c->context, err);
}

sw_status sw_return_plan(sw_plan **out, sw_plan_filler *fill, const void *context, sw_error *err)
{
    plan_args c = {NULL, fill, context};
    sw_status status = sw_enter_keeping(create_plan, &c, err);
    *out = status == SW_OK ? c.plan : NULL;
    return status;
}
