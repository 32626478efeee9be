/* Exports a plan for DeepSpeed and for Accelerate's FSDP, which split only the batch, and take a
 * plan as a configuration file. */
#include <inttypes.h>

#include "base/json.h"
#include "export/frameworks.h"
#include "passes/microbatch.h"
#include "plan/offload.h"

/* Of one micro-batch, on one device. */
static int64_t own_samples(const sw_export_context *plan)
{
    return sw_graph_batch(plan->sharding->sgraph->graph) / plan->degrees.data;
}

static bool has_no_master(const sw_export_context *plan)
{
    return sw_optimizer_or_default(plan->job->optimizer)->has_no_master && plan->dtype == SW_BF16;
}

static void add_offload(sw_arena *arena, json_t *zero, const char *key)
{
    json_t *offload = sw_json_set(arena, zero, key, json_object());
    sw_json_set(arena, offload, "device", json_string("cpu"));
    sw_json_set(arena, offload, "pin_memory", json_true());
}

/* Stage 0 has neither master weights in bf16 nor gradients that are wider than the weights. Asked
 * for both, stage 1 keeps its masters and moments in float32 regardless. */
static int least_stage(const sw_export_context *plan)
{
    return has_no_master(plan) + (plan->dtype != SW_F32 && sw_sums_in_f32(plan));
}

/* ZeRO refuses an optimizer that is not on its list. When it offloads, it also wants DeepSpeed's
 * own Adam, which Accelerate then puts in the place of SGD without a word. */
static void allow_optimizer(sw_arena *arena, json_t *root, const sw_export_context *plan)
{
    const sw_optimizer_spec *optimizer = sw_optimizer_or_default(plan->job->optimizer);
    if (!optimizer->moments || optimizer->moment_bytes > 0)
        sw_json_set(arena, root, "zero_allow_untested_optimizer", json_true());
    if (!optimizer->moments && plan->globals.offloads)
        sw_json_set(arena, root, "zero_force_ds_cpu_optimizer", json_false());
}

/* On one device a stage splits nothing, but these settings still need one. */
static void add_zero(sw_arena *arena, json_t *zero, const sw_export_context *plan)
{
    const unsigned offloads = plan->globals.offloads;
    const int stage = offloads & SW_HOST_PARAMETERS ? 3
                      : offloads && plan->degrees.data == 1
                          ? 2
                          : SW_MAX(plan->globals.zero, least_stage(plan));
    sw_json_set(arena, zero, "stage", json_integer(stage));
    if (stage)
        sw_json_set(arena, zero, "overlap_comm", json_true());
    if (offloads && sw_updates_on_host(sw_optimizer_or_default(plan->job->optimizer)))
        add_offload(arena, zero, "offload_optimizer");
    if (offloads & SW_HOST_PARAMETERS)
        add_offload(arena, zero, "offload_param");
}

void sw_write_deepspeed(sw_text *out, const sw_export_context *plan)
{
    sw_arena *arena = out->arena;
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "train_batch_size",
                json_integer(own_samples(plan) * plan->degrees.data * plan->microbatches));
    sw_json_set(arena, root, "train_micro_batch_size_per_gpu", json_integer(own_samples(plan)));
    sw_json_set(arena, root, "gradient_accumulation_steps", json_integer(plan->microbatches));
    if (plan->dtype == SW_BF16 || plan->dtype == SW_F16) {
        const char *type = plan->dtype == SW_BF16 ? "bf16" : "fp16",
                   *summed = sw_sums_in_f32(plan) ? "fp32" : type;
        json_t *precision = sw_json_set(arena, root, type, json_object());
        sw_json_set(arena, precision, "enabled", json_true());
        if (has_no_master(plan)) {
            sw_json_set(arena, precision, "bf16_master_weights_and_grads", json_true());
            sw_json_set(arena, precision, "bf16_optimizer_states", json_true());
        }
        /* Its gradients could otherwise take twice the memory and the traffic that were planned. */
        sw_json_set(arena, sw_json_set(arena, root, "data_types", json_object()),
                    "grad_accum_dtype", json_string(summed));
        sw_json_set(arena, root, "communication_data_type", json_string(summed));
    }
    add_zero(arena, sw_json_set(arena, root, "zero_optimization", json_object()), plan);
    allow_optimizer(arena, root, plan);
    sw_text_add(out, "%s", sw_json_text(arena, root, 2));
}

void sw_write_accelerate(sw_text *out, const sw_export_context *plan)
{
    const sw_parallel_degrees *degrees = &plan->degrees;
    const int node = plan->cluster->network.level[0].devices;
    sw_text_add(out,
                "# A Shardwright plan for Accelerate. The batch of each process is %" PRId64 ".\n",
                own_samples(plan));
    if (plan->microbatches > 1)
        sw_text_add(out, "# Accumulate gradients over %d batches, with sync_each_batch=True.\n",
                    plan->microbatches);
    if (has_no_master(plan))
        sw_text_add(out, "# Load the model in bfloat16: the plan has no master weights.\n");
    sw_text_add(out,
                "compute_environment: LOCAL_MACHINE\n"
                "distributed_type: FSDP\n"
                "num_machines: %d\n"
                "num_processes: %d\n"
                "mixed_precision: '%s'\n"
                "fsdp_config:\n"
                "  fsdp_version: 2\n"
                "  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP\n"
                "  fsdp_reshard_after_forward: %s\n"
                "  fsdp_activation_checkpointing: %s\n"
                "  fsdp_state_dict_type: SHARDED_STATE_DICT\n",
                (degrees->data + node - 1) / node, degrees->data,
                has_no_master(plan)      ? "no"
                : plan->dtype == SW_BF16 ? "bf16"
                : plan->dtype == SW_F16  ? "fp16"
                                         : "no",
                plan->globals.zero == 3 ? "true" : "false",
                plan->globals.recompute == SW_RECOMPUTE_FULL ? "true" : "false");
    if (plan->globals.offloads & SW_HOST_PARAMETERS)
        sw_text_add(out, "  fsdp_offload_params: true\n");
    if (plan->globals.offloads & SW_HOST_ACTIVATIONS)
        sw_text_add(out, "  fsdp_activation_checkpointing_offload: true\n");
    if (degrees->shards < degrees->data)
        sw_text_add(out,
                    "parallelism_config:\n"
                    "  parallelism_config_dp_replicate_size: %d\n"
                    "  parallelism_config_dp_shard_size: %d\n",
                    degrees->data / degrees->shards, degrees->shards);
}
