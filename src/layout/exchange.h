/* exchange.h - resharding steps that send only a part of each shard: halo exchanges for
 * convolutions, and the all-to-all dispatch and combine of a mixture of experts.
 *
 * Such a step is the first or the last of a resharding. Only resharding.c calls these functions.
 */
#ifndef SW_LAYOUT_EXCHANGE_H
#define SW_LAYOUT_EXCHANGE_H

#include "layout/resharding.h"

/* Adds the halo sum and the halo exchange to a resharding that was found between `from` and `to`
 * without their halos. */
void sw_resharding_add_halos(sw_resharding *resharding, const sw_tensor_spec *spec,
                             const sw_layout *from, const sw_layout *to);

/* Turns a first reduce-scatter into a combine, and a last all-gather into a dispatch, where sending
 * only the routed rows is faster. */
void sw_resharding_sparsify(sw_resharding *resharding, const sw_tensor_spec *spec,
                            const sw_layout *from);

/* The elements in all of a layout's halos, as a fraction of the tensor's elements. */
double sw_halo_share(const sw_layout *layout);

#endif
