/* oracle.h - the unsplit graph's values and gradients, for seeded random inputs. */
#ifndef SW_VERIFY_ORACLE_H
#define SW_VERIFY_ORACLE_H

#include "graph/reference.h"

/* The learning rate of verified steps. Adam divides by a gradient's size, so a larger one would
 * magnify the rounding of a gradient that is nearly zero past any useful tolerance. */
#define SW_VERIFIED_RATE 1e-3

typedef struct sw_oracle {
    sw_reference run;
    double largest_gradient;
    int invented;                 /* parameters and constants whose values the model lacks */
    double **updated, **moments;  /* by id, for trained parameters: after the job's optimizer */
    const struct sw_oracle *next; /* the step after, on the same inputs; or NULL */
} sw_oracle;

/* Random values stand in for inputs and absent weights; indices are kept in range. */
sw_status sw_oracle_make(sw_oracle *out, sw_arena *arena, const sw_graph *graph, uint64_t seed,
                         sw_error *err);

/* Gives an oracle for training its second step. */
sw_status sw_oracle_add_step(sw_oracle *oracle, sw_arena *arena, const sw_graph *graph,
                             sw_error *err);

#endif
