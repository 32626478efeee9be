/* The `check-memory` command. It needs PyTorch, so the command that pip installs takes it over. */
#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    (void)out;
    (void)args;
    return usage_error(err, "check-memory runs PyTorch; use the command that pip install "
                            "'shardwright[torch]' gives");
}

const command check_memory_command = {
    "check-memory",
    "PLAN",
    "Count the peak memory of the plan's PyTorch program, on fake tensors.",
    1,
    1,
    "--json",
    "plan.json",
    run};
