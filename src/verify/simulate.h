/* simulate.h - runs a program on simulated devices, each of which holds only its own shards.
 * What a device should have been sent, and was not, is NaN. */
#ifndef SW_VERIFY_SIMULATE_H
#define SW_VERIFY_SIMULATE_H

#include "layout/shard.h"
#include "spmd/program.h"

/* The simulated update is a step of plain descent. */
#define SW_SIMULATED_RATE 0.5

/* One value on every device. */
typedef struct {
    sw_arena *arena;
    sw_shard *shard;
    double **data;
} sw_spread;

typedef struct {
    sw_arena *arena;
    const sw_program *program;
    double *const *leaves; /* by the id of the whole graph's node */
    int devices;
    sw_spread *value;
    int microbatch;
} sw_simulation;

sw_simulation sw_simulation_make(sw_arena *arena, const sw_program *program, double *const *leaves);
sw_status sw_simulate(sw_simulation *simulation, const sw_instruction *instruction, sw_error *err);

/* Where each element of a shard of a micro-batch lies in the whole graph's tensor. */
int64_t *sw_shard_positions(sw_arena *arena, const sw_shard *shard, const sw_node *node,
                            int microbatch);

#endif
