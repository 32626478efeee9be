/* The `explain` command: a saved plan's layouts and collectives, operator by operator. */
#include <stddef.h>

#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    sw_plan *plan;
    sw_status status = sw_plan_load(&plan, args->operand[0], NULL, NULL, err);
    if (status == SW_OK)
        status = sw_plan_explain(out, plan, args->operand[1], args->options, err);
    sw_plan_free(plan);
    return status;
}

const command explain_command = {
    "explain",
    "PLAN [GLOB]",
    "Show each operator's layouts, and each collective with its cause.",
    1,
    2,
    "--rounds",
    "plan.json '*.layers.0.*'",
    run};
