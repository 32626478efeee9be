/* page.h - a plan for people: as one web page, and as a trace of its step.
 *
 * The page is the files of report/page around one JSON object. It asks for nothing from outside,
 * and its scripts put the model's names into the document only as text.
 */
#ifndef SW_REPORT_PAGE_H
#define SW_REPORT_PAGE_H

#include "planner/plan.h"

/* The text of a file of report/page. */
const char *sw_page_file(const char *name);

/* What the page's scripts read. The arena owns it. */
json_t *sw_report_data(sw_arena *arena, const sw_plan *plan, const char *path);

sw_status sw_export_html(sw_text *out, const sw_plan *plan, const char *path, sw_error *err);

/* The step's timeline, in Chrome's trace event format. */
sw_status sw_export_trace(sw_text *out, const sw_plan *plan, const char *path, sw_error *err);

#endif
