/* oracle.h - the unsplit graph's values and gradients, for seeded random inputs. */
#ifndef SW_VERIFY_ORACLE_H
#define SW_VERIFY_ORACLE_H

#include "graph/reference.h"

typedef struct {
    sw_reference run;
    double largest_gradient;
    int invented; /* parameters and constants whose values the model lacks */
} sw_oracle;

/* Random values stand in for inputs and absent weights; indices are kept in range. */
sw_status sw_oracle_make(sw_oracle *out, sw_arena *arena, const sw_graph *graph, uint64_t seed,
                         sw_error *err);

#endif
