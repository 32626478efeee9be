/* experts.h - expert parallelism as Megatron and torchtitan have it.
 *
 * 1. The experts see a stage as (the rest) x `experts` x `expert_tensor`, from major to minor. The
 *    rest splits the tokens, and is to the experts' weights what the data axes are to the others.
 * 2. Tokens reach the experts split over the whole stage, so a tensor axis needs sequence
 *    parallelism. They move only among the devices of `experts` and `expert_tensor`.
 * 3. The router's weights are whole along the tensor axis, and it works on a device's own tokens.
 */
#ifndef SW_FRAMEWORKS_EXPERTS_H
#define SW_FRAMEWORKS_EXPERTS_H

#include "frameworks/constraints.h"
#include "space/choices.h"

/* The constraints as a site's parameter sees them: for the experts' weights, with the two expert
 * axes together as the tensor axis. */
sw_framework_constraints sw_constraints_at(const sw_space *space, int site);

/* Each of `dense`, with each expert degree that is worth trying. The widest come first. */
sw_degrees_list sw_add_expert_degrees(sw_arena *arena, const sw_framework *framework,
                                      const sw_degrees_list *dense, int64_t experts, int node);

const char *sw_refuse_expert_degrees(const sw_framework *framework,
                                     const sw_parallel_degrees *degrees);

/* Fills in the expert degrees of a plan's first operator of experts, if it has one. */
void sw_find_expert_degrees(sw_parallel_degrees *degrees, const sw_sharding *sharding);

/* The layout in which the experts read the weight of this site. False if it does not divide. */
bool sw_expert_weight_layout(sw_layout *out, const sw_space *space, int site);

/* The splits of an operator of experts, under each of the first `policies` of recomputation. */
sw_option_list sw_list_expert_splits(sw_arena *arena, const sw_space *space, int site,
                                     int policies);

const char *sw_refuse_expert_split(const sw_framework_constraints *constraints, const sw_node *node,
                                   const sw_layout *split);

/* For a link of tokens: its layout `inside`, at the experts, and at its other end. */
const char *sw_refuse_dispatch(const sw_parallel_degrees *degrees, const sw_node *tensor,
                               const sw_layout *inside, const sw_layout *outside);

#endif
