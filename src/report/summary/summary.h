/* summary.h - the one-screen summary that `plan` and `price` print: degrees, time, memory and
 * layouts. */
#ifndef SW_REPORT_SUMMARY_SUMMARY_H
#define SW_REPORT_SUMMARY_SUMMARY_H

#include "planner/plan.h"

/* `saved_as` is the plan's file, which the next command will name; "" if the user has asked for
 * none; or NULL, for no next command. */
void sw_write_summary(sw_text *out, const sw_plan *plan, const char *saved_as);

void sw_write_degrees(sw_text *out, const sw_plan *plan);
void sw_write_next(sw_text *out, const sw_plan *plan, const char *saved_as);
void sw_write_modules(sw_text *out, const sw_plan *plan);

/* Two parts of the summary: stages and recomputation, and a recipe beside the searched plan. */
void sw_write_schedule(sw_text *out, const sw_plan *plan);
void sw_write_comparison(sw_text *out, const sw_plan *plan);

/* What is trained, how weights are stored, and what is on the host, where any is unusual. */
void sw_write_finetuning(sw_text *out, const sw_plan *plan);

/* How many products stay in bf16, if any. */
void sw_write_precision(sw_text *out, const sw_plan *plan);

void sw_write_baselines(sw_text *out, const sw_plan *plan);

/* The best plans on other meshes, if they were asked for, and the gap. */
void sw_write_search(sw_text *out, const sw_plan *plan);

#endif
