/* export.h - writes a plan for other tools. A target is a row in export.c. */
#ifndef SW_EXPORT_EXPORT_H
#define SW_EXPORT_EXPORT_H

#include "planner/plan.h"

/* `path` is the file that the text is for. */
typedef sw_status sw_export_fn(sw_text *out, const sw_plan *plan, const char *path, sw_error *err);

/* Replaces the file whole, or leaves it as it was. */
sw_status sw_export(sw_arena *arena, const sw_plan *plan, const char *target, const char *path,
                    sw_error *err);

#endif
