/* equations.h - the sizes of a plan's graphs, layouts and mesh as unknowns, and small values for
 * them. */
#ifndef SW_VERIFY_EQUATIONS_H
#define SW_VERIFY_EQUATIONS_H

#include "plan/sharding.h"
#include "verify/sizes.h"

typedef struct {
    sw_size *dim[SW_MAX_RANK], *factor[SW_MAX_RANK], *bound[SW_MAX_INPUTS];
    sw_carving batch; /* of a micro-batch's node, within its whole one's dimension */
} sw_node_sizes;

typedef struct {
    sw_carving axis, digit; /* a partial cut has no digit */
} sw_cut_sizes;

typedef struct {
    sw_node_sizes *whole, *micro; /* by id; the same if there are no micro-batches */
    const sw_cut_sizes *(
        *choice)[3]; /* by site: of the layout, the gradient's and the optimizer's */
    sw_size *devices, *microbatches; /* the first of one stage */
    sw_carving mesh[SW_MAX_AXES];
} sw_plan_sizes;

/* There are at least `microbatches` of those, if the plan has so many. See shrink.h for the rest.
 */
sw_plan_sizes sw_plan_sizes_solve(sw_arena *arena, const sw_sharding *sharding, int microbatches,
                                  bool keeps_tables);

#endif
