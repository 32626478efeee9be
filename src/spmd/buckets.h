/* buckets.h - orders a block's lines so that its collectives overlap its kernels, as cost/overlap.h
 * assumes.
 *
 * 1. Weights are gathered in buckets, each started when the one before it is first needed.
 * 2. Gradients are reduced in buckets, each finished when the one after it has started.
 * 3. The gradient of a product's input starts to travel before that of its weight is made.
 * 4. Weights come from the host a bucket earlier still, and a saved tensor while the one before it
 * is in use. Gradients go there in the buckets of the reductions.
 */
#ifndef SW_SPMD_BUCKETS_H
#define SW_SPMD_BUCKETS_H

#include "spmd/lines.h"

/* About one layer of an 8B model, which is what FSDP gathers at once. */
#define SW_BUCKET_ELEMENTS 2e8

/* `marks` is scratch, by value of a line. It comes clear, and is left so. */
sw_lines sw_overlap_lines(sw_arena *arena, const sw_program *program, const sw_lines *lines,
                          bool *marks);

#endif
