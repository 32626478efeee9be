/* running.h - batch normalisation's running statistics, from one training step to the next.
 *
 * A step leaves each such operator's moments in place. They are gathered between steps, so the
 * program has no instruction for this, and every rank holds the running statistics whole. */
#ifndef SW_CPU_RUNTIME_RUNNING_H
#define SW_CPU_RUNTIME_RUNNING_H

#include "cpu/runtime/executor.h"

/* Moves the statistics' leaves towards the last step's moments, and loads them again. All ranks
 * make the call together, and get the same status. */
sw_status sw_running_update(sw_executor *executor, sw_error *err);

#endif
