/* storage.h - the narrow types that a frozen weight may be stored in.
 *
 * A stored weight is kept and sent as blocks, each with its scale, and is widened to the node's own
 * type by the product that reads it. So no split may cut a block.
 */
#ifndef SW_GRAPH_STORAGE_H
#define SW_GRAPH_STORAGE_H

#include "base/error.h"
#include "layout/layout.h"

typedef struct {
    const char *name;
    int bits;
    int block, least_block; /* elements along the product's depth that share a scale */
    int scale_bits;         /* of a block, with any zero point */
    /* For each element, as the PyTorch program widens it: the bytes of temporaries that are held at
     * once, and that are written and read in all. */
    double widening_bytes, widening_traffic;
} sw_storage_type;

sw_status sw_storage_type_find(const sw_storage_type **out, const char *name, sw_error *err);

/* Zeroed, the weight is in its node's type. */
typedef struct {
    const sw_storage_type *type;
    double scale_bits;
    int64_t block; /* 0, until sw_storage_settle, for a scale that spans the whole depth */
    int64_t rows;  /* of the matrix that a block spans */
    int32_t depth_dim, row_dim;
} sw_storage;

static inline sw_storage sw_storage_of(const sw_storage_type *type)
{
    return (sw_storage){type, type->scale_bits, type->block, 1};
}

/* Lays the blocks along a weight's dimensions. False if they do not divide its depth. */
bool sw_storage_settle(sw_storage *storage, const sw_shape *shape, int depth_dim, int row_dim);

/* For each element, with its share of the scales. */
static inline double sw_storage_bytes(const sw_storage *storage)
{
    return (storage->type->bits + storage->scale_bits / (double)(storage->block * storage->rows)) /
           8;
}

bool sw_storage_is_cut(const sw_storage *storage, const sw_layout *layout);

#endif
