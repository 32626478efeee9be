/* The `ops` command: lists the operators and how each can be split. */
#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    return sw_ops(out, args->operand[0], err);
}

const command ops_command = {
    "ops",
    "[GLOB]",
    "List the operators, with their rules, splits and what training keeps.",
    0,
    1,
    "",
    "'Unsorted*'",
    run};
