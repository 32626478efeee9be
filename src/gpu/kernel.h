/* kernel.h - one fusion group as a Triton kernel, with the arguments that one device calls it with.
 *
 * 1. A program of the grid works on a tile of rows and columns. A reduction's columns are its
 *    reduced loops, and any other kernel's are its innermost loop.
 * 2. The source holds no name, size or constant from the model, so it is safe to run, and is shared
 *    by all kernels of one structure.
 * 3. Its parameters are the reads, the results, `rows`, `columns`, the numbers and the constants,
 *    and then what python/shardwright/torch/_triton/launch.py adds for its form.
 * 4. Stores come after all loads, so a result may have the memory of an addend.
 */
#ifndef SW_GPU_KERNEL_H
#define SW_GPU_KERNEL_H

#include "fuse/loops.h"

typedef enum {
    SW_TRITON_MAP,  /* a program for each tile */
    SW_TRITON_ROWS, /* a program walks whole rows, perhaps several times */
    SW_TRITON_SUMS, /* it walks them once, so several programs may share a row */
} sw_triton_form;

typedef struct {
    const sw_fusion_tensor *tensor;
    int64_t elements;
    sw_combiner scatter; /* by which it is added to, from the identity; or SW_NO_COMBINER */
} sw_triton_result;

typedef struct {
    const char *name, *source;
    sw_triton_form form;
    bool is_across; /* some large tensor's memory runs from row to row */
    bool checks;    /* its indices, with assertions */
    int sums;       /* reductions */
    int64_t rows, columns;
    SW_VEC(const sw_fusion_tensor *) reads;
    SW_VEC(sw_triton_result) results;
    sw_strings numbers; /* as Python writes them */
} sw_triton_kernel;

/* `numbers` is by value: the constant, if it is an argument and not in memory; or NULL. */
sw_triton_kernel sw_triton_kernel_of(sw_arena *arena, const sw_fusion_group *group,
                                     const sw_node *const *numbers, int device);

/* The mesh axes along which a kernel's arguments may differ. */
sw_group sw_triton_varying_axes(const sw_fusion_group *group);

#endif
