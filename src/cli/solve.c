/* The `solve` command: solves an IOPDDL contest instance, with progress and Ctrl-C. */
#include <math.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "cli.h"
#include "interrupt.h"

#define SECONDS_PER_LINE 0.25

typedef struct {
    double started, shown;
    bool has_terminal, is_watching;
} progress_state;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void show_progress(progress_state *w, double cost, double bound)
{
    double seconds = now() - w->started;
    if (seconds < w->shown + SECONDS_PER_LINE)
        return;
    w->shown = seconds;
    if (cost < INFINITY)
        (void)fprintf(stderr, ERASE_LINE "%.0f s: cost %.0f, bound %.0f, gap %.3f%%", seconds, cost,
                      bound, cost > 0 ? 100 * (1 - bound / cost) : 0);
    else
        (void)fprintf(stderr, ERASE_LINE "%.0f s: none found yet, bound %.0f", seconds, bound);
}

static bool on_progress(void *context, const sw_progress *made)
{
    progress_state *w = context;
    const bool goes_on = !is_interrupted(&w->is_watching);
    if (w->has_terminal)
        show_progress(w, made->best, made->lower_bound);
    return goes_on;
}

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    progress_state w = {.started = now(), .has_terminal = isatty(STDERR_FILENO)};
    sw_options_on_progress(args->options, on_progress, &w);
    sw_status status = sw_solve_file(out, args->operand[0], args->options, err);
    if (w.shown > 0)
        (void)fputs(ERASE_LINE, stderr);
    return status;
}

const command solve_command = {"solve",
                               "FILE",
                               "Solve a sharding problem in the format of the IOPDDL contest.",
                               1,
                               1,
                               "--time-limit --threads --json",
                               "problem.json.gz --time-limit 60",
                               run};
