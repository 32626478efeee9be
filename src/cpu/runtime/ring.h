/* ring.h - runs a pass of ring attention on one device, by the steps of graph/ring.h. */
#ifndef SW_CPU_RUNTIME_RING_H
#define SW_CPU_RUNTIME_RING_H

#include "cpu/codegen/kernels.h"

/* A block of an input, or of its gradient. */
typedef struct {
    int input;
    bool is_gradient;
    int step; /* the one during which it travels; the ring's size for a gradient's way home */
    void *data;
    sw_dtype dtype;
    int64_t count;
} sw_ring_message;

/* A device's two neighbours. A send need not block. The receive of the same input and step follows,
 * and returns once both are done. */
typedef struct {
    sw_status (*send)(void *context, const sw_ring_message *message, sw_error *err);
    sw_status (*receive)(void *context, const sw_ring_message *message, sw_error *err);
    void *context;
} sw_ring_link;

/* Runs the task, which must be a ring's kernel, on the buffers that the kernels are bound to. */
sw_status sw_ring_run(const sw_kernels *kernels, const sw_fused *fused, int task, int device,
                      char *room, const sw_ring_link *link, sw_error *err);

#endif
