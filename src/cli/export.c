/* The `export` command: writes a saved plan for a framework or another tool. */
#include <stddef.h>

#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    const char *path = args->flag[FLAG_OUTPUT];
    (void)out;
    if (!args->flag[FLAG_TARGET] || !path)
        return usage_error(err, "export needs --to TARGET and -o FILE");
    return sw_export_file(args->operand[0], args->flag[FLAG_TARGET], path, err);
}

const command export_command = {"export",
                                "PLAN",
                                "Write a plan, or its problem, for another tool.",
                                1,
                                1,
                                "--to -o",
                                "plan.json --to torch -o parallel.py",
                                run};
