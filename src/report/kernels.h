/* kernels.h - a plan's fused kernels, as a list and as C. */
#ifndef SW_REPORT_KERNELS_H
#define SW_REPORT_KERNELS_H

#include "planner/plan.h"

/* Lists the kernels. Unless `folder` is NULL, also writes them there as C. */
sw_status sw_write_kernels(sw_text *out, const sw_plan *plan, const char *folder, sw_error *err);

#endif
