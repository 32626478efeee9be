/* styles.h - a plan's tensor parallelism as frameworks write it: a style, such as column-parallel
 * or row-parallel, for each linear layer and embedding. */
#ifndef SW_FRAMEWORKS_STYLES_H
#define SW_FRAMEWORKS_STYLES_H

#include "frameworks/constraints.h"

/* Where the tensor axis cuts an activation. */
typedef enum { SW_NOWHERE, SW_IN_FEATURES, SW_IN_SEQUENCE } sw_placement;

/* One unit's tensor-parallel style. It has no padding, so styles compare as bytes. */
typedef struct {
    int32_t is_lookup, tp_style;
    int32_t column_dim; /* of the weight, as it is stored */
    int32_t parts;
    int32_t output;
    int32_t moves_input;
    int32_t sharers; /* the units, itself among them, that gather its input or reduce its gradient
                        as one */
    int32_t slices_bias; /* which is stored whole */
} sw_module_style;

typedef struct {
    const sw_node *node, *weight;
    sw_module_style style;
} sw_styled_unit;

typedef SW_VEC(sw_styled_unit) sw_styled_units;

/* Each unit's style, in the order of the forward pass. No site or link of the sharding may be
 * refused. */
sw_styled_units sw_list_styles(sw_arena *arena, const sw_space *space, const sw_sharding *sharding);

/* Whether the unit is left as it is. */
static inline bool sw_module_style_is_plain(const sw_module_style *style)
{
    return style->tp_style == SW_UNSPLIT && style->output == SW_NOWHERE && !style->moves_input;
}

#endif
