/* propagate.h - sharding propagation: the plan that follows from the user's pins.
 *
 * Along each axis of the mesh, a pin's cuts spread forward and backward to every site that has the
 * same factor. A site that one cut reaches takes it, and one that none reaches stays whole. Where
 * several meet, and at sites reached only by way of such a meeting, the least time decides among
 * those cuts and staying whole. So it does for gradients, optimizer state and partial sums.
 *
 * 1. The result depends on neither the order nor the names of the nodes.
 * 2. Memory plays no part in it.
 */
#ifndef SW_SEARCH_PROPAGATE_H
#define SW_SEARCH_PROPAGATE_H

#include "search/request.h"

/* Fails if nothing is pinned. */
sw_status sw_search_propagate(sw_findings *out, sw_arena *arena, const sw_request *request,
                              sw_error *err);

/* One end of a link cuts its tensor along an axis, and the other end could, but does not. */
typedef struct {
    const sw_link *link;
    int axis; /* of the mesh */
} sw_conflict;

typedef SW_VEC(sw_conflict) sw_conflicts;

/* A sharding's conflicts, in the order of the forward pass. */
sw_conflicts sw_find_conflicts(sw_arena *arena, const sw_sharding *sharding);

#endif
