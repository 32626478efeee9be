/* warnings.h - all that makes a plan's figures doubtful, for screens, JSON and refusals. */
#ifndef SW_REPORT_WARNINGS_H
#define SW_REPORT_WARNINGS_H

#include "planner/plan.h"

/* The doubts about a model, followed by those about its cluster. */
sw_strings sw_list_warnings(sw_arena *arena, const sw_strings *doubts, const sw_cluster *cluster);

/* The plan needs no sharding, unless it was searched for a framework. */
sw_strings sw_plan_warnings(sw_arena *arena, const sw_plan *plan);

void sw_write_warnings(sw_text *out, const sw_strings *warnings);
void sw_add_warnings(sw_arena *arena, json_t *root, const sw_strings *warnings);

/* Adds the warnings to a refusal's message, since a doubtful figure may be what does not fit.
 * Returns `status`. */
sw_status sw_refuse_with_warnings(sw_status status, sw_arena *arena, const sw_strings *warnings,
                                  sw_error *err);

#endif
