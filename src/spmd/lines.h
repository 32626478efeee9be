/* lines.h - a stage's instructions as the lines of a PyTorch program, in the order that it runs
 * them.
 *
 * 1. A kernel gathers and all-reduces its own statistics, so summary phases have no lines. The
 *    forward phase writes what the backward phase reads. Where that makes them again, it writes
 *    them for the weight pass.
 * 2. The user's optimizer runs between steps. An update only hands it the gradient, and the new
 *    weights are gathered when the next step starts.
 * 3. A collective's line starts it, and the first line to read its result waits for it.
 */
#ifndef SW_SPMD_LINES_H
#define SW_SPMD_LINES_H

#include "spmd/local.h"

typedef enum {
    SW_LINE_RUN,    /* the instruction itself */
    SW_LINE_MASTER, /* the optimizer's shard of a parameter, in the type that it is used in */
    SW_LINE_ZERO,   /* the memory of a gradient, which is held for the whole step */
    SW_LINE_STORE,  /* puts a resharding step's result into held memory */
    SW_LINE_OUTPUT,
} sw_line_kind;

/* Values are the program's, and then each attention's statistics: see sw_attention_statistics. */
typedef struct {
    sw_line_kind kind;
    const sw_instruction *at;
    unsigned gradients; /* of a backward phase: the inputs whose gradients this line makes */
    bool joins;         /* it starts in one bucket with the line before */
    int read_count, write_count;
    int *read, *write;
} sw_line;

typedef SW_VEC(sw_line) sw_lines;

typedef struct {
    sw_lines start, finish;
    /* By sw_action_slot. The last micro-batch also reduces the gradients, as each is completed. */
    sw_lines *slot, *last;
} sw_stage_lines;

/* By stage. */
const sw_stage_lines *sw_program_lines(sw_arena *arena, const sw_program *program);

/* Notes a slot's pass in `last_pass`, by value, for all that it reads. Slots come in their order.
 */
void sw_note_reads(sw_pass_kind *last_pass, const sw_stage_lines *lines, int slot);

/* The use in which experts' backward phases hand over their projections' gradient; or NULL. */
const sw_value_use *sw_slopes_use(const sw_instruction *at);

/* Outside a ring the program has no value for the row sums that a fused attention keeps. */
static inline bool sw_adds_statistics(const sw_instruction *at)
{
    return at->node->op->kind == SW_OP_ATTENTION && !sw_is_ring(at);
}

static inline int sw_attention_statistics(const sw_program *program, int result)
{
    return program->values.count + result;
}

static inline int sw_line_values(const sw_program *program)
{
    return 2 * program->values.count;
}

/* A job's 16 bits would spoil a loss, and the positions that a rotary table is made from, so
 * scalars and the sources of such tables stay in float32. By id in the whole batch's graph. */
bool *sw_find_precise(sw_arena *arena, const sw_program *program);

static inline sw_dtype sw_line_dtype(const bool *is_precise, const sw_node *node)
{
    return sw_dtype_is_float(node->dtype) && is_precise[sw_node_whole(node)->id]
               ? sw_dtype_precise(node->dtype)
               : node->dtype;
}

/* Whether a constant has one number in every element, which a program can write as such. */
bool sw_is_number(const sw_node *node);

/* Such a constant of one element is written where it is read, and is no variable. */
static inline bool sw_is_literal(const sw_value *value)
{
    return !value->layout.count && sw_shape_elements(&value->node->shape) == 1 &&
           sw_is_number(value->node);
}

/* Whether a value keeps its memory from one micro-batch to the next. */
static inline bool sw_is_held(const sw_program *program, int value)
{
    const sw_value *own = value < program->values.count ? program->values.at[value] : NULL;
    return own && own->part != SW_SUMMARY && (own->is_resident || own->over != SW_NONE);
}

static inline bool sw_line_is(const sw_line *line, sw_opcode opcode)
{
    return line->kind == SW_LINE_RUN && line->at->opcode == opcode;
}

#endif
