/* steps.h - a decoder's prefill and decode steps, planned together for one batch.
 *
 * 1. The decode step is searched freely, at the last token, when the KV caches are fullest. The
 *    prefill is searched on its mesh, with its layouts of the weights and of the caches.
 * 2. A prefill takes one prompt for each part that the caches' batch is split into, while the whole
 *    batch's caches are held.
 */
#ifndef SW_SERVING_STEPS_H
#define SW_SERVING_STEPS_H

#include "planner/plan.h"
#include "serving/options.h"

/* The plan gives the model, the cluster and the job. */
typedef struct {
    const sw_plan *plan;
    const sw_plan_options *options;
    int batch_dim, sequence_dim; /* among the job's */
    int64_t generated;           /* tokens for each prompt, after the first */
} sw_service_request;

typedef struct {
    int64_t batch, prompts_at_once;
    bool fits;
    const char *mesh;
    double prefill_seconds, decode_seconds;
    double peak, weights, cache;       /* bytes on the fullest device */
    double whole_weights, whole_cache; /* over all devices, without replicas */
    sw_strings doubts;                 /* about the decode step's graph */
} sw_service;

/* If the decode step does not fit, the prefill is not planned, and `peak` is the decode step's. */
sw_status sw_service_plan(sw_service *out, sw_arena *arena, const sw_service_request *request,
                          int64_t batch, int most_axes, sw_error *err);

#endif
