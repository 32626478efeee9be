/* constraints.h - the choices at a site, and at the two ends of a link, that a framework can
 * express.
 *
 * 1. Along the data axes every operator splits the batch, and only parameters move. Along a context
 * axis it splits the sequence, and attention gathers its keys and values, or passes them round a
 * ring.
 * 2. Along the tensor axis a unit is split by column or by row, and other work follows its input. A
 *    tensor changes layout only as it enters or leaves a unit, or on its way to an attention
 *    whose KV heads are fewer than the devices.
 * 3. Experts have rules of their own, in experts.h.
 * 4. The verdicts depend only on a site's class and its module role, so equal layers share their
 *    tables.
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

/* The space must have a framework's constraints. */
static inline const sw_framework_constraints *sw_constraints_of(const sw_space *space)
{
    return (const sw_framework_constraints *)space->constraints;
}

static inline bool sw_framework_has(const sw_framework_constraints *constraints, unsigned features)
{
    return (constraints->framework->features & features) != 0;
}

/* The neighbouring devices of the tensor axis that share a KV head, and split its queries. */
static inline int sw_kv_sharers(const sw_framework_constraints *constraints, int tensor)
{
    const int64_t heads = constraints->structure->heads;
    return sw_framework_has(constraints, SW_HAS_SHARED_KV_HEADS) && heads && tensor % heads == 0
               ? (int)(tensor / heads)
               : 1;
}

/* Whether a site takes the tensor axis in two parts: one over the KV heads, and one within each. */
static inline bool sw_shares_kv_heads(const sw_framework_constraints *constraints, int site)
{
    return constraints->structure->role[site].is_in_attention &&
           sw_kv_sharers(constraints, constraints->degrees.tensor) > 1;
}

/* A layout's cuts along one axis. An uneven cut that reaches beyond it is returned as it is. */
sw_layout sw_layout_along(const sw_layout *layout, sw_axis axis);

/* Whether cuts along an axis take all of it, and no more. */
bool sw_layout_fills(const sw_layout *along, sw_axis axis);

/* How many parts of its dimension a cut shards separately: 3 for a fused QKV. */
static inline int64_t sw_cut_parts(const sw_cut *cut, const sw_shape *shape)
{
    return shape->dim[cut->dim] / sw_digit_top(cut->digit);
}

/* Whether all of the axis splits the batch. */
bool sw_splits_batch(const sw_space *space, int site, const sw_layout *split, sw_axis axis);

/* Whether the node is an attention, and all of the axis splits its queries' positions. */
bool sw_splits_context(const sw_node *node, const sw_layout *split, sw_axis axis);

/* The tensor-parallel style of a unit's first operator, under a split that is not refused. */
sw_tp_style sw_unit_tp_style(const sw_framework_constraints *constraints, const sw_node *node,
                             const sw_layout *split);

/* A parameter's ZeRO stage; SW_NONE if its tensor-parallel shard is too small to shard further. */
int sw_zero_stage(const sw_framework_constraints *constraints, const sw_node *node,
                  const sw_choice *choice);

/* The ZeRO stages that the framework has for this step, as bits. */
static inline unsigned sw_framework_zeros(const sw_framework_constraints *constraints)
{
    const bool needs_zero = constraints->degrees.context > 1 &&
                            sw_framework_has(constraints, SW_NEEDS_ZERO_WITH_CONTEXT);
    return constraints->framework->zeros[constraints->form] & ~(unsigned)needs_zero;
}

/* The recomputation policies that the framework has for this model, as bits. */
unsigned sw_framework_recomputes(const sw_framework_constraints *constraints);

/* Refuses degrees or a pipeline that do not suit the model. */
const char *sw_refuse_degrees(const sw_framework_constraints *constraints,
                              const sw_parallel_degrees *degrees, const sw_pipeline *pipeline);

const char *sw_refuse_choice(const sw_space *space, int site, const sw_choice *choice);

/* Which module reshards a link's tensor along the tensor axis. */
typedef enum { SW_NOBODY, SW_ITS_PRODUCER, SW_ITS_CONSUMERS } sw_converter;

const char *sw_refuse_link(sw_converter *converter, const sw_space *space, const sw_link *link,
                           const sw_choice *from, const sw_choice *to);

/* Why the framework cannot offload all of those kinds, at that stage of ZeRO and under that policy;
 * or NULL. */
const char *sw_refuse_offloads(const sw_framework_constraints *constraints, unsigned kinds,
                               int zero, int recompute);

#endif
