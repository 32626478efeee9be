/* equations.h - the sizes of a plan's graphs, layouts and mesh as unknowns, and small values for
 * them. */
#ifndef SW_VERIFY_EQUATIONS_H
#define SW_VERIFY_EQUATIONS_H

#include "plan/sharding.h"
#include "verify/sizes.h"

/* What to give up, as bits, when a plan does not shrink as it is. */
typedef enum {
    /* A parameter's even cuts may become uneven. Under ZeRO they tie the mesh to the sizes of
     * heads, and can leave no size free. */
    SW_FREE_STORAGE = 1,
    /* A table that computed indices pick from stays whole, for indices that go beyond any range. */
    SW_KEEP_TABLES = 2,
    SW_CONCESSIONS = 4,
} sw_concession;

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
                                  unsigned concessions);

#endif
