/* Runs a plan, which docs/running.md describes. */
#include <inttypes.h>
#include <math.h>

#include "api/ranks.h"
#include "api/run_job.h"
#include "base/folder.h"
#include "base/units.h"
#include "cpu/runtime/launch.h"
#include "cpu/runtime/measure.h"
#include "cpu/runtime/results.h"

#define DEFAULT_LEARNING_RATE 1e-3

typedef struct {
    const char *model_path, *plan_path;
    const sw_options *options;
} order;

/* Bytes held are the fullest rank's; what is sent and compiled is summed over the ranks. */
typedef struct {
    int devices, threads;
    int64_t steps, kernels, memory, workspace, traffic, compiled;
    double seconds, *losses; /* a loss for each step of training; or NULL */
    sw_results written;
} figures;

static sw_status take_steps(figures *f, sw_run_job *job, sw_executor *executor, sw_error *err)
{
    const sw_run_options *run = &job->options->run;
    double rate = run->learning_rate ? run->learning_rate : DEFAULT_LEARNING_RATE;
    sw_optimizer optimizer = {run->is_sgd ? SW_SGD : SW_ADAMW, run->steps ? rate : 0};
    double *seconds = SW_NEW(executor->arena, double, f->steps);
    f->losses = job->plan->job.train ? SW_NEW(executor->arena, double, f->steps) : NULL;
    for (int64_t step = 0; step < f->steps; step++) {
        if (step && job->batches.count > 1) {
            SW_TRY(sw_world_agree(executor->world, sw_run_job_feed(job, step, err), 0, err));
            SW_TRY(sw_executor_feed(executor, err));
        }
        executor->world->bytes_sent = 0;
        SW_TRY(sw_executor_step(&seconds[step], executor, &optimizer, err));
        if (f->losses)
            SW_TRY(sw_results_loss(&f->losses[step], executor, err));
    }
    f->seconds = sw_median_seconds(seconds, f->steps);
    return SW_OK;
}

static sw_status tally(figures *f, const sw_executor *x, sw_error *err)
{
    int64_t most[] = {x->launches, x->schedule.memory_bytes, sw_executor_workspace(x)};
    int64_t sums[] = {x->world->bytes_sent, sw_kernels_compiled(x->kernels)};
    SW_TRY(sw_world_tally(x->world, most, SW_COUNT(most), SW_TALLY_MOST, err));
    SW_TRY(sw_world_tally(x->world, sums, SW_COUNT(sums), SW_TALLY_SUM, err));
    f->kernels = most[0];
    f->memory = most[1];
    f->workspace = most[2];
    f->traffic = sums[0];
    f->compiled = sums[1];
    return SW_OK;
}

static void write_json(sw_text *out, const figures *f, const sw_run_options *run)
{
    sw_arena *arena = out->arena;
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "devices", json_integer(f->devices));
    sw_json_set(arena, root, "threads", json_integer(f->threads));
    sw_json_set(arena, root, "kernels", json_integer(f->kernels));
    sw_json_set(arena, root, "compiled_units", json_integer(f->compiled));
    sw_json_set(arena, root, "step_time_s", sw_json_number(f->seconds));
    sw_json_set(arena, root, "peak_memory_bytes", json_integer(f->memory));
    sw_json_set(arena, root, "workspace_bytes", json_integer(f->workspace));
    sw_json_set(arena, root, "comm_bytes", json_integer(f->traffic));
    if (f->losses)
        sw_json_set(arena, root, "loss", sw_json_number(f->losses[f->steps - 1]));
    json_t *losses = run->steps ? sw_json_set(arena, root, "losses", json_array()) : NULL;
    for (int64_t step = 0; losses && f->losses && step < f->steps; step++)
        sw_json_append(arena, losses, sw_json_number(f->losses[step]));
    sw_text_add(out, "%s", sw_json_text(arena, root, 1));
}

static const char *counted(sw_arena *arena, int64_t count, const char *noun)
{
    return sw_format(arena, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

static void write_summary(sw_text *out, const figures *f, const sw_run_options *run)
{
    sw_arena *arena = out->arena;
    sw_text_add(out, "Ran on\t%s of %s\n", counted(arena, f->devices, "device"),
                counted(arena, f->threads, "thread"));
    sw_text_add(out, "Step time\t%s%s\n", sw_show_seconds(arena, f->seconds),
                f->steps > 1 ? sw_format(arena, ", the median of %" PRId64, f->steps) : "");
    sw_text_add(out, "Kernels\t%" PRId64 " a step; %s of C compiled\n", f->kernels,
                counted(arena, f->compiled, "unit"));
    sw_text_add(out, "Peak memory\t%s, and %s of workspace\n",
                sw_show_bytes(arena, (double)f->memory),
                sw_show_bytes(arena, (double)f->workspace));
    sw_text_add(out, "Traffic\t%s a step\n", sw_show_bytes(arena, (double)f->traffic));
    if (f->losses && run->steps > 1)
        sw_text_add(out, "Loss\t%.6g at the first step, %.6g at the last\n", f->losses[0],
                    f->losses[f->steps - 1]);
    else if (f->losses)
        sw_text_add(out, "Loss\t%.6g\n", f->losses[0]);
    sw_text_add(out, "Wrote\t%s%s%s to %s\n", counted(arena, f->written.outputs, "output"),
                f->losses ? " and " : "",
                run->steps  ? SW_TRAINED_MODEL
                : f->losses ? counted(arena, f->written.gradients, "gradient")
                            : "",
                run->outputs);
}

static sw_status execute(sw_text *out, sw_world *world, sw_run_job *job, sw_error *err)
{
    sw_arena *arena = out->arena;
    const sw_plan *plan = job->plan;
    const sw_run_options *run = &job->options->run;
    figures f = {world->place.size, sw_options_threads(job->options, world),
                 SW_MAX(run->steps + run->repeat, 1)};
    sw_executor *executor;
    SW_TRY(sw_executor_make(&executor, arena, &plan->estimate.fused, world, f.threads, err));
    SW_TRY(take_steps(&f, job, executor, err));
    SW_TRY(tally(&f, executor, err));
    SW_TRY(sw_results_write(&f.written, executor, plan->model, run->outputs,
                            run->steps        ? SW_WITH_WEIGHTS
                            : plan->job.train ? SW_WITH_GRADIENTS
                                              : SW_ONLY_OUTPUTS,
                            err));
    (run->wants_json ? write_json : write_summary)(out, &f, run);
    return SW_OK;
}

static sw_status prepare(sw_run_job *job, sw_arena *arena, const sw_world *world, const order *o,
                         sw_error *err)
{
    int started = sw_launched_as().size ? world->place.size : 0;
    if (started > 1 && !o->plan_path)
        return sw_fail(err, SW_EINPUT,
                       "without --plan a model runs on one device, but %d ranks were started; "
                       "make a plan with --cluster cpu:%d",
                       started, started);
    SW_TRY(sw_run_job_make(job, arena, o->model_path, o->plan_path, o->options, err));
    int devices = sw_sharding_devices(&job->plan->sharding);
    if (started && started != devices)
        return sw_fail(err, SW_EINPUT, "%s is for %s, but %d %s started", o->plan_path,
                       counted(arena, devices, "device"), started,
                       started == 1 ? "rank was" : "ranks were");
    return world->place.rank ? SW_OK : sw_folder_prepare(arena, o->options->run.outputs, err);
}

/* The plan holds the job, so the ranks need only the options of the run. */
static sw_strings rank_words(sw_arena *arena, const order *o)
{
    sw_strings words = {0};
    SW_PUSH(arena, words, "run");
    SW_PUSH(arena, words, sw_format(arena, "--plan=%s", o->plan_path));
    for (int i = 0; i < o->options->run.flags.count; i++)
        SW_PUSH(arena, words, o->options->run.flags.at[i]);
    /* A word of its own could be taken for a flag, or for the launcher's ":". */
    SW_PUSH(arena, words,
            sw_format(arena, "%s%s", *o->model_path == '/' ? "" : "./", o->model_path));
    return words;
}

static sw_status run(sw_text *out, sw_world *world, const void *context, sw_error *err)
{
    sw_arena *arena = sw_arena_child(out->arena);
    sw_run_job job = {0};
    sw_status own = prepare(&job, arena, world, context, err);
    sw_status agreed = sw_world_agree(world, own, 0, err);
    if (own != SW_OK || agreed != SW_OK)
        return agreed;
    int devices = sw_sharding_devices(&job.plan->sharding);
    if (devices == world->place.size)
        return execute(out, world, &job, err);
    sw_arena_free(arena);
    sw_strings words = rank_words(out->arena, context);
    return sw_launch(out, devices, &words, err);
}

sw_status sw_run_file(char **out, const char *model_path, const char *plan_path,
                      const sw_options *options, sw_error *err)
{
    return sw_return_from_ranks(out, run, &(order){model_path, plan_path, options}, err);
}
