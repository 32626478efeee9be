/* conflicts.h - reports where sharding propagation met conflicting layouts, as text and as JSON. */
#ifndef SW_REPORT_CONFLICTS_H
#define SW_REPORT_CONFLICTS_H

#include "planner/plan.h"

/* Only a plan fresh from propagation has conflicts. */
void sw_add_conflicts(sw_arena *arena, json_t *search, const sw_plan *plan);
void sw_write_conflicts(sw_text *out, const sw_plan *plan);

#endif
