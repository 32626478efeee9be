/* figures.h - a plan's figures as JSON: the object that `--json` prints and a plan file keeps. */
#ifndef SW_REPORT_FIGURES_H
#define SW_REPORT_FIGURES_H

#include "planner/plan.h"

/* The arena owns the result. */
json_t *sw_plan_figures(sw_arena *arena, const sw_plan *plan);

#endif
