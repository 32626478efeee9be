/* declarations.h - what a PyTorch program's lines refer to: layouts, kernels, resharding steps and
 * constants. Each is declared once, however many layers use it, and these functions return its
 * name.
 */
#ifndef SW_EXPORT_PYTORCH_DECLARATIONS_H
#define SW_EXPORT_PYTORCH_DECLARATIONS_H

#include "base/map.h"
#include "gpu/program.h"

typedef struct {
    sw_text text;
    const char *indent;
    sw_map definitions;
    sw_strings names; /* by the number of a definition */
} sw_scope;

typedef struct {
    sw_arena *arena;
    const sw_program *program;
    sw_scope file, stage; /* what every rank needs; and what is bound to one */
    bool *is_precise;     /* by id in the whole batch's graph */
    bool *is_counted;     /* likewise: the inputs that a tally reads */
    sw_status status;     /* the first failure */
    sw_error *err;

    const sw_gpu_program *gpu; /* while that is the program being written; or NULL */
    sw_map uneven_kernels;     /* whose arguments differ by device, numbering their tables */
    sw_strings uneven_calls;
} sw_declarations;

sw_declarations sw_declarations_make(sw_arena *arena, const sw_program *program, sw_error *err);
void sw_declarations_begin_stage(sw_declarations *d);

const char *sw_declare(sw_scope *scope, const char *stem, const char *definition);

const char *sw_dtype_expression(sw_arena *arena, sw_dtype dtype);
const char *sw_running_dtype(const sw_declarations *d, const sw_node *node);

const char *sw_declare_axes(sw_declarations *d, const sw_group *group);
const char *sw_declare_layout(sw_declarations *d, const sw_layout *layout, const sw_shape *shape);
const char *sw_declare_storage(sw_declarations *d, const sw_node *node);

/* For a stored weight, that of its blocks' bytes. */
const char *sw_declare_value_layout(sw_declarations *d, const sw_value *value);
const char *sw_declare_kernel(sw_declarations *d, const sw_node *node, const sw_layout *split);
const char *sw_declare_move(sw_declarations *d, const sw_instruction *move, bool in_place);

/* How a leaf's whole batch is cut into micro-batches; "None" if it is not. */
const char *sw_declare_microbatches(sw_declarations *d, const sw_node *node);

/* The number that a constant has in every element; or NULL. */
const char *sw_constant_number(const sw_declarations *d, const sw_node *node);

/* An expression for all of a leaf, or of a tally, within a step `s`. */
const char *sw_whole_expression(sw_declarations *d, const sw_node *leaf);

#endif
