/* Exports a plan for Megatron-LM and torchtitan, which bring their own models and take a plan as
 * parallel degrees and switches. */
#include <inttypes.h>

#include "export/frameworks.h"

/* The shape of one micro-batch's tokens, over all replicas. */
static const sw_shape *tokens(const sw_export_context *plan)
{
    return &plan->structure->tokens->shape;
}

static void write_megatron_stages(sw_text *out, const sw_export_context *plan)
{
    const int chunks = sw_pipeline_chunks(&plan->sharding->pipeline);
    sw_text_add(out, "--pipeline-model-parallel-layout E");
    for (int chunk = 0; chunk < chunks; chunk++) {
        for (int i = sw_chunk_start(plan, chunk); i < sw_chunk_start(plan, chunk + 1); i++)
            sw_text_add(out, "t");
        sw_text_add(out, chunk + 1 < chunks ? "|" : "L\n");
    }
}

/* One word if all layers are alike, and else one for each. */
static void write_megatron_context(sw_text *out, const sw_export_context *plan)
{
    const sw_strategy_graph *sgraph = plan->sharding->sgraph;
    sw_strings forms = {0};
    int rings = 0, last = SW_NONE;
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_site *at = &sgraph->sites.at[site];
        if (!at->is_operator || at->node->op->kind != SW_OP_ATTENTION || at->layer == last ||
            at->layer == SW_NONE)
            continue;
        const bool is_ring = plan->sharding->choice[site].layout->is_ring;
        SW_PUSH(out->arena, forms, is_ring ? "p2p" : "all_gather");
        rings += is_ring;
        last = at->layer;
    }
    if (!rings || rings == forms.count)
        forms.count = 1;
    sw_text_add(out, "--context-parallel-size %d\n--cp-comm-type %s\n", plan->degrees.context,
                sw_join(out->arena, &forms, " "));
}

void sw_write_megatron(sw_text *out, const sw_export_context *plan)
{
    const sw_parallel_degrees *degrees = &plan->degrees;
    const int stages = sw_pipeline_stages(&plan->sharding->pipeline);
    sw_text_add(out,
                "--num-layers %d\n--seq-length %" PRId64 "\n--global-batch-size %" PRId64
                "\n--micro-batch-size %" PRId64
                "\n--tensor-model-parallel-size %d\n--pipeline-model-parallel-size %d\n",
                plan->structure->layer_count, tokens(plan)->dim[1],
                tokens(plan)->dim[0] * plan->microbatches,
                tokens(plan)->dim[0] / sw_batch_axis(degrees).size, degrees->tensor, stages);
    if (degrees->context > 1)
        write_megatron_context(out, plan);
    if (degrees->experts)
        sw_text_add(out,
                    "--num-experts %" PRId64
                    "\n--expert-model-parallel-size %d\n--expert-tensor-parallel-size %d\n",
                    sw_graph_experts(plan->sharding->sgraph->graph), degrees->experts,
                    degrees->expert_tensor);
    if (stages > 1)
        write_megatron_stages(out, plan);
    if (plan->globals.splits_sequence)
        sw_text_add(out, "--sequence-parallel\n");
    if (plan->globals.splits_sequence && plan->cluster->tensor_overlap > 0)
        sw_text_add(out, "--tp-comm-overlap\n");
    if (degrees->data > 1)
        sw_text_add(out, "--overlap-grad-reduce\n");
    if (plan->globals.zero)
        sw_text_add(out, "--use-distributed-optimizer\n--overlap-param-gather\n");
    if (plan->globals.recompute == SW_RECOMPUTE_FULL)
        sw_text_add(out, "--recompute-granularity full\n--recompute-method uniform\n"
                         "--recompute-num-layers 1\n");
    if (plan->dtype == SW_BF16) /* its gradients would otherwise take twice what was planned */
        sw_text_add(out, "--bf16\n%s", sw_sums_in_f32(plan) ? "" : "--grad-reduce-in-bf16\n");
    if (plan->dtype == SW_F16)
        sw_text_add(out, "--fp16\n%s",
                    sw_sums_in_f32(plan) ? "--accumulate-allreduce-grads-in-fp32\n" : "");
    if (plan->needs_fp8) /* as priced: one scale for each tensor, and the head in bf16 */
        sw_text_add(out, "--fp8-format hybrid\n--fp8-recipe tensorwise\n");
    if (plan->needs_fp8 && plan->globals.zero) /* or it would keep the weights in bf16 as well */
        sw_text_add(out, "--fp8-param-gather\n");
}

static void write_titan_stages(sw_text *out, const sw_export_context *plan)
{
    const sw_pipeline *pipeline = &plan->sharding->pipeline;
    const int chunks = sw_pipeline_chunks(pipeline);
    sw_text_add(out,
                "    pipeline_parallel_degree=%d,\n"
                "    pipeline_parallel_schedule=\"%s\",\n"
                "    num_pp_microbatches=%d,\n"
                "    pipeline_parallel_module_fqns_per_model_part=[\n",
                pipeline->stages, sw_torch_schedule_name(out->arena, pipeline), plan->microbatches);
    for (int chunk = 0; chunk < chunks; chunk++)
        sw_text_add(out, "        [%s*(f\"layers.{i}\" for i in range(%d, %d))%s],\n",
                    chunk ? "" : "\"tok_embeddings\", ", sw_chunk_start(plan, chunk),
                    sw_chunk_start(plan, chunk + 1),
                    chunk + 1 < chunks ? "" : ", \"norm\", \"lm_head\"");
    sw_text_add(out, "    ],\n");
}

/* As priced: the head and the routers stay in bf16. */
static void write_titan_converters(sw_text *out, const sw_export_context *plan)
{
    sw_text_add(out,
                "\n# Give these to build_model_config.\nconverters = [\n"
                "    quantization.MXFP8LinearConverter.Config(\n"
                "        fqns=[\"attention\", \"feed_forward\", \"shared_experts\"]\n    ),\n%s]\n",
                sw_graph_experts(plan->sharding->sgraph->graph)
                    ? "    quantization.MXFP8GroupedLinearConverter.Config(pad_multiple=128),\n"
                    : "");
}

void sw_write_torchtitan(sw_text *out, const sw_export_context *plan)
{
    static const char *const remats[] = {NULL, "DefaultActivationRematConfig",
                                         "FullActivationRematConfig"};
    const char *remat = remats[plan->globals.recompute],
               *dtype = plan->dtype == SW_BF16 ? "bfloat16" : "float32";
    const int zero = plan->globals.zero, shards = zero ? plan->degrees.shards : 1;
    const int64_t each = sw_shape_elements(tokens(plan));
    sw_text_add(
        out,
        "\"\"\"A Shardwright plan for torchtitan, on %d devices.\n\n"
        "In your recipe, pass these three to Trainer.Config under the same names, and give\n"
        "`parallelism` to build_model_config too.\n\"\"\"\n\n"
        "%sfrom torchtitan.config import TrainingConfig\n"
        "from torchtitan.config.parallelism import ParallelismConfig\n",
        sw_sharding_devices(plan->sharding), plan->needs_tf32 ? "import torch\n" : "");
    if (plan->degrees.context > 1)
        sw_text_add(out,
                    "from torchtitan.distributed.context_parallel import HeadTailCPLoadBalancer\n");
    if (plan->needs_fp8)
        sw_text_add(out, "from torchtitan.config.transform import quantization\n");
    if (remat)
        sw_text_add(out, "from torchtitan.distributed.activation_remat import %s\n", remat);
    if (plan->needs_tf32)
        sw_text_add(out, "\n" SW_ENABLE_TF32);
    sw_text_add(out,
                "\nparallelism = ParallelismConfig(\n"
                "    data_parallel_replicate_degree=%d,\n"
                "    data_parallel_shard_degree=%d,\n"
                "    fsdp_reshard_after_forward=\"%s\",\n"
                "    fsdp_defer_gradient_reduction=%s,\n"
                "    tensor_parallel_degree=%d,\n"
                "    enable_sequence_parallel=%s,\n",
                plan->degrees.data / shards, shards / plan->degrees.context,
                zero == 3 ? "always" : "never",
                zero < 2 && plan->microbatches > 1 ? "True" : "False", plan->degrees.tensor,
                plan->globals.splits_sequence ? "True" : "False");
    if (plan->degrees.context > 1)
        sw_text_add(
            out,
            "    context_parallel_degree=%d,  # the model needs a ContextParallelTransform too\n"
            "    context_parallel_load_balancer=HeadTailCPLoadBalancer.Config(),\n",
            plan->degrees.context);
    if (plan->degrees.experts > 1)
        sw_text_add(out, "    expert_parallel_degree=%d,\n", plan->degrees.experts);
    if (plan->sharding->pipeline.stages > 1)
        write_titan_stages(out, plan);
    sw_text_add(
        out,
        ")\n\ntraining = TrainingConfig(\n"
        "    num_tokens_per_microbatch_per_dp_rank=%" PRId64 ",\n"
        "    num_tokens_per_train_step=%" PRId64 ",\n"
        "    max_context_length=%" PRId64 ",\n"
        "    mixed_precision_param=\"%s\",\n"
        "    mixed_precision_reduce=\"%s\",\n"
        "%s)\n\nactivation_remat = %s%s\n",
        each / sw_batch_axis(&plan->degrees).size, each * plan->microbatches, tokens(plan)->dim[1],
        dtype, sw_sums_in_f32(plan) ? "float32" : dtype,
        plan->degrees.experts > 1
            ? "    disable_cuda_graphs=True,  # a dispatch that drops no token has no fixed shape\n"
            : "",
        remat ? remat : "None", remat ? "()" : "");
    if (plan->needs_fp8)
        write_titan_converters(out, plan);
}
