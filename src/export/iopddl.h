/* iopddl.h - the search's tables, in the format of the IOPDDL contest.
 *
 * Costs are picoseconds and usages are bytes, all held over the interval [0, 1). The first nodes
 * are the problem's variables. The format gives edges no memory, so more nodes follow to hold it.
 */
#ifndef SW_EXPORT_IOPDDL_H
#define SW_EXPORT_IOPDDL_H

#include "export/export.h"
#include "solver/problem/problem.h"

/* The problem must have one moment, and its costs be seconds. */
sw_status sw_iopddl_write(sw_text *out, const sw_problem *problem, double limit, sw_error *err);

/* Exports the cost tables for the plan's model, cluster, stages and mesh. */
sw_status sw_export_iopddl(sw_text *out, const sw_plan *plan, const char *path, sw_error *err);

#endif
