/* figures.h - a plan's figures as JSON: the object that `--json` prints and a plan file keeps. */
#ifndef SW_REPORT_FIGURES_H
#define SW_REPORT_FIGURES_H

#include "planner/throughput.h"

/* The arena owns the result. */
json_t *sw_plan_figures(sw_arena *arena, const sw_plan *plan);

void sw_add_throughput(sw_arena *arena, json_t *root, const sw_throughput *throughput);

#endif
