/* The public functions that plan a decoder's service, and export a saved plan of either kind. */
#include <string.h>

#include "api/entry.h"
#include "api/options.h"
#include "export/engines.h"
#include "report/serving/batch.h"
#include "report/serving/deployment.h"

typedef struct {
    const char *path;
    const sw_options *options;
} serve_args;

static sw_status serve_by_engine(sw_text *out, const char *path, const sw_options *options,
                                 sw_error *err)
{
    sw_arena *arena = out->arena;
    const char *output = options->serve.output, *const inputs[] = {path, options->serve.trace,
                                                                   options->plan.cluster};
    sw_deployment_search search;
    for (int i = 0; i < SW_COUNT(inputs) && output; i++)
        if (inputs[i] && sw_file_same(output, inputs[i]))
            return sw_fail(err, SW_EINPUT, "%s is an input; write to another file", output);
    SW_TRY(sw_deployment_find(&search, arena, path, &options->plan, &options->serve, err));
    SW_TRY(sw_write_deployment(out, &search, options->wants_json, err));
    return output ? sw_file_replace(arena, output,
                                    sw_json_text(arena, sw_deployment_document(arena, &search), 2),
                                    err)
                  : SW_OK;
}

static sw_status serve(sw_text *out, const void *context, sw_error *err)
{
    const serve_args *args = context;
    const sw_options *options = args->options;
    sw_serving made;
    if (options->plan.framework)
        return sw_fail(err, SW_EINPUT, "--for %s: serving is for vllm, sglang or trtllm",
                       options->plan.framework->name);
    if (sw_wants_engine(&options->serve, &options->plan))
        return serve_by_engine(out, args->path, options, err);
    SW_TRY(sw_serving_plan(&made, out->arena, args->path, &options->plan, &options->serve, err));
    return sw_write_serving(out, &made, options->wants_json, err);
}

sw_status sw_serve_file(char **out, const char *model_path, const sw_options *options,
                        sw_error *err)
{
    return sw_return_text(out, serve, &(serve_args){model_path, options}, err);
}

typedef struct {
    const char *plan_path, *target, *path;
    bool is_done;
} export_args;

/* As an editor saves it: perhaps after a byte-order mark, or a blank line. */
static bool may_be_json(const char *path)
{
    const int first = sw_file_first_byte(path);
    return first > 0 && strchr("{ \t\r\n\xef\xfe\xff", first);
}

/* A pipe can be read only once, so there only the target can say that the plan is a service's. */
static sw_status export_service(sw_arena *arena, void *context, sw_error *err)
{
    export_args *args = context;
    const bool is_for_engine = sw_engine_named(args->target);
    sw_text text = {.arena = arena};
    json_t *document;
    if (sw_file_same(args->path, args->plan_path))
        return sw_fail(err, SW_EINPUT, "%s is the plan; export to another file", args->path);
    if (!is_for_engine && !may_be_json(args->plan_path))
        return SW_OK;
    SW_TRY(sw_json_read(&document, arena, args->plan_path, err));
    if (!is_for_engine && !sw_is_service(document))
        return SW_OK;
    args->is_done = true;
    SW_TRY_AT(sw_export_service(&text, document, args->target, err), err, "%s", args->plan_path);
    return sw_file_replace(arena, args->path, sw_text_string(&text), err);
}

sw_status sw_export_file(const char *plan_path, const char *target, const char *path, sw_error *err)
{
    export_args args = {plan_path, target, path};
    sw_plan *plan;
    SW_TRY(sw_enter(export_service, &args, err));
    if (args.is_done)
        return SW_OK;
    SW_TRY(sw_plan_load(&plan, plan_path, NULL, NULL, err));
    const sw_status status = sw_plan_export(plan, target, path, err);
    sw_plan_free(plan);
    return status;
}
