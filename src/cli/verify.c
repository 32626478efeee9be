#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    if (!args->flag[FLAG_PLAN] && !args->has_cluster)
        return usage_error(err, "verify needs --plan PLAN or --devices N");
    if (!args->flag[FLAG_PLAN])
        return sw_verify_file(out, args->operand[0], args->options, err);
    sw_plan *plan;
    sw_status status =
        sw_plan_load(&plan, args->flag[FLAG_PLAN], args->operand[0], args->options, err);
    if (status == SW_OK)
        status = sw_plan_verify(out, plan, args->options, err);
    sw_plan_free(plan);
    return status;
}

const command verify_command = {
    "verify",
    "MODEL",
    "Show on this CPU that the split model computes what the whole one does.",
    1,
    1,
    "--plan --devices --cluster --dim --value --dtype --document --train --loss --freeze "
    "--lora --weights --optimizer --offload --seed --inputs --expect",
    "llama.onnx --devices 6 --train",
    run};
