#include "frameworks/framework.h"

#include <string.h>

#include "plan/offload.h"

enum { MOST_NODES_IN_A_TENSOR_AXIS = 4, MOST_CONTEXT = 16 };

#define BIT(number) (1U << (number))
#define ANY_ZERO (BIT(0) | BIT(1) | BIT(2) | BIT(3))
#define ANY_RECOMPUTE (BIT(SW_RECOMPUTE_POLICIES) - 1)
#define AS_MEGATRON                                                                                \
    (SW_NEEDS_TRAINING | SW_NEEDS_MEGATRON_LAYOUT | SW_HAS_CONTEXT_PARALLEL |                      \
     SW_HAS_SEQUENCE_PARALLEL | SW_HAS_FUSED_WEIGHTS | SW_HAS_INPUT_GATHERS |                      \
     SW_HAS_SHARED_INPUTS | SW_HAS_EXPERTS)

/* PyTorch, uncompiled. docs/reference/stacks.md has the source of each framework's stack. */
#define EAGER(loss, weights)                                                                       \
    [SW_STACK_LOSS] = (loss), [SW_STACK_ELEMENTWISE] = SW_EAGER_ELEMENTWISE,                       \
    [SW_STACK_WEIGHTS] = (weights)

/* Those of torch.distributed.pipelining. */
#define TORCH_SCHEDULES                                                                            \
    {                                                                                              \
        "gpipe", "zero-bubble", "zero-bubble-v", "dualpipe-v"                                      \
    }

/* The ZeRO stages are by sw_step_form. */
const sw_framework sw_frameworks[SW_FRAMEWORKS] = {
    [SW_TORCH] = {"torch",
                  SW_NEEDS_MODULES | SW_RETURNS_OUTPUTS | SW_HAS_SEQUENCE_PARALLEL |
                      SW_HAS_FUSED_WEIGHTS | SW_HAS_INPUT_GATHERS | SW_HAS_SHARED_INPUTS |
                      SW_HAS_HYBRID_SHARDS | SW_HAS_MIXED_RECOMPUTE,
                  {ANY_ZERO, ANY_ZERO, ANY_ZERO, BIT(0) | BIT(1)},
                  ANY_RECOMPUTE,
                  TORCH_SCHEDULES,
                  .stack = {{EAGER(SW_NARROW_LOSS, SW_FSDP_WEIGHTS), [SW_STACK_PEAK] =
                                                                         SW_TENSORS_PEAK}}},
    [SW_TRANSFORMERS] = {"transformers",
                         SW_NEEDS_MODULES | SW_NEEDS_LAYERS_ALIKE | SW_NEEDS_WHOLE_OUTPUTS |
                             SW_RETURNS_OUTPUTS | SW_HAS_HYBRID_SHARDS,
                         {BIT(0) | BIT(3)},
                         BIT(SW_RECOMPUTE_NONE),
                         .stack = {{EAGER(SW_WHOLE_LOSS, 0)}}},
    [SW_JAX] = {"jax",
                SW_NEEDS_EVEN_SHARDS | SW_HAS_INPUT_GATHERS | SW_HAS_SHARED_INPUTS |
                    SW_HAS_HYBRID_SHARDS | SW_HAS_MIXED_ZERO | SW_HAS_MIXED_RECOMPUTE |
                    SW_HAS_TENSOR_OVERLAP,
                {ANY_ZERO, ANY_ZERO},
                ANY_RECOMPUTE},
    /* What Megatron calls selective is the recomputing of attention's scores, which a fused
     * attention does anyway. */
    [SW_MEGATRON] =
        {"megatron",
         AS_MEGATRON | SW_HAS_FP8 | SW_HAS_TENSOR_OVERLAP | SW_HAS_SHARED_KV_HEADS | SW_HAS_RING |
             SW_HAS_EXPERT_TENSOR,
         {BIT(0) | BIT(1), BIT(0) | BIT(1), BIT(0) | BIT(1)},
         BIT(SW_RECOMPUTE_NONE) | BIT(SW_RECOMPUTE_FULL),
         .stack =
             {{[SW_STACK_LOSS] = SW_SPLIT_LOSS, [SW_STACK_ELEMENTWISE] = SW_FUSED_ELEMENTWISE}}},
    /* In a micro-batch loop, torchtitan's weights stay gathered only while gradients stay whole; in
     * a pipeline both do. */
    [SW_TORCHTITAN] =
        {"torchtitan",
         AS_MEGATRON | SW_NEEDS_ZERO_WITH_CONTEXT | SW_NEEDS_BF16 | SW_NEEDS_UNTIED_STAGES |
             SW_HAS_HYBRID_SHARDS | SW_HAS_FP8 | SW_NEEDS_INTERLEAVED_SPLIT,
         {ANY_ZERO, BIT(0) | BIT(1) | BIT(3), BIT(0) | BIT(1), BIT(0) | BIT(1)},
         ANY_RECOMPUTE,
         TORCH_SCHEDULES,
         .to_quantise =
             "The only fp8 that torchtitan has is MXFP8, which needs Blackwell GPUs and a nightly "
             "torchao. On any other GPU it refuses to start, so plan with --dtype bf16.",
         .stack = {{EAGER(SW_SPLIT_LOSS, SW_FSDP_WEIGHTS)}}},
    [SW_DEEPSPEED] = {"deepspeed",
                      SW_NEEDS_TRAINING | SW_NEEDS_WHOLE_LAYERS | SW_HAS_FINETUNING,
                      {ANY_ZERO, ANY_ZERO},
                      BIT(SW_RECOMPUTE_NONE) | BIT(SW_RECOMPUTE_FULL),
                      .to_recompute =
                          "The plan recomputes every layer, which DeepSpeed's file cannot turn on. "
                          "Checkpoint each layer yourself, as with "
                          "gradient_checkpointing_enable(), or it may not fit.",
                      .offloads = SW_HOST_OPTIMIZER | SW_HOST_PARAMETERS,
                      .stack = {{EAGER(SW_WHOLE_LOSS, SW_DEEPSPEED_WEIGHTS)}}},
    /* Without FSDP, Accelerate keeps and reduces float32 weights, which no plan in 16 bits does. */
    [SW_ACCELERATE] =
        {"accelerate",
         SW_NEEDS_TRAINING | SW_NEEDS_WHOLE_LAYERS | SW_HAS_HYBRID_SHARDS | SW_HAS_FINETUNING,
         {BIT(2) | BIT(3), BIT(3)},
         BIT(SW_RECOMPUTE_NONE) | BIT(SW_RECOMPUTE_FULL),
         .to_accumulate =
             "The plan reduces each micro-batch's gradients, which Accelerate's file cannot ask "
             "for. "
             "Accumulate with sync_each_batch=True, or every device keeps them whole.",
         .offloads = SW_HOST_PARAMETERS | SW_HOST_ACTIVATIONS,
         .stack = {{EAGER(SW_WHOLE_LOSS, SW_FSDP_WEIGHTS)}}},
};

sw_status sw_framework_find(const sw_framework **out, const char *name, sw_error *err)
{
    const char *names[SW_FRAMEWORKS + 1] = {0};
    for (int i = 0; i < SW_FRAMEWORKS; i++)
        names[i] = sw_frameworks[i].name;
    const int found = sw_word_index(name, names);
    if (found < 0)
        return sw_fail_unknown(err, "framework", name, names);
    *out = &sw_frameworks[found];
    return SW_OK;
}

sw_axes sw_degrees_axes(const sw_parallel_degrees *degrees)
{
    const bool has_context = degrees->context > 1; /* and then no hybrid shards */
    const sw_axis all[] = {has_context ? sw_batch_axis(degrees) : sw_replica_axis(degrees),
                           has_context ? sw_context_axis(degrees) : sw_shard_axis(degrees),
                           sw_tensor_axis(degrees)};
    sw_axes axes = {0};
    for (int i = 0; i < SW_COUNT(all); i++)
        if (all[i].size > 1)
            axes.axis[axes.count++] = all[i];
    axes.data_axes = axes.count - (degrees->tensor > 1) - has_context;
    return axes;
}

sw_mesh sw_degrees_mesh(const sw_parallel_degrees *degrees)
{
    const bool is_hybrid = degrees->shards < degrees->data;
    const char *const names[] = {"dp", is_hybrid ? "fsdp" : "dp", "cp", "tp"};
    const int sizes[] = {degrees->data / degrees->shards, degrees->shards / degrees->context,
                         degrees->context, degrees->tensor};
    sw_mesh mesh = {0};
    for (int i = 0; i < SW_COUNT(sizes); i++)
        if (sizes[i] > 1) {
            mesh.name[mesh.count] = names[i];
            mesh.size[mesh.count++] = sizes[i];
        }
    return mesh.count ? mesh : (sw_mesh){1, {"dp"}, {1}};
}

/* The degrees of a given mesh. Unless its name decides, the last axis is tried both as a data axis
 * and as the tensor axis. */
static sw_degrees_list degrees_of_mesh(sw_arena *arena, const sw_framework *framework,
                                       const sw_mesh *mesh)
{
    const int devices = sw_mesh_devices(mesh), last = mesh->count - 1;
    const bool has_context = framework->features & SW_HAS_CONTEXT_PARALLEL;
    sw_degrees_list list = {0};
    for (int splits_weights = 0; splits_weights <= 1; splits_weights++) {
        const int tensor = splits_weights ? mesh->size[last] : 1, data = devices / tensor,
                  minor = last >= splits_weights ? mesh->size[last - splits_weights] : 1;
        if (splits_weights ? sw_ends_with(mesh->name[last], "dp") ||
                                 (has_context && !strcmp(mesh->name[last], "cp"))
                           : !strcmp(mesh->name[last], "tp"))
            continue;
        const int context =
            has_context && minor > 1 && !strcmp(mesh->name[last - splits_weights], "cp") ? minor
                                                                                         : 1;
        SW_PUSH(arena, list, (sw_parallel_degrees){data, data, tensor, context});
        if (framework->features & SW_HAS_HYBRID_SHARDS && minor > context && minor < data)
            SW_PUSH(arena, list, (sw_parallel_degrees){data, minor, tensor, 1});
    }
    return list;
}

/* The sequence is worth splitting only when samples are too few to go round. */
static void add_contexts(sw_degrees_list *list, sw_arena *arena, const sw_network *stage,
                         int64_t batch)
{
    const int devices = sw_network_devices(stage), node = stage->level[0].devices;
    for (int tensor = 1; tensor <= node; tensor++)
        for (int context = 2; context <= MOST_CONTEXT && node % tensor == 0; context *= 2)
            if (devices % (tensor * context) == 0 && batch % (devices / tensor / context) == 0)
                SW_PUSH(arena, *list,
                        (sw_parallel_degrees){devices / tensor, devices / tensor, tensor, context});
}

sw_degrees_list sw_list_degrees(sw_arena *arena, const sw_framework *framework,
                                const sw_network *stage, const sw_mesh *given, int64_t batch)
{
    const int devices = sw_network_devices(stage), node = stage->level[0].devices;
    sw_degrees_list list = {0};
    if (given)
        return degrees_of_mesh(arena, framework, given);
    const int widest = framework->features & SW_NEEDS_WHOLE_LAYERS ? 1 : devices;
    for (int tensor = 1; tensor <= widest; tensor++) {
        const int data = devices / tensor, near = node / tensor;
        const bool is_useful = tensor <= node ? node % tensor == 0
                                              : tensor % node == 0 &&
                                                    tensor <= MOST_NODES_IN_A_TENSOR_AXIS * node &&
                                                    batch * node < devices;
        if (devices % tensor || (batch % data && widest > 1) || (!is_useful && list.count))
            continue;
        SW_PUSH(arena, list, (sw_parallel_degrees){data, data, tensor, 1});
        if (framework->features & SW_HAS_HYBRID_SHARDS && near > 1 && near < data &&
            data % near == 0)
            SW_PUSH(arena, list, (sw_parallel_degrees){data, near, tensor, 1});
    }
    if (framework->features & SW_HAS_CONTEXT_PARALLEL && batch < devices)
        add_contexts(&list, arena, stage, batch);

    return list;
}

sw_step_form sw_step_form_of(const sw_pipeline *pipeline, int microbatches)
{
    if (pipeline->stages > 1)
        return sw_pipeline_schedule(pipeline)->splits_backward ? SW_IN_SPLIT_STAGES : SW_IN_STAGES;
    return microbatches > 1 ? SW_IN_A_LOOP : SW_ONE_PASS;
}

static const char *refuse_schedule(sw_arena *arena, const sw_framework *framework,
                                   const sw_pipeline *pipeline, int microbatches)
{
    const sw_schedule *schedule = sw_pipeline_schedule(pipeline);
    const int rounds = SW_MAX(microbatches / pipeline->stages, 1);
    if (!framework->zeros[SW_IN_STAGES])
        return "it has no pipelines";
    if (schedule == sw_schedules)
        return NULL;
    if (sw_word_index(schedule->name, framework->schedules) < 0)
        return sw_format(arena, "it has no %s schedule", schedule->title);
    if (!schedule->splits_backward && pipeline->interleave > 1)
        return sw_format(arena, "it does not interleave %s", schedule->title);
    if (!schedule->splits_backward || pipeline->interleave > 1)
        return NULL;
    if (framework->features & SW_NEEDS_INTERLEAVED_SPLIT)
        return sw_format(arena, "it has %s only with an interleave", schedule->title);
    return microbatches % rounds
               ? sw_format(arena, "its %s takes the %d micro-batches in %d equal rounds",
                           schedule->title, microbatches, rounds)
               : NULL;
}

const char *sw_refuse_step(sw_arena *arena, const sw_framework *framework,
                           const sw_parallel_degrees *degrees, const sw_pipeline *pipeline,
                           int microbatches, int64_t batch)
{
    const sw_step_form form = sw_step_form_of(pipeline, microbatches);
    const char *reason =
        pipeline->stages > 1 ? refuse_schedule(arena, framework, pipeline, microbatches) : NULL;
    if (pipeline->stride)
        return "its stages must be the mesh's first axis";
    if (degrees->tensor > 1 && framework->features & SW_NEEDS_WHOLE_LAYERS)
        return "it has no tensor axis";
    if (degrees->context > 1 && !(framework->features & SW_HAS_CONTEXT_PARALLEL))
        return "it has no context parallelism";
    if (degrees->context > 1 && degrees->shards < degrees->data)
        return "with a context axis, its shards must span all replicas";
    if (reason || !framework->zeros[form])
        return reason ? reason : "it has no micro-batches";
    if (microbatches < pipeline->stages)
        return "it needs a micro-batch for each stage";
    if (batch % ((int64_t)microbatches * sw_batch_axis(degrees).size))
        return "it needs the same number of samples on each replica";
    if (degrees->shards < degrees->data && !(framework->features & SW_HAS_HYBRID_SHARDS))
        return "it spreads optimizer state over all replicas or none";
    return NULL;
}
