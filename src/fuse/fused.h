/* fused.h - a program as the kernels and collectives that run, in order, and the memory they use.
 *
 * A plan's time and memory are those of this form, and it is what the runtime executes.
 */
#ifndef SW_FUSE_FUSED_H
#define SW_FUSE_FUSED_H

#include "spmd/program.h"

typedef struct sw_fusion_group sw_fusion_group;

/* One of the two is set. The instructions are the program's loads, moves, sends, receives and
 * updates. */
typedef struct {
    const sw_instruction *instruction;
    const sw_fusion_group *kernel;
    sw_pass_kind pass;
    int chunk;
} sw_task;

typedef enum {
    SW_PARAMETERS,
    SW_GRADIENTS,
    SW_OPTIMIZER,
    SW_ACTIVATIONS, /* kept for the backward pass */
    SW_TEMPORARIES,
    SW_INPUTS_AND_OUTPUTS, /* and constants */
    SW_MEMORY_KINDS
} sw_memory_kind;

/* A dense shard, held from the task `first` to `last`. One that is resident is held throughout. Of
 * one that a looped pass writes, each micro-batch in flight has its own. */
typedef struct {
    const sw_value *value; /* for a kernel's own intermediate, the value that it helps to make */
    const sw_layout *layout;
    const sw_shape *shape;
    sw_dtype dtype;
    int element_bytes; /* more than the type's, for an optimizer's state */
    sw_memory_kind kind;
    int first, last, chunk;
    bool is_resident;
} sw_buffer;

typedef struct {
    const sw_program *program;
    SW_VEC(sw_task) tasks;
    SW_VEC(sw_buffer) buffers;
    int *buffer_of; /* by value; SW_NONE for one that never leaves a kernel */
} sw_fused;

/* Each of the `patterns` is a bit, in the order of sw_pattern_name. A cluster names its own. */
#define SW_ALL_PATTERNS (~0U)
sw_fused sw_fuse(sw_arena *arena, const sw_program *program, unsigned patterns);

/* NULL past the last. */
const char *sw_pattern_name(int index);

int64_t sw_buffer_bytes(const sw_buffer *buffer, int device);

#endif
