/* loss.h - gives a training job's graph its loss. */
#ifndef SW_PASSES_LOSS_H
#define SW_PASSES_LOSS_H

#include "graph/graph.h"

/* `loss` is as in sw_job. The graph needs compacting after. */
sw_status sw_add_loss(sw_graph *graph, const char *loss, sw_error *err);

#endif
