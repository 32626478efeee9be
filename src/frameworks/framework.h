/* framework.h - what each framework can express.
 *
 * All of them arrange a stage's devices in the same way: major axes that split the batch, perhaps
 * one that splits the sequence, and a minor one that splits weight matrices by column or by row.
 * They differ in the features below. One description serves both the search, which keeps to it, and
 * the export, which checks it.
 */
#ifndef SW_FRAMEWORKS_FRAMEWORK_H
#define SW_FRAMEWORKS_FRAMEWORK_H

#include "plan/pipeline.h"
#include "space/configurations.h"

typedef enum {
    SW_NEEDS_MODULES = 1 << 0,      /* only a layer that is a module of its own can be split */
    SW_NEEDS_LAYERS_ALIKE = 1 << 1, /* and is named with * for its number, and stored [out, in] */
    SW_NEEDS_MEGATRON_LAYOUT = 1 << 2, /* it has only transformers, split as Megatron's are */
    SW_NEEDS_EVEN_SHARDS = 1 << 3,
    SW_NEEDS_WHOLE_OUTPUTS = 1 << 4,
    SW_RETURNS_OUTPUTS = 1 << 5, /* the search gathers them, except a cross-entropy's logits */
    SW_HAS_SEQUENCE_PARALLEL = 1 << 6,
    SW_HAS_FUSED_WEIGHTS = 1 << 7,  /* a fused QKV or gate is split within each of its parts */
    SW_HAS_INPUT_GATHERS = 1 << 8,  /* a matmul can all-gather its input along the tensor axis */
    SW_HAS_SHARED_INPUTS = 1 << 9,  /* matmuls add an input's gradients before reducing them */
    SW_HAS_HYBRID_SHARDS = 1 << 10, /* HSDP */
    SW_HAS_MIXED_ZERO = 1 << 11,    /* parameters may differ in their stage of ZeRO */
    SW_HAS_MIXED_RECOMPUTE = 1 << 12,

    SW_NEEDS_BF16 = 1 << 13, /* if any type of 16 bits */
    SW_NEEDS_UNTIED_STAGES = 1 << 14,
    SW_HAS_TENSOR_OVERLAP = 1 << 15,
    SW_HAS_SHARED_KV_HEADS = 1 << 16, /* the tensor axis may be a multiple of the KV heads */
    SW_HAS_FP8 = 1 << 17,
    SW_NEEDS_TRAINING = 1 << 18,
    SW_NEEDS_WHOLE_LAYERS = 1 << 19, /* it has no tensor axis */
    SW_HAS_CONTEXT_PARALLEL = 1 << 20,
    SW_NEEDS_ZERO_WITH_CONTEXT = 1 << 21, /* its FSDP always spans the context axis */
    SW_HAS_RING = 1 << 22,
    SW_HAS_EXPERTS = 1 << 23,             /* split by expert: see experts.h */
    SW_HAS_EXPERT_TENSOR = 1 << 24,       /* and by hidden unit */
    SW_NEEDS_INTERLEAVED_SPLIT = 1 << 25, /* with a weight pass, a stage has several chunks */
    SW_HAS_FINETUNING = 1 << 26,          /* adapters, stored weights and a choice of optimizer */
} sw_feature;

typedef enum {
    SW_ONE_PASS,
    SW_IN_A_LOOP,
    SW_IN_STAGES,
    SW_IN_SPLIT_STAGES, /* under a schedule that splits the backward pass */
    SW_STEP_FORMS
} sw_step_form;

typedef struct {
    const char *name;
    unsigned features;
    unsigned zeros[SW_STEP_FORMS]; /* ZeRO stages, as bits; 0 if it has no such step */
    unsigned recomputes;           /* sw_recompute, as bits */
    const char *schedules[5];      /* beside the default, up to a NULL; GPipe is not interleaved */

    /* What the user must do, since its export cannot, if a plan has that; or NULL. */
    const char *to_recompute, *to_accumulate, *to_quantise;

    unsigned offloads; /* the kinds that its export can turn on, for all tensors at once */

    sw_stack stack; /* how it spends memory, unless a recipe says otherwise */
} sw_framework;

enum {
    SW_TORCH,
    SW_TRANSFORMERS,
    SW_JAX,
    SW_MEGATRON,
    SW_TORCHTITAN,
    SW_DEEPSPEED,
    SW_ACCELERATE,
    SW_FRAMEWORKS
};

extern const sw_framework sw_frameworks[SW_FRAMEWORKS];

sw_status sw_framework_find(const sw_framework **out, const char *name, sw_error *err);

typedef SW_VEC(sw_parallel_degrees) sw_degrees_list;

static inline sw_axis sw_data_axis(const sw_parallel_degrees *degrees)
{
    return (sw_axis){degrees->tensor, degrees->data};
}

static inline sw_axis sw_batch_axis(const sw_parallel_degrees *degrees)
{
    return (sw_axis){degrees->tensor * degrees->context, degrees->data / degrees->context};
}

static inline sw_axis sw_context_axis(const sw_parallel_degrees *degrees)
{
    return (sw_axis){degrees->tensor, degrees->context};
}

static inline sw_axis sw_replica_axis(const sw_parallel_degrees *degrees)
{
    return (sw_axis){degrees->tensor * degrees->shards, degrees->data / degrees->shards};
}

static inline sw_axis sw_shard_axis(const sw_parallel_degrees *degrees)
{
    return (sw_axis){degrees->tensor, degrees->shards};
}

static inline sw_axis sw_tensor_axis(const sw_parallel_degrees *degrees)
{
    return (sw_axis){1, degrees->tensor};
}

sw_axes sw_degrees_axes(const sw_parallel_degrees *degrees);
sw_mesh sw_degrees_mesh(const sw_parallel_degrees *degrees);

/* The parallel degrees to try on one stage's network, given a mesh of it or NULL. Larger data axes
 * come first. */
sw_degrees_list sw_list_degrees(sw_arena *arena, const sw_framework *framework,
                                const sw_network *stage, const sw_mesh *given, int64_t batch);

sw_step_form sw_step_form_of(const sw_pipeline *pipeline, int microbatches);

/* Why the framework cannot run a step with these degrees, stages and micro-batches; or NULL. */
const char *sw_refuse_step(sw_arena *arena, const sw_framework *framework,
                           const sw_parallel_degrees *degrees, const sw_pipeline *pipeline,
                           int microbatches, int64_t batch);

#endif
