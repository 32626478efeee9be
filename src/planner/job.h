/* job.h - copies and checks a job: a model's sizes, dtype and training flags.
 *
 * A copy owns its strings, so options and plans can outlive their callers' text.
 */
#ifndef SW_PLANNER_JOB_H
#define SW_PLANNER_JOB_H

#include "base/text.h"
#include "graph/job.h"

/* Binds a symbolic size. Fails if the name has another size already. */
sw_status sw_job_bind(sw_job *job, sw_arena *arena, const char *name, int64_t size, sw_error *err);

/* Fixes a scalar input. Fails if it has another value already. */
sw_status sw_job_fix(sw_job *job, sw_arena *arena, const char *name, double number, sw_error *err);
sw_status sw_job_check(const sw_job *job, sw_error *err);
sw_job sw_job_copy(sw_arena *arena, const sw_job *job);

/* The bindings as text, such as "--dim batch=8 --dim sequence=128". */
const char *sw_bindings_text(sw_arena *arena, const sw_bindings *dims, const char *before_each);

/* RANK, or RANK:GLOB,... */
sw_status sw_lora_parse(sw_lora *out, sw_arena *arena, const char *text, sw_error *err);
const char *sw_lora_text(sw_arena *arena, const sw_lora *lora);

#endif
