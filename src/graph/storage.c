#include "graph/storage.h"

#include "base/arena.h"

/* docs/reference/finetuning.md has each one's source. */
static const sw_storage_type types[] = {
    {"bf16", 16, 1, 1, 0, 0, 0},      {"f16", 16, 1, 1, 0, 0, 0},
    {"fp8", 8, 128, 32, 16, 12, 18},  {"int8", 8, 128, 32, 16, 12, 26},
    {"int4", 4, 128, 32, 32, 12, 40}, {"nf4", 4, 64, 64, 32, 2.6, 1},
    {"fp4", 4, 64, 64, 32, 2.6, 1},   {"mxfp4", 4, 32, 32, 8, 3, 9},
    {"nvfp4", 4, 16, 16, 8, 3, 9},
};

sw_status sw_storage_type_find(const sw_storage_type **out, const char *name, sw_error *err)
{
    const char *names[SW_COUNT(types) + 1] = {0};
    for (int i = 0; i < SW_COUNT(types); i++)
        names[i] = types[i].name;
    const int found = sw_word_index(name, names);
    if (found < 0)
        return sw_fail_unknown(err, "stored type", name, names);
    *out = &types[found];
    return SW_OK;
}

bool sw_storage_settle(sw_storage *storage, const sw_shape *shape, int depth_dim, int row_dim)
{
    const int64_t depth = shape->dim[depth_dim];
    storage->depth_dim = depth_dim;
    storage->row_dim = row_dim;
    if (!storage->block) { /* every part of a row can have a copy of its one scale */
        storage->scale_bits /= (double)depth;
        storage->block = 1;
    }
    while (depth % storage->block && storage->block / 2 >= storage->type->least_block)
        storage->block /= 2;
    return depth % storage->block == 0;
}

bool sw_storage_is_cut(const sw_storage *storage, const sw_layout *layout)
{
    SW_EACH_CUT (cut, layout)
        if (storage->type && !cut->combiner &&
            cut->digit.stride % (cut->dim == storage->depth_dim ? storage->block
                                 : cut->dim == storage->row_dim ? storage->rows
                                                                : 1))
            return true;
    return false;
}
