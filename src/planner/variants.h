/* variants.h - the steps of a search that work on the variants of its open configuration, and on
 * what its constraints refuse. */
#ifndef SW_PLANNER_VARIANTS_H
#define SW_PLANNER_VARIANTS_H

#include "planner/searcher.h"

typedef struct {
    sw_problem problem;
    double least_cost; /* with memory ignored */
} sw_variant_bound;

typedef SW_VEC(sw_variant_bound) sw_variant_bounds;

/* Of several variants, those that have a solution, cheapest first. */
sw_variant_bounds sw_rank_variants(sw_searcher *s);

/* False if the constraints do not allow the baseline. */
bool sw_searcher_follow(sw_problem *out, sw_searcher *s, const sw_baseline *baseline);

/* Considers the choices of least memory, which do not depend on the limit. */
void sw_consider_least_memory(sw_searcher *s);

/* Records why a problem has no solution, from the choice that breaks the fewest limits. */
void sw_note_refusal(sw_searcher *s, const sw_problem *problem);

/* For a search that has ended with no sharding at all. */
sw_status sw_fail_to_express(const sw_searcher *s, sw_error *err);

/* Draws a setting, a variant and every choice, from those that the request's dialect has. */
sw_status sw_draw_within(sw_sharding *out, sw_arena *arena, const sw_request *request,
                         uint64_t seed, sw_error *err);

#endif
