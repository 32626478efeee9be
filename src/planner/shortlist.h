/* shortlist.h - the plans that fit and may yet be the search's answer, and the best on each mesh.
 *
 * Of the plans within the tolerance of the fastest, the answer is the simplest to run; and of
 * those, one with headroom.
 */
#ifndef SW_PLANNER_SHORTLIST_H
#define SW_PLANNER_SHORTLIST_H

#include "search/request.h"

/* With less of the limit than this to spare, a plan is within our error of not fitting. */
#define SW_AMPLE_HEADROOM 0.05

typedef struct {
    sw_arena *arena; /* its own, which holds the sharding */
    sw_sharding sharding;
    double seconds, peak, limit;
    int64_t complexity;
} sw_finalist;

typedef struct {
    sw_arena *arena;
    const sw_request *request;
    double fastest; /* infinite while the list is empty */
    SW_VEC(sw_finalist) finalists;
    sw_alternatives by_mesh; /* fastest first */
} sw_shortlist;

/* The sharding must have its mesh, and is copied. */
void sw_shortlist_offer(sw_shortlist *list, const sw_sharding *sharding,
                        const sw_baseline_result *result);

/* The answer, among the plans that take at most `most` seconds, of which there must be one. */
const sw_finalist *sw_shortlist_pick(const sw_shortlist *list, double most);

/* The seconds that a plan in this configuration must beat to be the fastest; or to be among the
 * request's top, if it asks for several. */
double sw_seconds_to_beat(const sw_shortlist *list, const sw_configuration *config);

/* Orders plans by how hard they are to read and to run. */
int64_t sw_complexity(const sw_pipeline *pipeline, int microbatches, int axes);

/* The fastest meshes, as many as were asked for. The first is no slower than `answer`. */
sw_alternatives sw_shortlist_top(sw_shortlist *list, const sw_finalist *answer);

#endif
