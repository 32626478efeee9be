/* space.h - the search space: what each site may choose, on any mesh.
 *
 * Sites and links that are alike in everything that bears on their choices and costs form a class,
 * which is how repeated layers come to share their cost tables.
 */
#ifndef SW_SPACE_SPACE_H
#define SW_SPACE_SPACE_H

#include "space/split_candidates.h"

typedef struct {
    int *of;            /* by site or link */
    SW_VEC(int) sample; /* by class */
} sw_classes;

typedef struct sw_constraints sw_constraints;

/* What chooses its recomputation: nothing; a layer, among the policies; or each operator. */
typedef enum { SW_SAVES_ALL, SW_BY_LAYER, SW_BY_OPERATOR } sw_recomputer;

typedef struct {
    const sw_strategy_graph *sgraph;
    const sw_layout *const *pins;    /* by node id; NULL where there is none */
    sw_split_candidates *candidates; /* by site */
    bool *defers;                    /* by site: whether SW_DEFER_SUM can pay */
    sw_classes sites, links;
    sw_recomputer recomputes;
    bool may_widen;    /* a product in fp8 may stay in 16 bits */
    bool may_chunk;    /* the loss */
    unsigned offloads; /* the kinds that may go to the host */
    const sw_constraints *constraints;
} sw_space;

/* The space is unconstrained. `pins` may be NULL. */
sw_space sw_space_make(sw_arena *arena, const sw_strategy_graph *sgraph,
                       const sw_layout *const *pins);

/* The space of another strategy graph, with the same freedoms and constraints. */
sw_space sw_space_like(sw_arena *arena, const sw_space *space, const sw_strategy_graph *sgraph,
                       const sw_layout *const *pins);

/* The space for one of `count` micro-batches. On failure *out is NULL. */
sw_status sw_space_microbatch(const sw_space **out, sw_arena *arena, const sw_space *space,
                              int count, sw_error *err);

const sw_layout *sw_space_pin(const sw_space *space, int site);

#endif
