/* halo.h - spatial partitioning: the halo that a device needs of a convolution's or a pool's input,
 * when the output is split over space. */
#ifndef SW_GRAPH_HALO_H
#define SW_GRAPH_HALO_H

#include "graph/lowering.h"

/* The split, with an added cut with halos on each input factor that a sharded window slides over.
 * Two cuts then share an axis, so the result serves only to find shards and operands' layouts. */
sw_layout sw_split_widened(const sw_node *node, const sw_layout *split);

/* One of a reference's addresses, counted from where the device's shards start under a widened
 * split. */
sw_address sw_address_on_device(const sw_ref *ref, int number, const sw_node *node,
                                const sw_layout *split, int device);

#endif
