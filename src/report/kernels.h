/* kernels.h - a plan's fused kernels, as a list and as source. */
#ifndef SW_REPORT_KERNELS_H
#define SW_REPORT_KERNELS_H

#include "planner/plan.h"

/* Lists the kernels for "c", which NULL stands for, or "triton". Unless `folder` is NULL, also
 * writes them there. */
sw_status sw_write_kernels(sw_text *out, const sw_plan *plan, const char *target,
                           const char *folder, sw_error *err);

#endif
