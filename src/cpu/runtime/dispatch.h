/* dispatch.h - mixture-of-experts dispatch and combine: an all-to-all of the rows (tokens) that a
 * router sends to experts.
 *
 * Every member has the router's choices for all of the group's rows, so both ends of an exchange
 * work out its size, and no counts are sent. */
#ifndef SW_CPU_RUNTIME_DISPATCH_H
#define SW_CPU_RUNTIME_DISPATCH_H

#include "cpu/runtime/move.h"

typedef struct sw_dispatch sw_dispatch;

sw_dispatch *sw_dispatch_make(sw_arena *arena, sw_process_group *pg, const sw_move_spec *spec);

/* The most elements that can pass between two members. */
int64_t sw_dispatch_most(const sw_dispatch *dispatch);

/* A round covers `count` of each member's elements from `first` on. Both are multiples of a row. */
typedef struct {
    const char *source, *router;
    char *target, *outgoing, *incoming;
    int64_t first, count;
} sw_dispatch_round;

/* Runs one round. The target must be zeroed before the first. */
sw_status sw_dispatch_run(const sw_dispatch *dispatch, const sw_dispatch_round *round,
                          sw_error *err);

#endif
