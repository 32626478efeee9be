/* Checks a plan against a framework, and gathers what that framework's writer needs. */
#include "export/frameworks.h"

static sw_dtype main_dtype(const sw_graph *graph)
{
    const sw_node *largest = NULL;
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_PARAMETER &&
            (!largest || sw_shape_elements(&node->shape) > sw_shape_elements(&largest->shape)))
            largest = node;
    return largest ? largest->dtype : SW_F32;
}

static const int *policies_by_layer(sw_arena *arena, const sw_sharding *sharding)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    int *policies = SW_NEW(arena, int, sgraph->layers.count);
    for (int site = 0; site < sgraph->sites.count; site++)
        if (sgraph->sites.at[site].layer != SW_NONE)
            policies[sgraph->sites.at[site].layer] = (int)sharding->choice[site].recompute;
    return policies;
}

sw_status sw_export_checked(sw_text *out, const sw_plan *plan, const sw_framework *framework,
                            sw_framework_writer *write, sw_error *err)
{
    const sw_sharding *sharding = &plan->sharding;
    const sw_graph *graph = sharding->sgraph->graph;
    const sw_space space = sw_space_of_sharding(out->arena, sharding, framework);
    sw_global_settings globals;
    SW_TRY(sw_check_finetuning(framework, &plan->job, 0, out->arena, err));
    SW_TRY(sw_check_model(framework, sw_constraints_of(&space)->structure, graph, err));
    if (sw_check_sharding(&globals, out->arena, &space, sharding, err) != SW_OK) {
        const char *reason = sw_format(out->arena, "%.2000s", err->message);
        return sw_fail(err, SW_EINPUT, "%s cannot express this plan: %s. Plan again with --for %s",
                       framework->name, reason, framework->name);
    }
    write(out, &(sw_export_context){
                   sharding, &plan->cluster, &space, sw_constraints_of(&space)->structure,
                   sw_constraints_of(&space)->degrees, globals,
                   sw_list_styles(out->arena, &space, sharding), sw_graph_microbatches(graph),
                   main_dtype(graph), policies_by_layer(out->arena, sharding),
                   main_dtype(graph) == SW_F32 && sw_cluster_assumes_tf32(&plan->cluster),
                   plan->job.dtype == SW_FP8 && plan->cluster.matrix_flops_8 > 0, &plan->job});
    return SW_OK;
}

int sw_chunk_start(const sw_export_context *plan, int chunk)
{
    const sw_pipeline *pipeline = &plan->sharding->pipeline;
    return chunk == sw_pipeline_chunks(pipeline) ? plan->structure->layer_count
           : chunk ? sw_stack_position(plan->structure, pipeline->starts[chunk - 1])
                   : 0;
}

const char *sw_torch_schedule_name(sw_arena *arena, const sw_pipeline *pipeline)
{
    const sw_schedule *schedule = sw_pipeline_schedule(pipeline);
    /* Its ZeroBubble has this name even with one chunk a stage, and its V schedules never do. */
    const bool is_interleaved =
        !schedule->interleave && (pipeline->interleave > 1 || schedule->splits_backward);
    return sw_format(arena, "%s%s", is_interleaved ? "Interleaved" : "", schedule->title);
}

void sw_write_torch_environment(sw_text *out, const sw_export_context *plan)
{
    if (plan->needs_tf32)
        sw_text_add(out, "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1\n");
}

void sw_write_megatron_environment(sw_text *out, const sw_export_context *plan)
{
    if (plan->degrees.tensor * plan->degrees.context >
        1) /* before Blackwell, it will not start otherwise */
        sw_text_add(out, "CUDA_DEVICE_MAX_CONNECTIONS=1\n");
    sw_write_torch_environment(out, plan);
}
