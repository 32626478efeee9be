/* constraints.h - the choices at a site, and at the two ends of a link, that a dialect can express.
 *
 * 1. Along the data axes every operator splits the batch, and only parameters move.
 * 2. Along the tensor axis a unit is split by column or by row, and other work follows its input.
 *    A tensor changes layout only as it enters or leaves a unit.
 * 3. The verdicts depend only on a site's class and its duty, so equal layers share their tables.
 *
 * The functions named "refuse" return the reason, or NULL.
 */
#ifndef SW_FRAMEWORKS_CONSTRAINTS_H
#define SW_FRAMEWORKS_CONSTRAINTS_H

#include "frameworks/structure.h"
#include "plan/sharding.h"
#include "space/constraints.h"

typedef struct {
    sw_constraints callbacks; /* first, so that a space can point to the whole */
    const sw_framework *framework;
    const sw_model_structure *structure;
    sw_parallel_degrees degrees;
    sw_step_form form;
} sw_framework_constraints;

/* The space must keep to a framework. */
static inline const sw_framework_constraints *sw_constraints_of(const sw_space *space)
{
    return (const sw_framework_constraints *)space->constraints;
}

static inline bool sw_framework_has(const sw_framework_constraints *constraints, unsigned features)
{
    return (constraints->framework->features & features) != 0;
}

/* The cuts along one axis. An uneven cut that reaches beyond it is returned as it is. */
sw_layout sw_layout_along(const sw_layout *layout, sw_axis axis);

/* How many parts of its dimension a cut deals out one by one, as it does the thirds of a QKV. */
static inline int64_t sw_cut_parts(const sw_cut *cut, const sw_shape *shape)
{
    return shape->dim[cut->dim] / sw_digit_top(cut->digit);
}

/* Whether the axis is all spent on the batch. */
bool sw_splits_batch(const sw_space *space, int site, const sw_layout *split, sw_axis axis);

/* For a unit's first operator, under a split that is not refused. */
sw_tp_style sw_unit_tp_style(const sw_framework_constraints *constraints, const sw_node *node,
                             const sw_layout *split);

/* SW_NONE if what a tensor shard holds of the parameter is too small to deal out. */
int sw_zero_stage(const sw_framework_constraints *constraints, const sw_node *node,
                  const sw_choice *choice);

/* The ways of recomputing that the dialect has for this model, as bits. */
unsigned sw_framework_recomputes(const sw_framework_constraints *constraints);

/* For degrees that do not suit the model. */
const char *sw_refuse_degrees(const sw_framework_constraints *constraints, int tensor,
                              const sw_pipeline *pipeline);

const char *sw_refuse_choice(const sw_space *space, int site, const sw_choice *choice);

/* Who changes the layout of a link's tensor along the tensor axis. */
typedef enum { SW_NOBODY, SW_ITS_MAKER, SW_ITS_READERS } sw_converter;

const char *sw_refuse_link(sw_converter *mover, const sw_space *space, const sw_link *link,
                           const sw_choice *from, const sw_choice *to);

#endif
