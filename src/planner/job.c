#include "planner/job.h"

#include <inttypes.h>
#include <string.h>

static const char *keep(sw_arena *arena, const char *text)
{
    return text ? sw_format(arena, "%s", text) : NULL;
}

sw_status sw_job_bind(sw_job *job, sw_arena *arena, const char *name, int64_t size, sw_error *err)
{
    for (const sw_binding *old = job->dims.at; old < job->dims.at + job->dims.count; old++)
        if (!strcmp(old->name, name))
            return old->size == size
                       ? SW_OK
                       : sw_fail(err, SW_EINPUT, "'%s' is already %" PRId64, name, old->size);
    SW_PUSH(arena, job->dims, (sw_binding){keep(arena, name), size});
    return SW_OK;
}

sw_status sw_job_fix(sw_job *job, sw_arena *arena, const char *name, double number, sw_error *err)
{
    for (int i = 0; i < job->values.count; i++)
        if (!strcmp(job->values.at[i].name, name))
            return job->values.at[i].number == number
                       ? SW_OK
                       : sw_fail(err, SW_EINPUT, "'%s' is already %.15g", name,
                                 job->values.at[i].number);
    SW_PUSH(arena, job->values, (sw_fixed_value){keep(arena, name), number});
    return SW_OK;
}

sw_status sw_job_check(const sw_job *job, sw_error *err)
{
    if (!job->train && (job->loss || job->freeze.count))
        return sw_fail(err, SW_EINPUT, "%s needs --train", job->loss ? "--loss" : "--freeze");
    return SW_OK;
}

sw_job sw_job_copy(sw_arena *arena, const sw_job *job)
{
    sw_job copy = *job;
    copy.loss = keep(arena, job->loss);
    copy.dims = (sw_bindings){0};
    copy.freeze = (sw_strings){0};
    copy.values = (sw_fixed_values){0};
    for (int i = 0; i < job->values.count; i++)
        SW_PUSH(arena, copy.values,
                (sw_fixed_value){keep(arena, job->values.at[i].name), job->values.at[i].number});
    for (int i = 0; i < job->dims.count; i++)
        SW_PUSH(arena, copy.dims,
                (sw_binding){keep(arena, job->dims.at[i].name), job->dims.at[i].size});
    for (int i = 0; i < job->freeze.count; i++)
        SW_PUSH(arena, copy.freeze, keep(arena, job->freeze.at[i]));
    return copy;
}

const char *sw_bindings_text(sw_arena *arena, const sw_bindings *dims, const char *before_each)
{
    sw_text text = {.arena = arena};
    for (int i = 0; i < dims->count; i++)
        sw_text_add(&text, "%s%s%s=%" PRId64, i ? " " : "", before_each, dims->at[i].name,
                    dims->at[i].size);
    return sw_text_string(&text);
}
