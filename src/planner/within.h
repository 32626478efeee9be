/* within.h - the steps of a search that differ when the request has a dialect. Each works on the
 * searcher's open setting. */
#ifndef SW_PLANNER_WITHIN_H
#define SW_PLANNER_WITHIN_H

#include "planner/searcher.h"
#include "space/baselines.h"

typedef struct {
    sw_problem problem;
    double least_cost; /* with memory ignored */
} sw_variant_bound;

typedef SW_VEC(sw_variant_bound) sw_variant_bounds;

/* The dialect's variants that have a solution, cheapest first. Without a dialect, the tables. */
sw_variant_bounds sw_rank_variants(sw_searcher *s);

/* False if the dialect does not have the scheme. */
bool sw_searcher_follow(sw_problem *out, sw_searcher *s, const sw_baseline *baseline);

void sw_consider_least_memory_variant(sw_searcher *s);

/* Records why a problem has no solution, from the choice that breaks the fewest limits. */
void sw_note_refusal(sw_searcher *s, const sw_problem *problem);

/* For a search that has ended with no sharding at all. */
sw_status sw_fail_to_express(const sw_searcher *s, sw_error *err);

/* Draws a setting, a variant and every choice, from those that the request's dialect has. */
sw_status sw_draw_within(sw_sharding *out, sw_arena *arena, const sw_request *request,
                         uint64_t seed, sw_error *err);

#endif
