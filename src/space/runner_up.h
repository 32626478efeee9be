/* runner_up.h - a site's next best choice, with the rest of a plan left as it is, for `explain`. */
#ifndef SW_SPACE_RUNNER_UP_H
#define SW_SPACE_RUNNER_UP_H

#include "cost/terms.h"
#include "space/choices.h"

typedef struct {
    sw_choice choice; /* its layout is NULL if there is no other */
    sw_totals change;
} sw_runner_up;

/* The space must have the sharding's strategy graph, with its pipeline's step multipliers. */
sw_runner_up sw_find_runner_up(sw_arena *arena, const sw_space *space, const sw_cluster *whole,
                               const sw_sharding *sharding, int site);

#endif
