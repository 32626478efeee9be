/* activation.h - an expert's activation as a Triton function, for the routines that call it. */
#ifndef SW_GPU_ACTIVATION_H
#define SW_GPU_ACTIVATION_H

#include "graph/graph.h"

/* The source of `activation(v0, v1)`, which takes the projections in float32, and returns the value
 * and its slope along each. NULL if Triton lacks one of its functions. */
const char *sw_triton_activation(sw_arena *arena, const sw_activation *activation);

#endif
