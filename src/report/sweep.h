/* sweep.h - prints a sweep over device counts, as a table or as JSON. */
#ifndef SW_REPORT_SWEEP_H
#define SW_REPORT_SWEEP_H

#include "planner/sweep.h"

/* SW_EUNMET if no row fits. */
sw_status sw_write_sweep(sw_text *out, const sw_sweep *sweep, bool as_json, sw_error *err);

#endif
