/* explain.h - what `explain` prints. Each function fails if `glob`, which may be NULL, matches
 * nothing. */
#ifndef SW_REPORT_EXPLAIN_H
#define SW_REPORT_EXPLAIN_H

#include "planner/plan.h"

/* Each site's layouts, its collectives with their causes, and its next best choice. */
sw_status sw_write_explanation(sw_text *out, const sw_plan *plan, const char *glob, sw_error *err);

/* The plan as the recursive search sees it: the reduced graph, and each round's cuts. */
sw_status sw_write_rounds(sw_text *out, const sw_plan *plan, const char *glob, sw_error *err);

#endif
