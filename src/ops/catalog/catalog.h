/* catalog.h - operators by the names that users give them. Each becomes one row or a few.
 *
 * 1. Names are MindSpore's. An operator takes tensors, and settings as text: "axis=1 shape=2,3".
 * 2. Applying one checks the count, types and settings of what it is given, and never adds a node
 *    that has no rule.
 */
#ifndef SW_OPS_CATALOG_CATALOG_H
#define SW_OPS_CATALOG_CATALOG_H

#include "ops/build.h"

typedef struct sw_use sw_use;

typedef struct {
    const char *names; /* between spaces; all but the first are aliases */

    /* "x:f[4,6] bias:f[6]?" gives each input's name, kind, and the shape of an example. The kinds
     * f (float), z (integer), n (either) and a (any) must all have one type; i (index) and b (bool)
     * stand apart. A capital fixes the rank. After `?` it is optional, and after `+` it repeats. */
    const char *inputs;

    const char *settings; /* "axis=-1" has a default, and "depth:5" only an example */
    const char *meaning;  /* without `build`, an expression that defines it (see use.h) */
    const char *onnx;     /* its standard form (see import/onnx/write/assemble.h); or NULL */
    sw_node *(*build)(sw_use *u); /* returns the first result */
    int variant;
} sw_operator;

typedef struct {
    const char *name, *value;
    bool is_required, is_given;
} sw_named_setting;

struct sw_use {
    sw_builder *b;
    sw_arena *arena;
    const sw_operator *op;
    sw_node *const *input;
    int input_count;
    sw_dtype dtype; /* that the inputs share; or float32 */
    SW_VEC(sw_named_setting) settings;
    sw_nodes results;
};

/* Every operator in turn; NULL past the last. */
const sw_operator *sw_operator_at(int index);

/* The operator of this name. If there is none, it fails in the builder and suggests the nearest. */
const sw_operator *sw_operator_find(sw_builder *b, const char *name);

/* The results are valid only if the builder has not failed. `op` may be NULL after a failure. */
sw_use sw_operator_apply(sw_builder *b, const sw_operator *op, const sw_nodes *inputs,
                         const char *settings);

/* Applies an operator to its example inputs, of which the floats are parameters. */
sw_use sw_operator_example(sw_builder *b, const sw_operator *op);

/* An operator's inputs and settings as text: "x, bias?; axis=-1, depth". */
const char *sw_operator_signature(sw_arena *arena, const sw_operator *op);

#endif
