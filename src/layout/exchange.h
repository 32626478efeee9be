/* exchange.h - the steps that send only a part of each shard: halos, and rows that data routes.
 * They stand at the ends of a route, and only route.c uses them. */
#ifndef SW_LAYOUT_EXCHANGE_H
#define SW_LAYOUT_EXCHANGE_H

#include "layout/resharding.h"

/* The route is the one between the same layouts without their halos. */
void sw_resharding_add_halos(sw_resharding *resharding, const sw_tensor_spec *spec,
                             const sw_layout *from, const sw_layout *to);

/* Makes a first reduce-scatter a combine, and a last all-gather a dispatch, where that pays. */
void sw_resharding_thin_out(sw_resharding *resharding, const sw_tensor_spec *spec,
                            const sw_layout *from);

/* The elements in all halos, over those in all pieces. */
double sw_halo_share(const sw_layout *layout);

#endif
