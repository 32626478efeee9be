/* entry.h - how public functions enter the library: with an arena of their own, and under a guard
 * that turns running out of memory into a status. */
#ifndef SW_API_ENTRY_H
#define SW_API_ENTRY_H

#include "base/text.h"

typedef sw_status sw_body(sw_arena *arena, void *context, sw_error *err);

/* Runs `body` in a new arena, which is freed afterwards. */
sw_status sw_enter(sw_body *body, void *context, sw_error *err);

/* Like sw_enter, but on success the arena belongs to the object that `body` has made in it. */
sw_status sw_enter_keeping(sw_body *body, void *context, sw_error *err);

typedef sw_status sw_writer(sw_text *out, const void *context, sw_error *err);

/* Gives the caller what `write` writes, with its columns aligned. */
sw_status sw_return_text(char **out, sw_writer *write, const void *context, sw_error *err);

/* Runs `fill` on a new plan, which the caller gets if that succeeds. */
typedef sw_status sw_plan_filler(sw_plan *plan, const void *context, sw_error *err);
sw_status sw_return_plan(sw_plan **out, sw_plan_filler *fill, const void *context, sw_error *err);

#endif
