/* run_job.h - prepares `run`: loads or makes a plan, attaches its input batches, and checks that it
 * can run. */
#ifndef SW_API_RUN_JOB_H
#define SW_API_RUN_JOB_H

#include "api/options.h"
#include "planner/plan.h"

typedef struct {
    const sw_options *options;
    sw_plan *plan;
    sw_strings batches;    /* folders of inputs, which training takes in turn */
    sw_arena *batch_arena; /* of a batch that was read later than the first */
} sw_run_job;

/* With a NULL `plan_path`, the plan is for one device and the inputs' sizes. */
sw_status sw_run_job_make(sw_run_job *out, sw_arena *arena, const char *model_path,
                          const char *plan_path, const sw_options *options, sw_error *err);

/* Points the graph's inputs at the batch of this step. Steps count from 0. */
sw_status sw_run_job_feed(sw_run_job *job, int64_t step, sw_error *err);

#endif
