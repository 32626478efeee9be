/* offload.h - what a placed tensor keeps in the host's memory.
 *
 * 1. A parameter's levels add up, as ZeRO's stages do. No collective runs on the host, so all that
 *    lies there has the optimizer's layout.
 * 2. A fan-out that is saved for the backward pass may wait on the host. Between layers that are
 *    recomputed, nothing else is saved.
 */
#ifndef SW_PLAN_OFFLOAD_H
#define SW_PLAN_OFFLOAD_H

#include "plan/sharding.h"

/* What --offload allows, as bits. A parameter takes its gradient and its state along. */
enum { SW_HOST_OPTIMIZER = 1, SW_HOST_PARAMETERS = 2, SW_HOST_ACTIVATIONS = 4, SW_HOST_ALL = 7 };

sw_status sw_offloads_parse(unsigned *out, sw_arena *arena, const char *text, sw_error *err);
const char *sw_offloads_text(sw_arena *arena, unsigned kinds);

extern const char *const sw_offload_names[];

/* The levels, as bits, that those kinds leave a site under a choice's layouts. The first is always
 * among them. With no choice, under any layouts. */
unsigned sw_offload_levels(const sw_strategy_graph *sgraph, int site, const sw_choice *choice,
                           unsigned kinds);

static inline sw_offload sw_most_offload(const sw_strategy_graph *sgraph, int site,
                                         const sw_choice *choice, unsigned kinds)
{
    return (sw_offload)(31 - __builtin_clz(sw_offload_levels(sgraph, site, choice, kinds)));
}

/* The kinds that a sharding needs. */
unsigned sw_sharding_offloads(const sw_sharding *sharding);

/* Whether the link to a fan-out has a saved tensor of its own, for that to offload. */
static inline bool sw_saving_offloads(sw_saving saving)
{
    return saving.is_saved && !saving.is_output && !saving.source_is_saved;
}

#endif
