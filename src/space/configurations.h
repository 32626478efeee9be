/* configurations.h - the outer choices: stages, micro-batches and the mesh of a stage. */
#ifndef SW_SPACE_CONFIGURATIONS_H
#define SW_SPACE_CONFIGURATIONS_H

#include "search/request.h"

enum { SW_MOST_INTERLEAVE = 8 };

typedef struct {
    sw_pipeline pipeline; /* without its cuts */
    int microbatches;
    sw_axes axes;
    sw_parallel_degrees degrees; /* of those axes, if the request has a dialect */
} sw_configuration;

typedef SW_VEC(sw_configuration) sw_configurations;

/* The mesh with axes of these sizes, from major to minor, less those of size 1. The first splits
 * the batch if `has_data_axis`. */
sw_axes sw_axes_of(const int *sizes, int count, bool has_data_axis);

/* Each has a major axis over whole nodes, and a minor one that is usually within a node. Where the
 * batch is too small for the major axis and the stages, a third lies between them. */
sw_configurations sw_list_configurations(sw_arena *arena, const sw_request *request);

/* One stage and one micro-batch, on each mesh that the request's dialect has. */
sw_configurations sw_list_plain_configurations(sw_arena *arena, const sw_request *request);

/* Whether `chunks` can take nearly equal numbers of layers. */
bool sw_divides_layers(int layers, int chunks);

#endif
