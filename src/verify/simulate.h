/* simulate.h - runs local instructions on simulated devices, each of which holds only its own
 * shards, in float64. What a device should have been sent, and was not, is NaN. */
#ifndef SW_VERIFY_SIMULATE_H
#define SW_VERIFY_SIMULATE_H

#include "spmd/local.h"

/* One value on every device of its stage. */
typedef struct {
    sw_arena *arena;
    sw_shard *shard;
    double **data;
    double **from_ring; /* the part of a block's gradient that the ring's other devices added */
} sw_spread;

typedef struct {
    sw_arena *arena;
    const sw_program *program;
    const sw_stage_program *stages;
    double *const *leaves; /* by the id of the whole graph's node */
    int devices, microbatches;
    sw_spread *values, *in_flight; /* by micro-batch and then value; the second as it was sent */
    const sw_optimizer_spec *optimizer;
    double rate;
    int64_t steps_taken; /* after the first, parameters and their state are not loaded again */
    int *weights;        /* by node id: the value that holds a parameter between steps */
    int *last_use;       /* by value */
    const bool *rounds;  /* by value: whether it is rounded to its type; or NULL for none */
} sw_simulation;

sw_simulation sw_simulation_make(sw_arena *arena, const sw_program *program, double *const *leaves);

/* Runs the instruction on every device of its stage. SW_EUNMET if it reads what is not there. */
sw_status sw_simulate(sw_simulation *simulation, const sw_instruction *instruction, int microbatch,
                      sw_error *err);

/* The micro-batch's own copy of a value, or else the one that lasts the whole step. */
sw_spread *sw_simulated(const sw_simulation *simulation, int value, int microbatch);

/* Frees the values that the instruction was the last to use. */
void sw_simulation_release(sw_simulation *simulation, const sw_instruction *instruction,
                           int microbatch);

/* Where each element of a shard of a micro-batch lies in the whole graph's tensor. */
int64_t *sw_shard_positions(sw_arena *arena, const sw_shard *shard, const sw_node *node,
                            int microbatch);

#endif
