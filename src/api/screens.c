/* The public functions that only return text: summaries, explanations, lists and sweeps. */
#include "api/entry.h"
#include "api/options.h"
#include "base/file.h"
#include "report/explain.h"
#include "report/figures.h"
#include "report/kernels.h"
#include "report/operators.h"
#include "report/summary/summary.h"
#include "report/sweep.h"
#include "report/sweep_page.h"

typedef struct {
    const sw_plan *plan;
    const char *word; /* a glob, a folder or a model's path */
    const sw_options *options;
} screen_args;

static sw_status summarise(sw_text *out, const void *context, sw_error *err)
{
    const screen_args *args = context;
    (void)err;
    if (args->options && args->options->wants_json)
        sw_text_add(out, "%s",
                    sw_json_text(out->arena, sw_plan_figures(out->arena, args->plan), 2));
    else
        sw_write_summary(out, args->plan, args->options ? args->options->serve.output : NULL);
    return SW_OK;
}

sw_status sw_plan_summary(char **out, const sw_plan *plan, const sw_options *options, sw_error *err)
{
    return sw_return_text(out, summarise, &(screen_args){plan, NULL, options}, err);
}

static sw_status explain(sw_text *out, const void *context, sw_error *err)
{
    const screen_args *args = context;
    return (args->options && args->options->wants_rounds ? sw_write_rounds : sw_write_explanation)(
        out, args->plan, args->word, err);
}

sw_status sw_plan_explain(char **out, const sw_plan *plan, const char *glob,
                          const sw_options *options, sw_error *err)
{
    return sw_return_text(out, explain, &(screen_args){plan, glob, options}, err);
}

typedef struct {
    const sw_plan *plan;
    const char *target, *folder;
} kernels_args;

static sw_status list_kernels(sw_text *out, const void *context, sw_error *err)
{
    const kernels_args *args = context;
    return sw_write_kernels(out, args->plan, args->target, args->folder, err);
}

sw_status sw_plan_kernels_for(char **out, const sw_plan *plan, const char *target,
                              const char *folder, sw_error *err)
{
    return sw_return_text(out, list_kernels, &(kernels_args){plan, target, folder}, err);
}

sw_status sw_plan_kernels(char **out, const sw_plan *plan, const char *folder, sw_error *err)
{
    return sw_plan_kernels_for(out, plan, NULL, folder, err);
}

static sw_status list_operators(sw_text *out, const void *glob, sw_error *err)
{
    return sw_write_operators(out, glob, err);
}

sw_status sw_ops(char **out, const char *glob, sw_error *err)
{
    return sw_return_text(out, list_operators, glob, err);
}

static sw_status sweep(sw_text *out, const void *context, sw_error *err)
{
    const screen_args *args = context;
    sw_sweep made;
    const char *page = args->options->report;
    if (page && args->options->plan.budget.tokens == 0)
        return sw_fail(err, SW_EINPUT, "--report needs --tokens");
    SW_TRY(sw_sweep_make(&made, out->arena, args->word, &args->options->plan, err));
    SW_TRY(sw_write_sweep(out, &made, args->options->wants_json, err));
    if (!page)
        return SW_OK;
    SW_TRY(sw_plan_check_output(&made.whole, page, err));
    return sw_file_replace(out->arena, page, sw_sweep_page(out->arena, &made), err);
}

sw_status sw_sweep_file(char **out, const char *model_path, const sw_options *options,
                        sw_error *err)
{
    return sw_return_text(out, sweep, &(screen_args){NULL, model_path, options}, err);
}
