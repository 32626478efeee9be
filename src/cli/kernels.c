/* The `kernels` command: lists a model's or a plan's fused kernels, or writes their source. */
#include <stddef.h>

#include "cli.h"

/* One device leaves nothing to choose, and a random plan need not fit. */
static sw_status plan_for_one_device(sw_plan **out, const arguments *args, sw_error *err)
{
    sw_status status = sw_options_set(args->options, "devices", "1", err);
    if (status == SW_OK)
        status = sw_options_set(args->options, "search", "random", err);
    return status == SW_OK ? sw_plan_search(out, args->operand[0], args->options, err) : status;
}

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    sw_plan *plan = NULL;
    sw_status status = args->flag[FLAG_PLAN] ? sw_plan_load(&plan, args->flag[FLAG_PLAN],
                                                            args->operand[0], args->options, err)
                                             : plan_for_one_device(&plan, args, err);
    if (status == SW_OK)
        status =
            sw_plan_kernels_for(out, plan, args->flag[FLAG_LANGUAGE], args->flag[FLAG_EMIT], err);
    sw_plan_free(plan);
    return status;
}

const command kernels_command = {
    "kernels",
    "MODEL",
    "List the fused kernels of a model or a plan, or write them as C or Triton.",
    1,
    1,
    "--plan --dim --value --dtype --document --train --loss --freeze --emit --target",
    "model.onnx --emit out",
    run};
