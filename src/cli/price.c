/* The `price` command: estimates a saved plan again, perhaps at other sizes or on another
 * cluster. */
#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    sw_plan *plan;
    sw_status status = sw_plan_price(&plan, args->operand[0], args->operand[1], args->options, err);
    return status == SW_OK ? save_and_summarise(out, plan, args, err) : status;
}

const command price_command = {
    "price",
    "PLAN [MODEL]",
    "Price a plan file again, after an edit, at other sizes or on another cluster.",
    1,
    2,
    "--cluster --memory --host-memory --dim --imbalance --tokens --price -o --json",
    "plan.json --cluster b200:8",
    run};
