/* job.h - the workload: a model's bound sizes, its type, and whether and how it is trained. With
 * the model file, it decides the graph. */
#ifndef SW_GRAPH_JOB_H
#define SW_GRAPH_JOB_H

#include "base/text.h"
#include "graph/stack.h"
#include "graph/storage.h"

typedef struct {
    const char *name;
    int64_t size;
} sw_binding;

typedef SW_VEC(sw_binding) sw_bindings;

/* The value that a scalar input is fixed at. */
typedef struct {
    const char *name;
    double number;
} sw_fixed_value;

typedef SW_VEC(sw_fixed_value) sw_fixed_values;

/* How attention runs: fused, as in FlashAttention; or with its scores materialised, and then saved
 * or recomputed for the backward pass. */
typedef enum { SW_FUSED_ATTENTION, SW_STORED_ATTENTION, SW_RECOMPUTED_ATTENTION } sw_attention_form;

/* A plan file names operators as they are after import and the passes, so the set of passes has a
 * version. A new pattern or a changed translation that renames, adds or drops a node goes in a new
 * set, and a plan is read with the set that it was made with. */
enum { SW_NEWEST_PASS_SET = 2 };

typedef struct {
    int64_t rank;       /* 0 for no adapters */
    sw_strings targets; /* globs; with none, every hidden linear layer */
} sw_lora;

enum { SW_MOST_LORA_RANK = 1 << 16 };

typedef struct {
    sw_bindings dims;
    sw_dtype dtype; /* SW_NO_DTYPE keeps the file's types */
    bool train;
    const char *loss; /* an output's name, "cross-entropy", or NULL for the default */
    sw_strings freeze;
    sw_lora lora;
    const sw_storage_type *weights;     /* of frozen linear layers; NULL leaves it to the model */
    const sw_optimizer_spec *optimizer; /* NULL for the default */
    sw_attention_form attention;
    int64_t document; /* the length of the documents that a sequence is packed with; or 0 */
    double imbalance; /* the busiest device's routed tokens over the mean; 0 stands for 1 */
    int pass_set;     /* 0 stands for the newest */
    sw_fixed_values values;
    bool weights_decide_sizes; /* the graph serves one run, which changes no weight */
    sw_stack stack;
} sw_job;

/* The type that the job's float tensors are stored in. */
static inline sw_dtype sw_job_tensor_dtype(const sw_job *job)
{
    return job->dtype == SW_FP8 ? SW_BF16 : job->dtype;
}

static inline int sw_job_pass_set(const sw_job *job)
{
    return job->pass_set ? job->pass_set : SW_NEWEST_PASS_SET;
}

#endif
