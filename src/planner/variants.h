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

/* The open configuration's variants. Of several, those that have a solution, cheapest first. */
sw_variant_bounds sw_rank_variants(sw_searcher *s);

/* The open problem, restricted to a baseline. False if the constraints do not allow the
 * baseline. */
bool sw_searcher_follow(sw_problem *out, sw_searcher *s, const sw_baseline *baseline);

/* Considers the choices of least memory, which do not depend on the limit. */
void sw_consider_least_memory(sw_searcher *s);

/* Records why a problem has no solution, from the choice that breaks the fewest constraints. */
void sw_note_refusal(sw_searcher *s, const sw_problem *problem);

/* The error for a search that found nothing that its framework can express. */
sw_status sw_fail_to_express(const sw_searcher *s, sw_error *err);

/* A random plan: draws a configuration, a variant and every choice, from those that the request's
 * framework has. */
sw_status sw_draw_for_framework(sw_sharding *out, sw_arena *arena, const sw_request *request,
                                uint64_t seed, sw_error *err);

#endif
