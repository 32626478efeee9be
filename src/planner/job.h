/* job.h - jobs that own their text, for options and plans that outlive their callers' strings. */
#ifndef SW_PLANNER_JOB_H
#define SW_PLANNER_JOB_H

#include "base/text.h"
#include "graph/job.h"

/* Fails if the name has another size already. */
sw_status sw_job_bind(sw_job *job, sw_arena *arena, const char *name, int64_t size, sw_error *err);
sw_status sw_job_check(const sw_job *job, sw_error *err);
sw_job sw_job_copy(sw_arena *arena, const sw_job *job);

/* "--dim batch=8 --dim sequence=128" */
const char *sw_bindings_text(sw_arena *arena, const sw_bindings *dims, const char *before_each);

#endif
