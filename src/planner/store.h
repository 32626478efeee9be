/* store.h - the plan file. A plan that is saved and loaded again has the same price. */
#ifndef SW_PLANNER_STORE_H
#define SW_PLANNER_STORE_H

#include "planner/plan.h"

/* The object of a plan file that lies at `path`. The arena owns it. */
json_t *sw_plan_document(sw_arena *arena, const sw_plan *plan, const char *path);

/* Like sw_plan_load, into a plan that has only an arena. */
sw_status sw_plan_read(sw_plan *plan, const char *path, const char *model_path,
                       const sw_options *options, sw_error *err);

#endif
