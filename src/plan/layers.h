/* layers.h - recomputation, which is chosen layer by layer.
 *
 * A layer is a numbered module. What passes between layers is never dropped. Anything else that a
 * gradient reads may be, and is then made again when the backward pass first needs it.
 */
#ifndef SW_PLAN_LAYERS_H
#define SW_PLAN_LAYERS_H

#include "plan/strategy_graph.h"

typedef enum {
    SW_RECOMPUTE_NONE,
    SW_RECOMPUTE_SELECTIVE, /* keeps the results of matrix products and attention */
    SW_RECOMPUTE_FULL,
    SW_RECOMPUTE_POLICIES
} sw_recompute;

extern const char *const sw_recompute_names[];

/* Fills in the flow's layers, its sites' `layer`, and the sets `saved_under` and
 * `recomputed_under`. */
void sw_find_layers(sw_arena *arena, sw_strategy_graph *sgraph);

/* What happens to a link's tensor after the forward pass. */
typedef struct {
    bool is_saved;          /* the far end reads it again */
    bool is_output;         /* the far end holds it to the end */
    bool source_is_at_hand; /* the source is placed, or is made again */
    bool source_is_saved;   /* so keeping it for this link costs nothing */
} sw_saving;

sw_saving sw_link_saving(const sw_strategy_graph *sgraph, const sw_link *link, sw_recompute from,
                         sw_recompute to);

/* Whether the source is sent again, instead of keeping what arrived: a value gathered for its
 * reader is kept as its shard. */
static inline bool sw_saving_regathers(sw_saving saving, double from_size, double to_size)
{
    return saving.is_saved && !saving.is_output &&
           (saving.source_is_at_hand || to_size > from_size);
}

#endif
