/* prepare.h - from the graph as exported to the graph that is planned. */
#ifndef SW_PASSES_PREPARE_H
#define SW_PASSES_PREPARE_H

#include "graph/graph.h"
#include "graph/job.h"

/* Recognises compounds, applies the job's type, adds its loss, folds views into their readers,
 * and marks what needs a gradient. The loss, if any, is the last output unless it was one. */
sw_status sw_graph_prepare(sw_graph *graph, const sw_job *job, sw_error *err);

/* sw_graph_prepare, a pass at a time. The name is NULL past the last. A pass that is newer than the
 * job's set does nothing. */
const char *sw_pass_name(int index);
sw_status sw_graph_run_pass(sw_graph *graph, int index, const sw_job *job, sw_error *err);

#endif
