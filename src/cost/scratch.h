/* scratch.h - the memory that a PyTorch program's line takes on the first device, which has a
 * largest shard of everything. The kernels are in python/shardwright/torch/_program, and
 * bench/pytorch/memory.py holds these against what the kernels take. */
#ifndef SW_COST_SCRATCH_H
#define SW_COST_SCRATCH_H

#include "spmd/lines.h"

double sw_line_value_bytes(const sw_program *program, int value);

/* The most bytes that a computing line takes beside its operands and results. */
double sw_scratch_bytes(const sw_program *program, const sw_line *line);

/* Likewise, while the loss runs in chunks. */
double sw_chunk_scratch_bytes(const sw_program *program);

/* An operand's shard under a split, in its node's own type. */
double sw_operand_bytes(const sw_node *node, const sw_layout *split, int operand);

#endif
