/* resize.h - a sharding, carried over to its model at other sizes, or to more or fewer devices. */
#ifndef SW_PLAN_RESIZE_H
#define SW_PLAN_RESIZE_H

#include "layout/resize.h"
#include "plan/sharding.h"

/* `graph` and the sizes in `resizing` are those of one micro-batch. The result borrows the old
 * mesh's names. Fails if the graph has a site that the old one lacks. */
sw_status sw_sharding_resize(sw_sharding *out, sw_arena *arena, const sw_sharding *old,
                             const sw_graph *graph, const sw_resizing *resizing, sw_error *err);

#endif
