#include "planner/plan.h"

#include <math.h>

#include "base/file.h"
#include "cost/lines_peak.h"
#include "cost/presets.h"
#include "import/usual.h"

sw_plan *sw_plan_new(sw_arena *arena)
{
    return sw_copy(arena, &(sw_plan){arena, .origin.bound = NAN}, 1, sizeof(sw_plan));
}

static void note_kernels(sw_cluster *cluster, const void *graph)
{
    cluster->runs_triton = cluster->triton_bandwidth > 0 && sw_runs_as_lines(graph, cluster);
}

void sw_choose_kernels(sw_cluster *cluster, sw_arena *arena, const sw_graph *graph)
{
    sw_cluster_change(cluster, arena, note_kernels, graph);
}

static sw_status make_graph(sw_plan *plan, sw_error *err)
{
    SW_TRY(sw_source_graph(&plan->graph, plan->arena, &plan->source, &plan->job, err));
    sw_choose_kernels(&plan->cluster, plan->arena, &plan->graph);
    return SW_OK;
}

sw_status sw_plan_open_model(sw_plan *plan, const char *path, sw_error *err)
{
    SW_TRY(sw_source_open(&plan->source, plan->arena, path, err));
    return make_graph(plan, err);
}

sw_status sw_plan_open(sw_plan *plan, const char *model_path, const sw_plan_options *options,
                       sw_error *err)
{
    SW_TRY(sw_plan_options_cluster(&plan->cluster, plan->arena, options, err));
    plan->cluster_path = sw_format(plan->arena, "%s", options->cluster);
    return sw_source_open(&plan->source, plan->arena, model_path, err);
}

void sw_plan_assume(sw_plan *plan, sw_job *job)
{
    const sw_cluster *cluster = &plan->cluster;
    *job = sw_job_copy(plan->arena, job);
    plan->origin.assumed =
        sw_assume_usual(job, plan->arena, &plan->source, sw_network_devices(&cluster->network),
                        cluster->matrix_flops_16 <= cluster->matrix_flops_32 ? SW_NO_DTYPE
                        : sw_lacks_bf16(plan->arena, cluster)                ? SW_F16
                                                                             : SW_BF16);
}

sw_status sw_plan_take_job(sw_plan *plan, const sw_plan_options *options, sw_error *err)
{
    SW_TRY(sw_job_check(&options->job, err));
    if (options->job.optimizer && !options->job.train)
        return sw_fail(err, SW_EINPUT, "--optimizer needs --train");
    plan->job = sw_job_copy(plan->arena, &options->job);
    if (options->framework)
        plan->job.stack = sw_stack_over(plan->job.stack, &options->framework->stack);
    return make_graph(plan, err);
}

sw_status sw_plan_start(sw_plan *plan, const char *model_path, const sw_plan_options *options,
                        sw_error *err)
{
    SW_TRY(sw_plan_open(plan, model_path, options, err));
    return sw_plan_take_job(plan, options, err);
}

sw_status sw_plan_check_output(const sw_plan *plan, const char *path, sw_error *err)
{
    const bool is_model = sw_file_same(path, plan->source.path);
    if (is_model || (plan->cluster_path && sw_file_same(path, plan->cluster_path)))
        return sw_fail(err, SW_EINPUT, "%s is the %s; write to another file", path,
                       is_model ? "model" : "cluster");
    return SW_OK;
}

void sw_plan_evaluate(sw_plan *plan)
{
    plan->program = sw_program_make(plan->arena, &plan->sharding, &plan->cluster.network);
    plan->estimate = sw_program_estimate(plan->arena, &plan->program, &plan->cluster);
}

sw_fused sw_plan_fusion(sw_arena *arena, const sw_plan *plan, bool is_for_triton)
{
    const unsigned patterns = is_for_triton
                                  ? sw_cluster_fusion(&plan->cluster) | SW_AROUND_LIBRARIES
                                  : sw_cpu_fusion(&plan->cluster);
    return patterns == sw_running_fusion(&plan->cluster) ? plan->estimate.fused
                                                         : sw_fuse(arena, &plan->program, patterns);
}
