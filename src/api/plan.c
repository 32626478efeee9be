/* The public functions that make, load, save and export a plan. */
#include "api/entry.h"
#include "api/options.h"
#include "base/file.h"
#include "export/export.h"
#include "planner/choose.h"
#include "planner/reprice.h"
#include "planner/store.h"
#include "planner/throughput.h"
#include "report/dump.h"
#include "report/figures.h"
#include "report/refusal.h"
#include "report/warnings.h"

typedef struct {
    const char *path, *model_path;
    const sw_options *options;
    const sw_plan *saved;
} plan_args;

static sw_status choose(sw_plan *plan, const sw_plan_options *options, const char *dump,
                        sw_error *err)
{
    bool is_refused;
    if (dump)
        SW_TRY(sw_dump_graphs(plan->arena, dump, plan->source.path, &options->job, err));
    SW_TRY(sw_plan_take_job(plan, options, err));
    SW_TRY(sw_plan_set_budget(plan, options, err));
    SW_TRY(sw_plan_choose(&is_refused, plan, options, err));
    if (dump)
        SW_TRY(sw_dump_programs(plan->arena, dump, &plan->program, err));
    if (!is_refused)
        return SW_OK;
    if (plan->origin.is_cut_short)
        return sw_fail(err, SW_EUNMET, "the search was cut short before it found a plan that fits");
    const sw_advice advice = sw_plan_advise(plan, options);
    const sw_strings warnings = sw_plan_warnings(plan->arena, plan);
    return sw_refuse_with_warnings(sw_fail_to_fit(plan, &options->pins, &advice, err), plan->arena,
                                   &warnings, err);
}

static sw_status search(sw_plan *plan, const void *context, sw_error *err)
{
    const plan_args *args = context;
    sw_plan_options options = args->options->plan;
    if (args->options->serve.engine)
        return sw_fail(err, SW_EINPUT, "--for %s: that is an engine, for `serve`",
                       args->options->serve.engine->name);
    SW_TRY(sw_plan_open(plan, args->model_path, &options, err));
    sw_plan_assume(plan, &options.job);
    const char *assumed = plan->origin.assumed;
    const sw_status status = choose(plan, &options, args->options->dump, err);
    if (status == SW_OK || !assumed)
        return status;
    return sw_fail(err, status, "assuming %s: %s", assumed,
                   sw_format(plan->arena, "%s", err->message));
}

sw_status sw_plan_search(sw_plan **out, const char *model_path, const sw_options *options,
                         sw_error *err)
{
    return sw_return_plan(out, search, &(plan_args){NULL, model_path, options}, err);
}

static sw_status load(sw_plan *plan, const void *context, sw_error *err)
{
    const plan_args *args = context;
    const sw_plan_options *options = args->options ? &args->options->plan : &(sw_plan_options){0};
    SW_TRY(sw_plan_read(plan, args->path, args->model_path, options, err));
    return sw_plan_set_budget(plan, options, err);
}

sw_status sw_plan_load(sw_plan **out, const char *path, const char *model_path,
                       const sw_options *options, sw_error *err)
{
    return sw_return_plan(out, load, &(plan_args){path, model_path, options}, err);
}

static sw_status resize(sw_plan *plan, const void *context, sw_error *err)
{
    const plan_args *args = context;
    SW_TRY(sw_plan_resize(plan, args->saved, &args->options->plan, err));
    return sw_plan_set_budget(plan, &args->options->plan, err);
}

sw_status sw_plan_price(sw_plan **out, const char *path, const char *model_path,
                        const sw_options *options, sw_error *err)
{
    if (!options || (!options->plan.cluster && !options->plan.job.dims.count))
        return sw_plan_load(out, path, model_path, options, err);
    sw_options as_saved = *options;
    sw_plan *saved;
    as_saved.plan.cluster = NULL;
    as_saved.plan.job.dims.count = 0;
    *out = NULL;
    SW_TRY(sw_plan_load(&saved, path, model_path, &as_saved, err));
    sw_status status =
        sw_return_plan(out, resize, &(plan_args){.options = options, .saved = saved}, err);
    sw_plan_free(saved);
    return status;
}

void sw_plan_free(sw_plan *plan)
{
    if (plan)
        sw_arena_free(plan->arena);
}

typedef struct {
    const sw_plan *plan;
    const char *path, *target; /* a NULL target is the plan file */
} write_args;

static sw_status write_file(sw_arena *arena, void *context, sw_error *err)
{
    const write_args *args = context;
    SW_TRY(sw_plan_check_output(args->plan, args->path, err));
    if (args->target)
        return sw_export(arena, args->plan, args->target, args->path, err);
    json_t *root =
        sw_plan_document(arena, args->plan, sw_plan_figures(arena, args->plan), args->path);
    return sw_file_replace(arena, args->path, sw_json_text(arena, root, 2), err);
}

sw_status sw_plan_save(const sw_plan *plan, const char *path, sw_error *err)
{
    return sw_enter(write_file, &(write_args){plan, path}, err);
}

sw_status sw_plan_export(const sw_plan *plan, const char *target, const char *path, sw_error *err)
{
    return sw_enter(write_file, &(write_args){plan, path, target}, err);
}
