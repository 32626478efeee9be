/* resharding.h - the collectives and local copies that take a tensor from one layout to another,
 * and their time.
 *
 * A resharding shrinks the shard first and grows it last: slice, reduce-scatter, all-reduce, then
 * an all-to-all or permute, then all-gather. The fastest of a few variants wins: replicas may each
 * take a part of the work, a reduction may scatter where the target layout does not ask, and the
 * inter-node axes may move in a step of their own. Halos are summed before all of that, and
 * exchanged after it.
 *
 * 1. No resharding step holds a larger shard than both ends do, bar the rounding of uneven pieces.
 * 2. A resharding step moves data only within its group, and a device receives only what it lacks.
 */
#ifndef SW_LAYOUT_RESHARDING_H
#define SW_LAYOUT_RESHARDING_H

#include "layout/layout.h"
#include "layout/network.h"

typedef enum {
    SW_SLICE,
    SW_KEEP_ONCE, /* replicas become partial results: all but the first hold the identity */
    SW_OFFLOAD, /* a copy to the host, and one back: the plan asks for these, and no layout does */
    SW_RELOAD,
    SW_ALL_GATHER,
    SW_ALL_TO_ALL,
    SW_PERMUTE,
    SW_REDUCE_SCATTER,
    SW_ALL_REDUCE,
    SW_HALO_EXCHANGE,
    SW_HALO_SUM, /* each halo is added to the piece that it came from */
    SW_DISPATCH, /* an all-gather of only the rows that each device wants */
    SW_COMBINE,  /* a reduce-scatter of only the rows that each device has written */
    SW_RESHARD_STEP_KINDS
} sw_reshard_step_kind;

extern const char *const sw_reshard_step_names[SW_RESHARD_STEP_KINDS];

static inline bool sw_reshard_step_communicates(sw_reshard_step_kind kind)
{
    return kind >= SW_ALL_GATHER;
}

/* For a tensor whose rows (tokens) are routed to experts: the share of the rows that a device is
 * expected to use, on average and on the busiest device. {0} stands for all rows. */
typedef struct {
    int64_t row; /* elements in a row */
    double mean, most;
} sw_sparsity;

typedef struct {
    sw_reshard_step_kind kind;
    sw_group group;
    sw_layout to;
    double seconds;
    sw_sparsity sparsity; /* of a dispatch or a combine */
} sw_reshard_step;

static inline bool sw_reshard_step_reduces(sw_reshard_step_kind kind)
{
    return kind == SW_REDUCE_SCATTER || kind == SW_ALL_REDUCE || kind == SW_HALO_SUM ||
           kind == SW_COMBINE;
}

/* The combiner that a resharding step reduces with; or, if it does not reduce, that of the partial
 * results that it leaves. */
sw_combiner sw_reshard_step_combiner(const sw_reshard_step *step, const sw_layout *from);

enum { SW_MAX_RESHARD_STEPS = 8 };

typedef struct {
    int count;
    double seconds;
    sw_reshard_step step[SW_MAX_RESHARD_STEPS];
} sw_resharding;

/* The tensor that is resharded, and the network that carries it. The network spans just the devices
 * of the mesh. */
typedef struct {
    const sw_network *network;
    const sw_shape *shape;
    double element_bytes;
    sw_sparsity given, wanted; /* the rows written in the source, and read in the target */
    bool is_in_blocks;         /* so it may be cut only where one of the two layouts cuts it */
} sw_tensor_spec;

/* The bytes of the tensor's largest shard under a layout. */
double sw_tensor_spec_bytes(const sw_tensor_spec *spec, const sw_layout *layout);

void sw_resharding_find(sw_resharding *out, const sw_tensor_spec *spec, const sw_layout *from,
                        const sw_layout *to);

/* Reshards through a reshape: `before` in the spec's shape, then a local reshape, then `after` in
 * `to_shape`. */
void sw_resharding_across_reshape(sw_resharding *before, sw_resharding *after,
                                  const sw_tensor_spec *spec, const sw_layout *from,
                                  const sw_shape *to_shape, const sw_layout *to);

/* The one all-reduce that completes a partial layout. */
sw_reshard_step sw_reshard_step_all_reduce(const sw_tensor_spec *spec, const sw_layout *from);

/* The bytes that a resharding step sends, summed over all devices, without padding. */
double sw_reshard_step_bytes(const sw_reshard_step *step, const sw_tensor_spec *spec,
                             const sw_layout *from);

#endif
