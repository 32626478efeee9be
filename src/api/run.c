/* sw_run_file: runs or trains a plan on CPU ranks, as docs/guides/running.md describes. */
#include <inttypes.h>
#include <math.h>

#include "api/ranks.h"
#include "api/run_job.h"
#include "base/folder.h"
#include "base/units.h"
#include "cpu/runtime/launch.h"
#include "cpu/runtime/measure.h"
#include "cpu/runtime/results.h"
#include "cpu/runtime/running.h"
#include "report/run.h"

#define DEFAULT_LEARNING_RATE 1e-3

typedef struct {
    const char *model_path, *plan_path;
    const sw_options *options;
} run_args;

static sw_status take_steps(sw_run_figures *f, sw_run_job *job, sw_executor *executor,
                            sw_error *err)
{
    const sw_run_options *run = &job->options->run;
    double rate = run->learning_rate ? run->learning_rate : DEFAULT_LEARNING_RATE;
    double *seconds = SW_NEW(executor->arena, double, f->steps);
    f->losses = job->plan->job.train ? SW_NEW(executor->arena, double, f->steps) : NULL;
    for (int64_t step = 0; step < f->steps; step++) {
        if (step && job->batches.count > 1) {
            SW_TRY(sw_world_agree(executor->world, sw_run_job_feed(job, step, err), 0, err));
            SW_TRY(sw_executor_feed(executor, err));
        }
        executor->world->bytes_sent = 0;
        SW_TRY(sw_executor_step(&seconds[step], executor, run->steps ? rate : 0, err));
        if (f->losses)
            SW_TRY(sw_results_loss(&f->losses[step], executor, err));
        if (run->steps)
            SW_TRY(sw_running_update(executor, err));
    }
    f->seconds = sw_median_seconds(seconds, f->steps);
    return SW_OK;
}

static sw_status reduce_figures(sw_run_figures *f, const sw_executor *x, sw_error *err)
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

static sw_status execute(sw_text *out, sw_world *world, sw_run_job *job, sw_error *err)
{
    sw_arena *arena = out->arena;
    const sw_plan *plan = job->plan;
    const sw_run_options *run = &job->options->run;
    sw_run_figures f = {world->place.size, sw_options_threads(job->options, world),
                        SW_MAX(run->steps + run->repeat, 1), .updates = run->steps > 0};
    sw_executor *executor;
    if (plan->sharding.pipeline.stride) /* the runtime numbers its ranks stage by stage */
        SW_TRY(sw_world_renumber(world,
                                 sw_pipeline_ranks(arena, &plan->sharding.pipeline,
                                                   sw_mesh_devices(&plan->sharding.mesh)),
                                 err));
    const sw_fused fused = sw_plan_fusion(arena, plan, false);
    SW_TRY(sw_executor_make(&executor, arena, &fused, world, f.threads, run->overlaps, err));
    SW_TRY(take_steps(&f, job, executor, err));
    SW_TRY(reduce_figures(&f, executor, err));
    SW_TRY(sw_results_write(&f.written, executor, &plan->source, run->outputs,
                            run->steps        ? SW_WITH_WEIGHTS
                            : plan->job.train ? SW_WITH_GRADIENTS
                                              : SW_ONLY_OUTPUTS,
                            err));
    sw_write_run(out, &f, run->outputs, job->options->wants_json);
    return SW_OK;
}

static sw_status prepare(sw_run_job *job, sw_arena *arena, const sw_world *world,
                         const run_args *args, sw_error *err)
{
    int started = sw_launched_as().size ? world->place.size : 0;
    if (started > 1 && !args->plan_path)
        return sw_fail(err, SW_EINPUT,
                       "without --plan a model runs on one device, but %d ranks were started; "
                       "make a plan with --cluster cpu:%d",
                       started, started);
    SW_TRY(sw_run_job_make(job, arena, args->model_path, args->plan_path, args->options, err));
    int devices = sw_sharding_devices(&job->plan->sharding);
    if (started && started != devices)
        return sw_fail(err, SW_EINPUT, "%s is for %s, but %d %s started", args->plan_path,
                       sw_show_counted(arena, devices, "device"), started,
                       started == 1 ? "rank was" : "ranks were");
    return world->place.rank ? SW_OK : sw_folder_prepare(arena, args->options->run.outputs, err);
}

/* The command line for the ranks that we launch. The plan holds the job, so they need only the
 * options of the run. */
static sw_strings rank_command(sw_arena *arena, const run_args *args)
{
    sw_strings words = {0};
    SW_PUSH(arena, words, "run");
    SW_PUSH(arena, words, sw_format(arena, "--plan=%s", args->plan_path));
    for (int i = 0; i < args->options->run.flags.count; i++)
        SW_PUSH(arena, words, args->options->run.flags.at[i]);
    /* A word of its own could be taken for a flag, or for the launcher's ":". */
    SW_PUSH(arena, words,
            sw_format(arena, "%s%s", *args->model_path == '/' ? "" : "./", args->model_path));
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
    sw_strings words = rank_command(out->arena, context);
    return sw_launch(out, devices, &words, err);
}

sw_status sw_run_file(char **out, const char *model_path, const char *plan_path,
                      const sw_options *options, sw_error *err)
{
    return sw_return_from_ranks(out, run, &(run_args){model_path, plan_path, options}, err);
}
