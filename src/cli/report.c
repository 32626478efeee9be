/* The `report` command, which writes a plan as a web page, and the code that it shares with
 * `export`. */
#include <stddef.h>
#include <sys/stat.h>

#include "cli.h"

static bool is_same_file(const char *path, const char *other)
{
    struct stat a, b;
    return !stat(path, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

sw_status export_plan(const char *plan_path, const char *target, const char *path, sw_error *err)
{
    sw_plan *plan;
    if (is_same_file(path, plan_path))
        return usage_error(err, "%s is the plan; export to another file", path);
    sw_status status = sw_plan_load(&plan, plan_path, NULL, NULL, err);
    if (status == SW_OK)
        status = sw_plan_export(plan, target, path, err);
    sw_plan_free(plan);
    return status;
}

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    (void)out;
    if (!args->flag[FLAG_OUTPUT])
        return usage_error(err, "report needs -o FILE.html");
    return export_plan(args->operand[0], "html", args->flag[FLAG_OUTPUT], err);
}

const command report_command = {"report",
                                "PLAN",
                                "Write a plan as one web page that works offline.",
                                1,
                                1,
                                "-o",
                                "plan.json -o plan.html",
                                run};
