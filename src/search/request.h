/* request.h - what a search is asked for, and what it finds. Every search shares these. */
#ifndef SW_SEARCH_REQUEST_H
#define SW_SEARCH_REQUEST_H

#include <math.h>

#include "cost/estimate.h"
#include "plan/sharding.h"
#include "space/constraints.h"

typedef struct {
    const sw_space *space;
    const sw_cluster *cluster;
    const sw_mesh *mesh; /* or NULL */
    double time_limit;   /* or 0 */
    bool any_fit;        /* only whether anything fits matters; there may be no sharding */
    sw_progress_fn *report;
    void *context;
    int stages;    /* pipeline stages, each with `mesh`; 0 stands for 1 */
    int stride;    /* of those stages, as in sw_pipeline */
    bool is_plain; /* one stage, one micro-batch, and no recomputation */
    int most_axes; /* of a mesh, unless the coarsest has more; 0 for no limit */
    /* The share of a step within which a simpler plan wins, or one with more headroom. */
    double tolerance;
    int top; /* how many meshes to find the best plan on; 0 stands for 1 */
} sw_request;

/* The pipeline stages that the request fixes; 0 if the search may choose. */
static inline int sw_request_stages(const sw_request *request)
{
    return request->mesh || request->is_plain ? SW_MAX(request->stages, 1) : 0;
}

static inline sw_configuration_lister sw_request_lister(sw_arena *arena, const sw_request *request)
{
    sw_configuration_lister lister =
        sw_lister_start(arena, request->space, &request->cluster->network, request->mesh);
    lister.stride = request->stride;
    return lister;
}

/* A step's seconds on its busiest stage, by what they go to. */
typedef enum {
    SW_IN_KERNELS,
    SW_IN_RECOMPUTATION,
    SW_IN_COLLECTIVES,
    SW_IN_WAITING,
    SW_STEP_PARTS
} sw_step_part;

typedef struct {
    const char *family, *name;
    double seconds, peak, limit; /* the last two are of the stage with the least to spare */
    double parts[SW_STEP_PARTS];
    bool overfills_host;
} sw_baseline_result;

static inline bool sw_result_fits(const sw_baseline_result *result)
{
    return result->peak < INFINITY && result->peak <= result->limit && !result->overfills_host;
}

typedef SW_VEC(sw_baseline_result) sw_baseline_results;

sw_baseline_result sw_estimate_result(const sw_estimate *estimate);

/* A good plan, by what --mesh needs to find it again. */
typedef struct {
    sw_mesh mesh;
    sw_pipeline pipeline; /* without its cuts */
    int microbatches;
    double seconds, peak;
} sw_alternative;

typedef SW_VEC(sw_alternative) sw_alternatives;

static inline const char *sw_alternative_mesh(sw_arena *arena, const sw_alternative *plan)
{
    return sw_sharding_mesh_text(arena,
                                 &(sw_sharding){.mesh = plan->mesh, .pipeline = plan->pipeline});
}

/* The full search's bound rests on forecasts, so users are told one that is lower by this share. */
#define SW_BOUND_ALLOWANCE 0.02

typedef struct {
    sw_sharding sharding;
    bool fits;
    double bound;
    sw_baseline_results baselines;
    sw_alternatives top;
} sw_findings;

/* The memory that the program of a sharding with one stage needs. */
double sw_sharding_peak(sw_arena *scratch, const sw_sharding *sharding, const sw_cluster *cluster);

/* Fails if the request has a mesh of another size than the cluster. */
sw_status sw_request_check_devices(sw_arena *arena, const sw_request *request, sw_error *err);

/* The error for a request with more stages than operators. */
sw_status sw_fail_to_stage(const sw_request *request, sw_error *err);

/* The meshes to search. Fails if the request's mesh does not suit the cluster or the search. */
sw_status sw_request_meshes(sw_axes_list *out, sw_arena *arena, const sw_request *request,
                            sw_error *err);

#endif
