/* pins.h - layouts that the user fixes, each written GLOB=LAYOUT. */
#ifndef SW_SPACE_PINS_H
#define SW_SPACE_PINS_H

#include "cost/cluster.h"
#include "space/space.h"

/* The space in which every matching tensor is placed as its pin says. `mesh` may be NULL. */
sw_status sw_space_with_pins(sw_space *out, sw_arena *arena, const sw_graph *graph,
                             const sw_cluster *cluster, const sw_strings *pins, const sw_mesh *mesh,
                             sw_error *err);

#endif
