/* workload.h - what `serve` was asked to plan for an engine: the model, the cluster, the load and
 * the limits, checked against each other. */
#ifndef SW_SERVING_WORKLOAD_H
#define SW_SERVING_WORKLOAD_H

#include "serving/load.h"
#include "serving/options.h"

typedef struct {
    const char *path;
    sw_job job;
    sw_cluster cluster;
    sw_decoder decoder;
    sw_served_model model;
    sw_demand load;
    bool seeks_capacity;           /* no load was given, so it is a closed loop of any size */
    double first_token, per_token; /* limits on the medians; or 0 */
    double price;                  /* of a device for an hour; or 0 */

    sw_serving_layout recipe; /* zeroed, the layout is searched */
    int recipe_replicas;      /* or 0 */
} sw_workload;

/* *out must then stay where it is. */
sw_status sw_workload_open(sw_workload *out, sw_arena *arena, const char *path,
                           const sw_plan_options *shared, const sw_serve_options *own,
                           sw_error *err);

/* Opens a decoder's file, and gives the places of its batch and its sequence among the job's sizes.
 * A batch that was left out is bound to 1, and a sequence to `positions`, or if that is 0 to a
 * usual length. */
sw_status sw_open_decoder(sw_model_source *source, int dims[2], sw_job *job, sw_arena *arena,
                          const char *path, int64_t positions, sw_error *err);

/* Warns of that usual length, if the job that was given has none. */
void sw_note_prompt(sw_strings *doubts, sw_arena *arena, const sw_job *given,
                    const sw_model_source *source);

#endif
