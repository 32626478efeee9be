/* sweep_page.h - a sweep as a web page, which plots each size's cost against its days. */
#ifndef SW_REPORT_SWEEP_PAGE_H
#define SW_REPORT_SWEEP_PAGE_H

#include "planner/sweep.h"

/* The sweep must have tokens, and a size that fits. The page has no scripts. */
const char *sw_sweep_page(sw_arena *arena, const sw_sweep *sweep);

#endif
