/* settings.h - the outer choices: stages, micro-batches and the mesh of a stage. */
#ifndef SW_PLANNER_SETTINGS_H
#define SW_PLANNER_SETTINGS_H

#include "planner/best.h"

enum { SW_MOST_INTERLEAVE = 8 };

typedef struct {
    sw_pipeline pipeline; /* without its cuts */
    int microbatches;
    sw_axes axes;
    sw_roles roles; /* of those axes, if the request has a dialect */
} sw_setting;

typedef SW_VEC(sw_setting) sw_settings;

/* The mesh with axes of these sizes, from major to minor, less those of size 1. The first splits
 * the batch if `has_data_axis`. */
sw_axes sw_axes_of(const int *sizes, int count, bool has_data_axis);

/* Each has a major axis over whole nodes, and a minor one that is usually within a node. Where the
 * batch is too small for the major axis and the stages, a third lies between them. */
sw_settings sw_list_settings(sw_arena *arena, const sw_request *request);

/* One stage and one micro-batch, on each mesh that the request's dialect has. */
sw_settings sw_list_plain_settings(sw_arena *arena, const sw_request *request);

/* Whether `chunks` can take nearly equal numbers of layers. */
bool sw_divides_layers(int layers, int chunks);

#endif
