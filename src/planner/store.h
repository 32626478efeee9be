/* store.h - saves and loads the plan file. A plan that is saved and loaded again has the same
 * estimate. */
#ifndef SW_PLANNER_STORE_H
#define SW_PLANNER_STORE_H

#include "planner/plan.h"

/* The object of a plan file that lies at `path`, with these "figures". The arena owns it. */
json_t *sw_plan_document(sw_arena *arena, const sw_plan *plan, json_t *figures, const char *path);

/* Points a document that is embedded in its model's file at that file. */
void sw_document_name_model(sw_arena *arena, json_t *document, const char *path);

/* Like sw_plan_load, into a new plan. The file may be a model that has a plan inside. */
sw_status sw_plan_read(sw_plan *plan, const char *path, const char *model_path,
                       const sw_plan_options *options, sw_error *err);

#endif
