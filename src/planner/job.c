#include "planner/job.h"

#include <inttypes.h>
#include <string.h>

#include "base/units.h"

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

/* A comma within braces belongs to a glob. */
static sw_strings split_globs(sw_arena *arena, const char *text)
{
    char *marked = sw_format(arena, "%s", text);
    int depth = 0;
    for (char *at = marked; *at; at++) {
        depth += (*at == '{') - (*at == '}');
        if (*at == ',' && depth <= 0)
            *at = '\n';
    }
    return sw_split(arena, marked, '\n');
}

sw_status sw_lora_parse(sw_lora *out, sw_arena *arena, const char *text, sw_error *err)
{
    const char *colon = text + strcspn(text, ":");
    *out = (sw_lora){.targets = split_globs(arena, colon + !!*colon)};
    SW_TRY_AT(sw_parse_integer(&out->rank, sw_format(arena, "%.*s", (int)(colon - text), text), 1,
                               SW_MOST_LORA_RANK, err),
              err, "the rank");
    bool has_blank = *colon && !out->targets.count;
    for (int i = 0; i < out->targets.count; i++)
        has_blank |= !*out->targets.at[i];
    return has_blank ? sw_fail(err, SW_EINPUT, "write RANK:GLOB,..., such as 16:q_proj,v_proj")
                     : SW_OK;
}

const char *sw_lora_text(sw_arena *arena, const sw_lora *lora)
{
    return sw_format(arena, "%" PRId64 "%s%s", lora->rank, lora->targets.count ? ":" : "",
                     sw_join(arena, &lora->targets, ","));
}

sw_status sw_job_check(const sw_job *job, sw_error *err)
{
    const char *flag = job->loss           ? "--loss"
                       : job->freeze.count ? "--freeze"
                       : job->lora.rank    ? "--lora"
                                           : NULL;
    return flag && !job->train ? sw_fail(err, SW_EINPUT, "%s needs --train", flag) : SW_OK;
}

sw_job sw_job_copy(sw_arena *arena, const sw_job *job)
{
    sw_job copy = *job;
    copy.loss = keep(arena, job->loss);
    copy.dims = (sw_bindings){0};
    copy.freeze = copy.lora.targets = (sw_strings){0};
    copy.values = (sw_fixed_values){0};
    for (int i = 0; i < job->values.count; i++)
        SW_PUSH(arena, copy.values,
                (sw_fixed_value){keep(arena, job->values.at[i].name), job->values.at[i].number});
    for (int i = 0; i < job->dims.count; i++)
        SW_PUSH(arena, copy.dims,
                (sw_binding){keep(arena, job->dims.at[i].name), job->dims.at[i].size});
    for (int i = 0; i < job->freeze.count; i++)
        SW_PUSH(arena, copy.freeze, keep(arena, job->freeze.at[i]));
    for (int i = 0; i < job->lora.targets.count; i++)
        SW_PUSH(arena, copy.lora.targets, keep(arena, job->lora.targets.at[i]));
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
