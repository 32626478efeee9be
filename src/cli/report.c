/* The `report` command, which writes a plan as a web page. */
#include <stddef.h>

#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    (void)out;
    if (!args->flag[FLAG_OUTPUT])
        return usage_error(err, "report needs -o FILE.html");
    return sw_export_file(args->operand[0], "html", args->flag[FLAG_OUTPUT], err);
}

const command report_command = {"report",
                                "PLAN",
                                "Write a plan as one web page that works offline.",
                                1,
                                1,
                                "-o",
                                "plan.json -o plan.html",
                                run};
