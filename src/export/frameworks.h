/* frameworks.h - the targets that execute a plan, each of which can express only some plans.
 *
 * A writer gets a plan that has been checked against its framework, so it cannot fail.
 */
#ifndef SW_EXPORT_FRAMEWORKS_H
#define SW_EXPORT_FRAMEWORKS_H

#include "export/export.h"
#include "frameworks/conform.h"

typedef struct {
    const sw_sharding *sharding;
    const sw_cluster *cluster;
    const sw_space *space;
    const sw_model_structure *structure;
    sw_parallel_degrees degrees;
    sw_global_settings globals;
    sw_styled_units units;
    int microbatches;
    sw_dtype dtype;       /* of the largest parameter */
    const int *recompute; /* by layer */
    bool needs_tf32;      /* to run its products as fast as they were estimated */
    bool needs_fp8;
    const sw_job *job;
} sw_export_context;

typedef void sw_framework_writer(sw_text *out, const sw_export_context *plan);

sw_framework_writer sw_write_torch, sw_write_transformers, sw_write_jax, sw_write_megatron,
    sw_write_torchtitan, sw_write_deepspeed, sw_write_accelerate;

/* For the targets whose format cannot set them: the variables that a launch needs, as NAME=VALUE
 * lines. */
sw_framework_writer sw_write_torch_environment, sw_write_megatron_environment;

/* For PATH.finetune.json. */
sw_framework_writer sw_write_peft_settings;

/* Fails, naming the node, if the framework cannot express the plan. */
sw_status sw_export_checked(sw_text *out, const sw_plan *plan, const sw_framework *framework,
                            sw_framework_writer *write, sw_error *err);

/* As Python, for PyTorch. It leaves the CPU's products exact. */
#define SW_ENABLE_TF32 "torch.backends.cuda.matmul.allow_tf32 = True  # as the plan assumes\n"

/* The place in the stack of a chunk's first layer; its length for the chunk after the last. */
int sw_chunk_start(const sw_export_context *plan, int chunk);

/* The schedule's name in torch.distributed.pipelining. */
const char *sw_torch_schedule_name(sw_arena *arena, const sw_pipeline *pipeline);

/* Whether the plan's recipe has gradients add up in float32. */
static inline bool sw_sums_in_f32(const sw_export_context *plan)
{
    return plan->sharding->sgraph->graph->stack.value[SW_STACK_GRADIENTS] == SW_F32_GRADIENTS;
}

#endif
