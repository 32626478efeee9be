/* program.h - one step of a plan as an SPMD program: the instructions that every device runs on its
 * own shards.
 *
 * 1. Each value is written once. One that is written over another shares its buffer.
 * 2. The forward, backward and weight passes are those of one micro-batch. The code has the start,
 *    each chunk's forward pass, each chunk's backward and weight passes in reverse, and the update;
 *    a stage runs the instructions of its own chunks. Only resident values outlive a micro-batch or
 *    leave their chunk.
 * 3. Every figure reported for a plan comes from its program, once that is fused.
 */
#ifndef SW_SPMD_PROGRAM_H
#define SW_SPMD_PROGRAM_H

#include "layout/resharding.h"
#include "plan/sharding.h"

/* What a value is to its node. */
typedef enum {
    SW_VALUE,
    SW_GRADIENT,
    SW_GRADIENT_TERM, /* from only some of the node's consumers */
    SW_SUMMARY,
    SW_GRADIENT_SUMMARY,
    SW_OPTIMIZER_STATE,
    SW_UPDATED,
} sw_value_part;

typedef struct {
    const sw_node *node;
    sw_value_part part;
    bool is_resident; /* it holds its memory for the whole step */
    bool is_output;   /* it holds its memory to the end */
    bool has_holes;   /* a device has only the rows that were dispatched to it */
    bool is_on_host;
    /* The bytes that the busiest device holds, over those of its shard in the CPU runtime: below 1
     * if it is routed or stored narrow, and 0 on the host. */
    double share;
    int chunk, element_bytes;
    int over; /* the value whose memory it shares; or SW_NONE */
    sw_layout layout;
} sw_value;

sw_shape sw_value_shape(const sw_value *value);
sw_dtype sw_value_dtype(const sw_value *value);

typedef enum {
    SW_LOAD,    /* a shard of a leaf */
    SW_FILL,    /* a constant, `fill` */
    SW_COMPUTE, /* one phase of an operator */
    SW_MOVE,    /* one step of a resharding */
    SW_ALIAS,   /* the same memory, as another tensor's gradient */
    SW_ADD,
    SW_UPDATE,  /* reads the optimizer's state, the gradient and perhaps a tied copy's gradient */
    SW_SEND,    /* to the peer that runs another chunk; it need not block */
    SW_RECEIVE, /* its first operand is the value that was sent */
    SW_KERNEL,  /* a fusion group: see gpu/program.h */
} sw_opcode;

/* Why a value is resharded. */
typedef enum {
    SW_FOR_READER,
    SW_FOR_FANOUT,
    SW_FOR_COMPLETION,
    SW_FOR_STATISTICS,
    SW_FOR_SAVING,
    SW_FOR_SECOND_READ,
    SW_FOR_GRADIENT,
    SW_FOR_OPTIMIZER,
    SW_FOR_TIE,
    SW_FOR_NEXT_STEP,
    SW_CAUSES
} sw_cause;

/* A written operand starts from its addend, if it has one. */
typedef enum { SW_READ, SW_WRITE, SW_ADDEND, SW_REMOTE } sw_mode;

typedef struct {
    int value;
    uint8_t mode, operand;
    bool is_gradient;
} sw_value_use;

typedef struct {
    sw_opcode opcode;
    sw_pass_kind pass;
    int site; /* the site that it was emitted for */
    int chunk;
    int use_count;
    const sw_value_use *use; /* outside SW_COMPUTE, the result is the last */

    const sw_node
        *node; /* SW_COMPUTE; and a dispatch or a combine, whose second read is its router */
    sw_phase phase;
    const sw_layout *split; /* widened by any halos */

    const sw_reshard_step *step; /* SW_MOVE */
    sw_cause cause;

    double fill;
    int received; /* SW_SEND: the value that it becomes */
    const struct sw_fusion_group *kernel;
} sw_instruction;

typedef struct {
    const sw_sharding *sharding;
    const sw_network *network;      /* of any stage */
    const sw_network *own_networks; /* by stage */
    bool has_loop;                  /* there are several micro-batches or stages */
    bool chunks_logits;             /* in PyTorch: see plan/chunked.h */
    SW_VEC(sw_value *) values;
    SW_VEC(sw_instruction) code;
} sw_program;

/* The program borrows the sharding. The network is the whole cluster's. */
sw_program sw_program_make(sw_arena *arena, const sw_sharding *sharding, const sw_network *network);

/* The share of the graph's operators that are split at all. */
double sw_program_split_share(const sw_program *program, sw_arena *scratch);

/* The share of the forward pass's FLOPs that are in those operators. */
double sw_program_split_flops_share(const sw_program *program, sw_arena *scratch);

static inline const sw_value *sw_use_value(const sw_program *program,
                                           const sw_instruction *instruction, int use)
{
    return program->values.at[instruction->use[use].value];
}

static inline const sw_network *sw_chunk_network(const sw_program *program, int chunk)
{
    return &program->own_networks[sw_chunk_stage(&program->sharding->pipeline, chunk)];
}

static inline bool sw_is_collective(const sw_instruction *instruction)
{
    return instruction->opcode == SW_MOVE && sw_reshard_step_communicates(instruction->step->kind);
}

static inline bool sw_is_host_copy(const sw_instruction *instruction)
{
    return instruction->opcode == SW_MOVE &&
           (instruction->step->kind == SW_OFFLOAD || instruction->step->kind == SW_RELOAD);
}

/* Whether it runs on a stream of its own, beside the kernels. */
static inline bool sw_is_transfer(const sw_instruction *instruction)
{
    return sw_is_collective(instruction) || sw_is_host_copy(instruction);
}

/* Whether a node is the head, the loss or one between them, and they run in chunks. */
static inline bool sw_runs_in_chunks(const sw_program *program, const sw_node *node)
{
    return program->chunks_logits && program->sharding->sgraph->info[node->id].can_chunk;
}

/* Whether the actions of a pair take turns, the backward one first. Under FSDP, PyTorch runs them
 * one after the other. */
bool sw_pairs_take_turns(const sw_program *program);

/* Whether they do, and the instruction is an *exchange*: an activation's all-to-all. A paired
 * action starts it, and lets the other action run while it is in flight. */
bool sw_yields_turn(const sw_program *program, const sw_instruction *instruction);

/* Whether a collective is a dispatch that starts ahead of its reader, beside other kernels. */
static inline bool sw_dispatches_ahead(const sw_instruction *collective)
{
    return collective->pass == SW_WEIGHT_PASS && collective->step->kind == SW_DISPATCH;
}

/* The inputs whose gradients a backward phase writes. */
static inline unsigned sw_written_gradients(const sw_instruction *instruction)
{
    unsigned inputs = 0;
    for (int i = 0; i < instruction->use_count; i++)
        if (instruction->use[i].mode == SW_WRITE && instruction->use[i].operand < SW_OUTPUT)
            inputs |= SW_OPERAND(instruction->use[i].operand);
    return inputs;
}

/* Whether the instruction is a pass of ring attention, which communicates while it computes. */
static inline bool sw_is_ring(const sw_instruction *instruction)
{
    return instruction->opcode == SW_COMPUTE && instruction->split->is_ring;
}

#endif
