/* operand.h - a routine's tensor as a batch of matrices, whatever its type, strides and windows. */
#ifndef SW_CPU_ROUTINES_OPERAND_H
#define SW_CPU_ROUTINES_OPERAND_H

#include "multiply.h"

typedef struct {
    const sw_nest *nest;
    void *data;
    int tensor, element;
    bool is_regular; /* one stride each way, and no windows */
    bool is_plain;   /* regular and float32, so that it needs no copy */
    sw_walk batch, down, across;
} sw_operand;

/* Loop 0 is the batch. */
void sw_operand_make(sw_operand *operand, const sw_nest *nest, int tensor, int down, int across);

typedef struct {
    int64_t batch;
    sw_range rows, columns;
} sw_block;

/* The block as floats: in place if possible, and otherwise copied to the buffer `stage`. */
sw_matrix sw_operand_read(const sw_operand *operand, const sw_block *block, float *stage);

/* As sw_operand_read, but the result has contiguous rows. */
sw_matrix sw_operand_read_rows(const sw_operand *operand, const sw_block *block, float *stage);

/* A prefetch of the block, spread over `turns` calls of sw_fetch_some; or an empty one, if the
 * block has no long contiguous lines. */
sw_upcoming sw_operand_upcoming(const sw_operand *operand, const sw_block *block, int64_t turns);

/* Copies the block as doubles, in row-major order. */
void sw_operand_read_doubles(const sw_operand *operand, const sw_block *block, double *into);

/* Sets or adds to the block, from rows that lie `stride` apart. The operand has no windows. */
void sw_operand_write(const sw_operand *operand, const sw_block *block, const float *from,
                      int64_t stride, bool add);

#endif
