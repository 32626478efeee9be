#include "api/run_job.h"

#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "cpu/runtime/load.h"
#include "cpu/runtime/results.h"
#include "planner/store.h"

static sw_status check_options(const sw_options *options, sw_error *err)
{
    const sw_run_options *run = &options->run;
    if (!run->inputs || !run->outputs)
        return sw_fail(err, SW_EINPUT, "run needs --inputs DIR and --outputs DIR");
    if (run->steps && run->repeat)
        return sw_fail(err, SW_EINPUT, "--steps already repeats, so leave out --repeat");
    if (!run->steps && (options->plan.job.optimizer || run->learning_rate))
        return sw_fail(err, SW_EINPUT, "%s needs --steps",
                       options->plan.job.optimizer ? "--optimizer" : "--learning-rate");
    return SW_OK;
}

static sw_strings list_batches(sw_arena *arena, const sw_run_options *run)
{
    sw_strings batches = {0};
    while (run->steps && !sw_file_exists(sw_format(arena, "%s/input_0.pb", run->inputs))) {
        const char *next = sw_format(arena, "%s/test_data_set_%d", run->inputs, batches.count);
        if (!sw_file_exists(next))
            break;
        SW_PUSH(arena, batches, next);
    }
    if (!batches.count)
        SW_PUSH(arena, batches, run->inputs);
    return batches;
}

static sw_status plan_alone(sw_run_job *job, sw_arena *arena, const char *model_path,
                            const sw_feed *feed, sw_error *err)
{
    const sw_job *given = &job->options->plan.job;
    sw_plan *plan = job->plan;
    sw_model_source *source = &plan->source;
    SW_TRY(sw_job_check(given, err));
    plan->job = *given;
    plan->job.values.count = 0; /* the inputs give these, as they give the sizes */
    plan->job.weights_decide_sizes = job->batches.count == 1 && job->options->run.steps <= 1;
    SW_TRY(sw_cluster_parse(&plan->cluster, arena, "cpu:1", err));
    SW_TRY(sw_source_open(source, arena, model_path, err));
    if (job->batches.count == 1)
        SW_TRY(source->format->settle_feed(&source->model, arena, feed, source->model, err));
    SW_TRY(source->format->feed_sizes(&plan->job.dims, arena, feed, source->model, err));
    SW_TRY(sw_source_graph(&plan->graph, arena, &plan->source, &plan->job, err));
    plan->sharding = sw_sharding_whole(arena, &plan->graph);
    sw_plan_evaluate(plan);
    return SW_OK;
}

static sw_status check_graph(sw_arena *arena, const sw_graph *graph, sw_error *err)
{
    sw_map seen = {.arena = arena};
    sw_strings unknown = {0};
    SW_EACH_NODE (node, graph->nodes) {
        if (node->storage.type)
            return sw_fail(err, SW_EINPUT, "'%s' is stored as %s, which only PyTorch runs",
                           node->name, node->storage.type->name);
        const char *type = node->unknown_type;
        if (type && !sw_node_is_unruled(node))
            return sw_fail(err, SW_EINPUT,
                           "node '%s' (%s) cannot run: its rule is only an equation", node->name,
                           type);
        if (type && sw_map_add_name(&seen, type, NULL) == unknown.count)
            SW_PUSH(arena, unknown, sw_format(arena, "node '%s' (%s)", node->name, type));
    }
    if (unknown.count)
        return sw_fail(err, SW_EINPUT,
                       "%s cannot run: the operator, or this use of it, has no rule",
                       sw_join(arena, &unknown, ", "));
    SW_EACH_NODE (node, graph->nodes)
        if (!node->op)
            SW_TRY(sw_leaf_check(node, err));
    return SW_OK;
}

sw_status sw_run_job_make(sw_run_job *out, sw_arena *arena, const char *model_path,
                          const char *plan_path, const sw_options *options, sw_error *err)
{
    const sw_feed *feed;
    SW_TRY(check_options(options, err));
    *out = (sw_run_job){options, .batches = list_batches(arena, &options->run)};
    SW_TRY(sw_feed_read(&feed, arena, out->batches.at[0], err));
    sw_plan *plan = out->plan = sw_plan_new(arena);
    SW_TRY(plan_path ? sw_plan_read(plan, plan_path, model_path, &options->plan, err)
                     : plan_alone(out, arena, model_path, feed, err));
    if (options->run.steps && !plan->job.train)
        return sw_fail(err, SW_EINPUT, "--steps needs --train");
    const sw_optimizer_spec *optimizer = sw_graph_optimizer(&plan->graph);
    if (options->run.steps && strcmp(optimizer->name, optimizer->arithmetic) != 0)
        return sw_fail(err, SW_EINPUT, "only PyTorch runs %s; give --optimizer adamw or sgd",
                       optimizer->name);
    if (plan->job.lora.rank)
        return sw_fail(err, SW_EINPUT, "only PyTorch runs a plan that was made with --lora");
    if (options->run.steps && !plan->source.format->copy_start)
        return sw_fail(err, SW_EINPUT,
                       "--steps writes the trained model, which needs an ONNX file; leave it out "
                       "for one step's gradients");
    if (options->run.steps &&
        sw_file_same(model_path, sw_format(arena, "%s/" SW_TRAINED_MODEL, options->run.outputs)))
        return sw_fail(err, SW_EINPUT, "training would write over '%s'; give other --outputs",
                       model_path);
    SW_TRY(plan->source.format->attach_feed(&plan->graph, feed, plan->source.model, err));
    SW_TRY_AT(check_graph(arena, &plan->graph, err), err, "'%s'", model_path);
    return SW_OK;
}

sw_status sw_run_job_feed(sw_run_job *job, int64_t step, sw_error *err)
{
    sw_graph *graph = &job->plan->graph;
    const sw_feed *feed;
    sw_arena_free(job->batch_arena);
    job->batch_arena = sw_arena_child(graph->arena);
    SW_TRY(sw_feed_read(&feed, job->batch_arena, job->batches.at[step % job->batches.count], err));
    return job->plan->source.format->attach_feed(graph, feed, job->plan->source.model, err);
}
