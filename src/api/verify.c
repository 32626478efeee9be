/* The public functions of `verify`: a saved plan, or a model's best plan and several random ones.
 */
#include <inttypes.h>

#include "api/entry.h"
#include "api/verifier.h"
#include "planner/best.h"
#include "planner/choose.h"
#include "search/random.h"

/* Compiling takes seconds, so it is done for the best plan and the first random one. */
enum { RANDOM_PLANS = 4, COMPILED_PLANS = 2 };

typedef struct {
    const sw_plan *plan;
    const char *model_path;
    const sw_options *options;
} verify_args;

static sw_status verify_plan(sw_text *out, const void *context, sw_error *err)
{
    const verify_args *args = context;
    sw_verifier verifier;
    SW_TRY(sw_verifier_start(&verifier, out->arena, args->plan, args->options, err));
    SW_TRY(
        sw_verifier_check(&verifier, args->plan, &(sw_verify_task){"the plan", true, true}, err));
    sw_write_verification(out, &verifier.done);
    return SW_OK;
}

sw_status sw_plan_verify(char **out, const sw_plan *plan, const sw_options *options, sw_error *err)
{
    return sw_return_text(out, verify_plan,
                          &(verify_args){plan, NULL, options ? options : &(sw_options){0}}, err);
}

static sw_status verify_model(sw_text *out, const void *context, sw_error *err)
{
    const verify_args *args = context;
    const sw_plan_options *options = &args->options->plan;
    sw_plan *plan = sw_plan_new(out->arena);
    sw_verifier verifier;
    sw_request request;
    sw_findings found;
    SW_TRY(sw_plan_start(plan, args->model_path, options, err));
    SW_TRY(sw_verifier_start(&verifier, plan->arena, plan, args->options, err));
    SW_TRY(sw_plan_request(&request, plan->arena, &plan->graph, &plan->cluster, options, err));
    SW_TRY(sw_search_best(&found, plan->arena, &request, err));
    plan->sharding = found.sharding;
    for (int i = 0; i <= RANDOM_PLANS; i++) {
        const uint64_t seed = (uint64_t)options->seed + (uint64_t)i;
        if (i)
            SW_TRY(sw_search_random(&plan->sharding, plan->arena, &request, seed, err));
        sw_plan_evaluate(plan);
        const sw_verify_task task = {i ? sw_format(plan->arena, "random, seed %" PRIu64, seed)
                                       : "best",
                                     .compiles = i < COMPILED_PLANS, .needs_numbers = !i};
        SW_TRY(sw_verifier_check(&verifier, plan, &task, err));
    }
    sw_write_verification(out, &verifier.done);
    return SW_OK;
}

sw_status sw_verify_file(char **out, const char *model_path, const sw_options *options,
                         sw_error *err)
{
    return sw_return_text(out, verify_model, &(verify_args){NULL, model_path, options}, err);
}
