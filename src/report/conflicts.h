/* conflicts.h - where propagation met two wishes, for the summary and for its JSON. */
#ifndef SW_REPORT_CONFLICTS_H
#define SW_REPORT_CONFLICTS_H

#include "planner/plan.h"

/* Only a plan fresh from propagation has conflicts. */
void sw_add_conflicts(sw_arena *arena, json_t *search, const sw_plan *plan);
void sw_write_conflicts(sw_text *out, const sw_plan *plan);

#endif
