/* operand.h - a tensor of a nest as a batch of matrices, whatever its type, strides and windows. */
#ifndef SW_CODEGEN_SUPPORT_OPERAND_H
#define SW_CODEGEN_SUPPORT_OPERAND_H

#include "multiply.h"

typedef struct {
    const sw_nest *nest;
    void *data;
    int tensor, element;
    bool is_regular; /* one stride each way, and no windows */
    bool is_plain;   /* and floats too, so that it needs no copy */
    sw_walk batch, down, across;
} sw_operand;

/* Loop 0 is the batch. */
void sw_operand_make(sw_operand *operand, const sw_nest *nest, int tensor, int down, int across);

typedef struct {
    int64_t batch;
    sw_range rows, columns;
} sw_block;

/* The block as floats: where it lies if that is possible, and otherwise copied to `stage`. */
sw_matrix sw_operand_read(const sw_operand *operand, const sw_block *block, float *stage);

/* The same, with contiguous rows. */
sw_matrix sw_operand_read_rows(const sw_operand *operand, const sw_block *block, float *stage);

/* The block, to be fetched in that many turns; or nothing, if it is not made of long lines. */
sw_upcoming sw_operand_upcoming(const sw_operand *operand, const sw_block *block, int64_t turns);

/* Row after row, always copied. */
void sw_operand_read_doubles(const sw_operand *operand, const sw_block *block, double *into);

/* Sets or adds to the block, from rows that lie `stride` apart. The operand has no windows. */
void sw_operand_write(const sw_operand *operand, const sw_block *block, const float *from,
                      int64_t stride, bool add);

#endif
