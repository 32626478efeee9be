/* emit.h - the emitter, which writes a sharding's SPMD program one instruction at a time.
 *
 * Internal to spmd/: the forward, backward and update passes share this state. Values are referred
 * to by number, or SW_NONE.
 */
#ifndef SW_SPMD_EMIT_H
#define SW_SPMD_EMIT_H

#include "base/map.h"
#include "spmd/program.h"

/* One stage's copy of a parameter, and its gradient accumulator. */
typedef struct {
    int stage, value, gradient;
} sw_stage_copy;

typedef struct {
    int result, placed, statistics, state;
    /* The sum so far: at the fan-out or parameter, or else for the operator. */
    int gradient;
    SW_VEC(int) remote_terms; /* terms of that gradient which later chunks computed */
    SW_VEC(sw_stage_copy) copies;
    bool is_recomputed;
    int slopes; /* the gradient of its statistics, which its weight pass reads */
} sw_emitted_node;

typedef struct {
    int sent, arrived, reread, offloaded;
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
    sw_emitted_node *node;       /* by id */
    sw_link_values *link;
    sw_key key;
    sw_map demanded; /* keys of values made on demand or received; indexes `on_demand` */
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

/* Appends an instruction that writes `result` from the values in `reads`, and returns it. An
 * addition's first is its addend. */
int sw_emit(sw_emitter *e, sw_instruction instruction, const int *reads, int count, int result);
void sw_emit_phase(sw_emitter *e, const sw_node *node, sw_phase phase, const sw_layout *split,
                   const sw_uses *uses);

/* Runs a summary phase on `uses`, combines its statistics, and adds them to `uses`. */
int sw_emit_summary(sw_emitter *e, const sw_node *node, sw_phase phase, const sw_layout *split,
                    sw_uses *uses);

int sw_emit_fill(sw_emitter *e, const sw_node *node, sw_value_part part, const sw_layout *layout,
                 double fill);

/* Adds a gradient term to a sum. Returns the term itself if there is no sum yet. */
int sw_emit_sum(sw_emitter *e, int sum, int term);

/* Makes `value` reuse a resident value's buffer, and replace it from one micro-batch to the
 * next. */
void sw_write_over(sw_emitter *e, int value, int resident);

/* Bring a value into this chunk, and into a layout. Each returns `value` itself if it is already
 * there. */
int sw_emit_fetch(sw_emitter *e, int value);
int sw_emit_resharding(sw_emitter *e, int value, const sw_layout *to, sw_cause cause);

/* Says that a new value lies on the host, if so. Returns it. */
int sw_emit_on_host(sw_emitter *e, int value, bool is_on_host);

/* Copies a value to the host, or back. Each returns `value` itself if it is already there. */
int sw_emit_offload(sw_emitter *e, int value, sw_cause cause);
int sw_emit_reload(sw_emitter *e, int value, sw_cause cause);

/* Loads a leaf, or computes a cheap value that is not a site, in any layout. */
int sw_emit_on_demand(sw_emitter *e, const sw_node *node, const sw_layout *layout);

/* Gives a link's tensor in its consumer's layout: in the forward pass, or again in the backward
 * pass. */
typedef int sw_link_reader(sw_emitter *e, int link, const sw_layout *layout);
sw_link_reader sw_emit_reread;

/* Once a fan-out is made, offloads what the backward pass will read of it, if its site says so. */
void sw_emit_saving(sw_emitter *e, int number);

/* Reshards a link's value or gradient. `read` gives the experts' router, if a step needs one. */
int sw_emit_link_resharding(sw_emitter *e, const sw_link *link, int value, const sw_layout *to,
                            sw_cause cause, sw_link_reader *read);

/* The split that an operator's instructions carry: its own, widened by any halos. */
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
