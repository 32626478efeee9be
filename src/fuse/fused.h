/* fused.h - an SPMD program after operator fusion: its kernels and collectives in execution order,
 * and the buffers that they use.
 *
 * A plan's time and memory are estimated on this form, and it is what the runtime executes. */
#ifndef SW_FUSE_FUSED_H
#define SW_FUSE_FUSED_H

#include "spmd/program.h"

typedef struct sw_fusion_group sw_fusion_group;

/* A task is a fused kernel or an instruction; the other pointer is NULL. The instructions are the
 * program's loads, moves (resharding steps), sends, receives and optimizer updates. */
typedef struct {
    const sw_instruction *instruction;
    const sw_fusion_group *kernel;
    sw_pass_kind pass;
    int chunk;
    int room; /* only of a ring's kernel: the buffer that it works in */
} sw_task;

typedef enum {
    SW_PARAMETERS,
    SW_GRADIENTS,
    SW_OPTIMIZER,
    SW_ACTIVATIONS, /* saved for a later pass */
    SW_TEMPORARIES,
    SW_INPUTS_AND_OUTPUTS, /* and constants */

    /* No buffer has these kinds: see cost/overheads.h. */
    SW_UPDATE_TEMPORARIES,
    SW_BUCKETS,
    SW_WORKSPACES,
    SW_COMMUNICATORS,
    SW_SLACK,
    SW_EAGER_MARGIN,
    SW_MEMORY_KINDS
} sw_memory_kind;

/* A buffer holds a dense shard, and is live from task `first` to task `last`; a resident one is
 * always live. If a per-micro-batch pass writes it, each micro-batch in flight has its own copy. */
typedef struct {
    const sw_value *value; /* for a kernel's own intermediate, the value that it helps to make */
    const sw_layout *layout;
    const sw_shape *shape;
    sw_dtype dtype;
    int element_bytes; /* more than the type's, for an optimizer's state */
    sw_memory_kind kind;
    int first, last, chunk;
    bool is_resident;
    double share; /* of the shard that an estimate counts: experts hold only their own tokens */
} sw_buffer;

/* A micro-batch's *position* is a number from 0 to 3: 1 if it is the first, plus 2 if it is the
 * last. These are sets of positions. */
enum { SW_POSITIONS = 4, SW_FIRST_POSITION = 0xA, SW_LAST_POSITION = 0xC, SW_EVERY_POSITION = 0xF };

static inline int sw_position(int64_t microbatch, int microbatches)
{
    return (microbatch == 0) + 2 * (microbatch == microbatches - 1);
}

/* Memory that a training stack takes or frees, beside the buffers, as a task starts or ends in some
 * positions. With SW_NONE for the task, it is resident on the chunk's stage. */
typedef struct {
    double bytes;
    sw_memory_kind kind;
    unsigned positions;
    int task, chunk;
    bool is_after;
} sw_memory_change;

typedef struct {
    const sw_program *program;
    SW_VEC(sw_task) tasks;
    SW_VEC(sw_buffer) buffers;
    int *buffer_of;                   /* by value; SW_NONE for one that never leaves a kernel */
    SW_VEC(sw_memory_change) changes; /* only an estimate has any */
} sw_fused;

/* `patterns` is a bit set of fusion patterns, numbered as in sw_pattern_name. A cluster names the
 * set that applies to it. */
#define SW_ALL_PATTERNS (~SW_AROUND_LIBRARIES)

/* Among `patterns`: nothing merges with what a GPU's libraries run. See fuse/library.h. */
#define SW_AROUND_LIBRARIES (1U << 31)

sw_fused sw_fuse(sw_arena *arena, const sw_program *program, unsigned patterns);

/* The name of a fusion pattern; NULL past the last. */
const char *sw_pattern_name(int index);

/* The pass of ring attention that a task's kernel is; NULL for any other kernel, and for none. */
const sw_instruction *sw_kernel_ring(const sw_fusion_group *kernel);

int64_t sw_buffer_bytes(const sw_buffer *buffer, int device);

#endif
