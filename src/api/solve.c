/* sw_solve_file: reads and solves an IOPDDL contest instance under one deadline. */
#include <math.h>

#include "api/entry.h"
#include "api/options.h"
#include "base/cores.h"
#include "base/units.h"
#include "solver/iopddl/answer.h"
#include "solver/iopddl/contest.h"

/* Steps of search when there is no time limit. */
#define DEFAULT_EFFORT 1e10
/* Kept back from a time limit, to finish the step in hand and write the answer. */
#define RESERVED_SHARE 0.05
#define MOST_RESERVED_SECONDS 0.3

enum { MOST_DEFAULT_THREADS = 8 };

typedef struct {
    const char *path;
    const sw_options *options;
    double deadline;
    bool is_stopped;
} job;

static bool go_on(void *context, double cost, double bound)
{
    job *j = context;
    const sw_options *options = j->options;
    const double left = j->deadline - sw_now();
    const sw_progress progress = {
        options->plan.time_limit > 0 ? 1 - fmax(left, 0) / options->plan.time_limit : 0, cost,
        bound};
    j->is_stopped =
        j->is_stopped || left < 0 ||
        (options->plan.report && !options->plan.report(options->plan.context, &progress));
    return !j->is_stopped;
}

static bool stops_reading(void *context)
{
    return !go_on(context, INFINITY, 0);
}

static int count_threads(const sw_options *options)
{
    if (options->plan.time_limit <= 0) /* only one thread repeats itself exactly */
        return 1;
    const int cores = sw_cores();
    return (int)(options->run.threads ? options->run.threads : SW_MIN(cores, MOST_DEFAULT_THREADS));
}

static sw_status solve(sw_text *out, const void *context, sw_error *err)
{
    job j = *(const job *)context;
    double seconds = j.options->plan.time_limit;
    sw_solve_options options = {.context = &j,
                                .effort = seconds > 0 ? INFINITY : DEFAULT_EFFORT,
                                .threads = count_threads(j.options),
                                .go_on = go_on};
    sw_instance instance;
    sw_answer answer;
    if (j.options->run.threads > 1 && seconds <= 0)
        return sw_fail(err, SW_EINPUT,
                       "--threads needs --time-limit; without one, the search repeats itself "
                       "exactly, on one thread");
    j.deadline = seconds > 0
                     ? sw_now() + seconds - fmin(RESERVED_SHARE * seconds, MOST_RESERVED_SECONDS)
                     : INFINITY;
    SW_TRY_AT(sw_instance_read(&instance, out->arena, j.path,
                               &(sw_work_counter){0, stops_reading, &j}, err),
              err, "%s", j.path);
    SW_TRY_AT(sw_contest_solve(&answer, out->arena, &instance, &options, err), err, "%s", j.path);
    sw_write_solution(out, &answer, instance.costs.count, j.options->wants_json);
    return SW_OK;
}

sw_status sw_solve_file(char **out, const char *path, const sw_options *options, sw_error *err)
{
    return sw_return_text(out, solve, &(job){path, options}, err);
}
