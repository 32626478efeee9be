/* structure.h - a model's structure as frameworks see it: linear layers and lookups, which they
 * split; other work, which follows its input's layout; and a stack of layers, which they cut into
 * stages. */
#ifndef SW_FRAMEWORKS_STRUCTURE_H
#define SW_FRAMEWORKS_STRUCTURE_H

#include "frameworks/framework.h"

/* A *unit* is a lookup, or a matmul with a weight matrix together with its bias. SW_EXPERTS is
 * their operator or one of its weights, in a framework that can split them. */
typedef enum { SW_FOLLOWER, SW_LINEAR, SW_BIAS, SW_LOOKUP, SW_LOSS, SW_EXPERTS } sw_module_kind;

/* How the tensor axis splits a unit: by its output features (column) or its input features
 * (row). */
typedef enum { SW_UNSPLIT, SW_BY_COLUMN, SW_BY_ROW, SW_TP_STYLES } sw_tp_style;

/* All that constrains a site beyond its class. It has no padding, so that it can be part of a
 * key. */
typedef struct {
    uint8_t kind;
    uint8_t weight;    /* the operand that is a unit's weight, or that this weight of experts is */
    uint8_t tp_styles; /* the styles that a unit may take, as bits */
    bool ends_unit;
    bool feeds_slices, feeds_linears; /* all of its consumers are such */
    bool feeds_a_linear, feeds_loss;
    bool is_output;
    bool is_in_attention; /* an attention, or between it and its projections of Q, K and V */
    bool routes;          /* a router, or work on nothing but its results */
    bool is_latent;       /* the projection down to the latents of an attention */
    bool is_lone_copy;    /* of a tied matrix, with no link to hold it to the other's layout */
} sw_module_role;

typedef struct {
    sw_module_role *role; /* by site */
    int *bias;            /* by site: the site of a matmul's bias add; or SW_NONE */
    bool has_named_layers;

    /* The longest run of sibling layers, if each hands just one tensor to the next. */
    int first_layer, layer_count;
    int *starts; /* the first operator's site in each */
    bool is_transformer, has_latents;
    int64_t heads;      /* of keys and values, if it is; the fewest of any layer */
    bool has_tied_ends; /* a parameter is read both before the stack and after it */

    const sw_node *tokens; /* the first input, if it is a batch of sequences of integers */
} sw_model_structure;

const sw_model_structure *sw_model_structure_make(sw_arena *arena, const sw_strategy_graph *sgraph,
                                                  const sw_framework *framework);

/* The place in the stack of the layer that begins at this site; or SW_NONE. */
int sw_stack_position(const sw_model_structure *structure, int site);

/* The dimension of a unit's weight, as the framework stores it, that has its output features. */
int sw_unit_column_dim(const sw_node *node, const sw_module_role *role);

/* The name with * for each of its numbers. */
const char *sw_name_family(sw_arena *arena, const char *name);

#endif
