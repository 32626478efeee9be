/* ring_link.h - a ring's two neighbours: as ranks, or as the simulation had them. */
#ifndef SW_CPU_RUNTIME_RING_LINK_H
#define SW_CPU_RUNTIME_RING_LINK_H

#include "cpu/runtime/ring.h"
#include "cpu/runtime/world.h"
#include "verify/simulate.h"

const sw_ring_link *sw_ring_link_of_ranks(sw_arena *arena, sw_world *world,
                                          const sw_instruction *ring);

/* Records what `device` received in a pass that has just been simulated, for the first micro-batch.
 * What it sends goes nowhere, so the gradients of other devices' blocks are not checked. */
const sw_ring_link *sw_ring_link_of_simulation(sw_arena *arena, const sw_simulation *simulation,
                                               const sw_instruction *ring, int device);

#endif
