/* The `plan` command: searches for a sharding, with progress and Ctrl-C. */
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli.h"
#include "interrupt.h"

typedef struct {
    struct timespec started;
    bool has_terminal, is_shown, is_watching;
} progress;

static void show_progress(progress *p, const sw_progress *made)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if ((double)(now.tv_sec - p->started.tv_sec) +
            1e-9 * (double)(now.tv_nsec - p->started.tv_nsec) <
        1)
        return;
    p->is_shown = true;
    (void)fprintf(stderr, ERASE_LINE "searching: %.0f%%, ", 100 * made->share_done);
    if (made->best < INFINITY)
        (void)fprintf(stderr, "best step %.3g s", made->best);
    else
        (void)fputs("nothing fits yet", stderr);
    if (made->best < INFINITY && made->lower_bound > 0)
        (void)fprintf(stderr, ", gap %.1f%%", 100 * (1 - made->lower_bound / made->best));
}

static bool on_progress(void *context, const sw_progress *made)
{
    progress *p = context;
    const bool goes_on = !is_interrupted(&p->is_watching);
    if (p->has_terminal)
        show_progress(p, made);
    return goes_on;
}

sw_status save_and_summarise(char **out, sw_plan *plan, const arguments *args, sw_error *err)
{
    const char *path = args->flag[FLAG_OUTPUT];
    sw_status status = path ? sw_plan_save(plan, path, err) : SW_OK;
    if (status == SW_OK)
        status = sw_options_set(args->options, "output", path ? path : "", err);
    if (status == SW_OK)
        status = sw_plan_summary(out, plan, args->options, err);
    sw_plan_free(plan);
    return status;
}

/* Checks the output's folder first, so that a typing error does not cost a long search. */
static sw_status check_output(const char *path, sw_error *err)
{
    char folder[PATH_MAX];
    const char *slash = path ? strrchr(path, '/') : NULL;
    if (!slash)
        return SW_OK;
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - path + 1), path);
    return access(folder, F_OK)
               ? usage_error(err, "cannot write '%s': there is no folder %s", path, folder)
               : SW_OK;
}

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    progress p = {.has_terminal = isatty(STDERR_FILENO)};
    sw_plan *plan;
    sw_status status = check_output(args->flag[FLAG_OUTPUT], err);
    if (status != SW_OK)
        return status;
    clock_gettime(CLOCK_MONOTONIC, &p.started);
    sw_options_on_progress(args->options, on_progress, &p);
    status = sw_plan_search(&plan, args->operand[0], args->options, err);
    if (p.is_shown)
        (void)fputs(ERASE_LINE, stderr);
    return status == SW_OK ? save_and_summarise(out, plan, args, err) : status;
}

const command plan_command = {
    "plan",
    "MODEL",
    "Find the fastest way to split a model that fits in memory.",
    1,
    1,
    "--cluster --memory --dim --value --dtype --document --train --loss --freeze --imbalance "
    "--lora --weights --optimizer --offload --host-memory --mesh --pin --recipe --for "
    "--search --allow-bf16 --top --seed --time-limit --tokens --price --dump -o --json",
    "llama.onnx --cluster h100:8 --dim batch=8 --dim sequence=4096 --train -o plan.json",
    run};
