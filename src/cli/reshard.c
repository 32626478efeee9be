/* The `reshard` command: the collectives between two layouts, and their cost. */
#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    return sw_reshard(out, args->operand[0], args->operand[1], args->flag[FLAG_RESHAPE],
                      args->operand[2], args->options, err);
}

const command reshard_command = {"reshard",
                                 "SHAPE FROM TO",
                                 "Show the collectives between two layouts, and its cost.",
                                 3,
                                 3,
                                 "--mesh --cluster --dtype --reshape",
                                 "4096,1024 dp,tp tp,_ --mesh dp=2,tp=4",
                                 run};
