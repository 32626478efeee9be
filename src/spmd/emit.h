/* emit.h - the state of a program while it is written, shared by its passes. */
#ifndef SW_SPMD_EMIT_H
#define SW_SPMD_EMIT_H

#include "base/map.h"
#include "spmd/program.h"

/* Here and below, values are by number, or SW_NONE. This is a parameter as one stage has it. */
typedef struct {
    int stage, value, gradient;
} sw_stage_copy;

typedef struct {
    int result, placed, statistics, state;
    int gradient;          /* so far: at the junction or parameter, or else for the operator */
    SW_VEC(int) far_terms; /* of that, made in later chunks */
    SW_VEC(sw_stage_copy) copies;
    bool is_recomputed;
} sw_node_values_made;

typedef struct {
    int sent, arrived, recalled;
} sw_link_values;

typedef struct {
    sw_arena *arena;
    sw_program program;
    const sw_strategy_graph *sgraph;
    const sw_choice *choice;
    sw_pass_kind pass;
    int site, chunk;
    bool has_loop;
    const int *chunk_of, *order; /* by site; and the sites, chunk by chunk */
    sw_node_values_made *node;   /* by id */
    sw_link_values *link;
    sw_key key;
    sw_map demanded; /* what was made on demand or fetched, numbering `on_demand` */
    SW_VEC(int) on_demand;
} sw_emitter;

/* The operands of one phase. */
typedef struct {
    int count;
    sw_value_use at[3 * SW_OPERANDS];
} sw_uses;

static inline void sw_uses_add(sw_uses *uses, int value, sw_mode mode, int operand,
                               bool is_gradient)
{
    uses->at[uses->count++] = (sw_value_use){value, (uint8_t)mode, (uint8_t)operand, is_gradient};
}

static inline sw_value *sw_emitted(const sw_emitter *e, int value)
{
    return e->program.values.at[value];
}

static inline int sw_stage_of(const sw_emitter *e, int chunk)
{
    return sw_chunk_stage(&e->program.sharding->pipeline, chunk);
}

const sw_site *sw_enter_site(sw_emitter *e, int site);
int sw_emit_value(sw_emitter *e, const sw_node *node, sw_value_part part, const sw_layout *layout);

/* Writes `result` from the values in `reads`, and returns it. An addition's first is its addend. */
int sw_emit(sw_emitter *e, sw_instruction instruction, const int *reads, int count, int result);
void sw_emit_phase(sw_emitter *e, const sw_node *node, sw_phase phase, const sw_layout *split,
                   const sw_uses *uses);

/* Runs a summary phase on `uses`, combines its statistics, and adds them to `uses`. */
int sw_emit_summary(sw_emitter *e, const sw_node *node, sw_phase phase, const sw_layout *split,
                    sw_uses *uses);

int sw_emit_fill(sw_emitter *e, const sw_node *node, sw_value_part part, const sw_layout *layout,
                 double fill);

/* The term itself, if there is no sum yet. */
int sw_emit_sum(sw_emitter *e, int sum, int term);

/* The value takes the memory of a resident one, and its place from one micro-batch to the next. */
void sw_write_over(sw_emitter *e, int value, int resident);

/* Both return `value` itself if it is already there: in this chunk, and in that layout. */
int sw_emit_fetch(sw_emitter *e, int value);
int sw_emit_resharding(sw_emitter *e, int value, const sw_layout *to, sw_cause cause);

/* A leaf, or a cheap value that is no site, in any layout. */
int sw_emit_on_demand(sw_emitter *e, const sw_node *node, const sw_layout *layout);

/* A link's tensor in the layout that its reader wants: at first, or again in the backward pass. */
typedef int sw_link_reader(sw_emitter *e, int link, const sw_layout *layout);
sw_link_reader sw_emit_recall;

/* The route of a link's value or gradient. `read` gives a router, if one is needed. */
int sw_emit_link_resharding(sw_emitter *e, const sw_link *link, int value, const sw_layout *to,
                            sw_cause cause, sw_link_reader *read);

/* The split that an operator's instructions carry. */
const sw_layout *sw_emit_split(sw_emitter *e, const sw_node *node, const sw_layout *split);

int sw_emit_input(sw_emitter *e, const sw_node *node, int input, const sw_layout *split,
                  sw_link_reader *read);
int sw_emit_split_operator(sw_emitter *e, const sw_node *node, sw_link_reader *read);

/* This stage's copy of a parameter, and the sum of its gradient there. */
int sw_emit_parameter(sw_emitter *e, const sw_node *node);
int *sw_emit_accumulator(sw_emitter *e, const sw_node *node);

void sw_emit_forward(sw_emitter *e);
void sw_emit_backward(sw_emitter *e);
void sw_emit_update(sw_emitter *e);

#endif
