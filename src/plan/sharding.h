/* sharding.h - how a graph is sharded over a mesh: a choice of layouts at every site. Any such
 * choices compute the same numbers.
 *
 * Per axis, a value is split, replicated or partial, and its gradient follows: split alike where
 * the value is split, replicated where it is partial, and partial where a replicated value feeds
 * work that differs across devices.
 */
#ifndef SW_PLAN_SHARDING_H
#define SW_PLAN_SHARDING_H

#include "graph/halo.h"
#include "graph/ring.h"
#include "graph/routing.h"
#include "plan/layers.h"
#include "plan/pipeline.h"

/* What lies on the host: see offload.h. Only a trained parameter has the two in the middle. */
typedef enum {
    SW_ON_DEVICE,
    SW_OFFLOADS_OPTIMIZER,
    SW_OFFLOADS_GRADIENT,
    SW_OFFLOADS_ALL,
    SW_OFFLOAD_LEVELS
} sw_offload;

/* The layouts chosen at one site. An operator has only `layout`: its split, whose dimensions are
 * its rule's factors, and whose partial cuts are the axes on which a partial sum passes through it.
 * A placed tensor also has the layout in which its gradient is summed, and a trained parameter that
 * of its optimizer state. */
typedef struct {
    const sw_layout *layout, *gradient, *optimizer;
    sw_recompute recompute; /* none outside of a layer */
    sw_offload offload;
    bool is_chunked; /* see chunked.h */
} sw_choice;

typedef struct {
    const sw_strategy_graph *sgraph;
    sw_mesh mesh;      /* of one stage */
    sw_choice *choice; /* by site */
    sw_pipeline pipeline;
} sw_sharding;

/* Gives each site its layer's policy. `policies` has an sw_recompute for each layer. */
void sw_set_recomputation(sw_sharding *sharding, const int *policies);

/* By layer: its policy, or SW_MIXED_POLICIES. */
enum { SW_MIXED_POLICIES = SW_RECOMPUTE_POLICIES };
int *sw_layer_policies(sw_arena *arena, const sw_sharding *sharding);

/* Leaves `full` in a mixed layer only where the backward pass needs it, and gives a policy to each
 * layer that then does just what the policy does. */
void sw_tidy_recomputation(sw_arena *arena, sw_sharding *sharding);

int sw_sharding_devices(const sw_sharding *sharding);

/* The mesh as text, with the stages as an axis pp, if there are several. */
const char *sw_sharding_mesh_text(sw_arena *arena, const sw_sharding *sharding);

const sw_layout *sw_layout_keep(sw_arena *arena, const sw_layout *layout);
sw_sharding sw_sharding_copy(sw_arena *arena, const sw_sharding *sharding);

/* The sharding for one device: nothing is split. */
sw_sharding sw_sharding_whole(sw_arena *arena, const sw_graph *graph);

const sw_node *sw_operand_node(const sw_node *node, int operand);

/* The layouts of an input or the output under a split, and of its gradient. They have halos only
 * if the split is widened. */
sw_layout sw_split_value(const sw_node *node, int operand, const sw_layout *split);
sw_layout sw_split_gradient(const sw_node *node, int operand, const sw_layout *split);
sw_layout sw_split_statistics(const sw_node *node, sw_combiner combiner, const sw_layout *split);

/* The stored weight whose blocks a site's layout would cut; or NULL. */
const sw_node *sw_cut_weight(const sw_site *site, const sw_layout *layout);

/* Fails, naming it, if there is one. */
sw_status sw_check_blocks(const sw_site *site, const sw_layout *layout, sw_error *err);

bool sw_node_passes_sums(const sw_node *node);

/* A link's tensor as one of its ends has it. Without a gradient, that layout is replicated. */
typedef struct {
    sw_layout value, gradient;
    sw_sparsity sparsity;
} sw_port;

sw_port sw_link_source(const sw_strategy_graph *sgraph, const sw_link *link,
                       const sw_choice *choice);
sw_port sw_link_target(const sw_strategy_graph *sgraph, const sw_link *link,
                       const sw_choice *choice);

/* A tensor's shape and layouts as text, with dimensions in the order that the framework stores
 * them. */
sw_shape sw_stored_shape(const sw_node *node);
const char *sw_stored_layout_text(sw_arena *arena, const sw_node *node, const sw_layout *layout,
                                  const sw_mesh *mesh);
sw_status sw_stored_layout_parse(sw_layout *out, sw_arena *scratch, const sw_node *node,
                                 const char *text, const sw_mesh *mesh, sw_error *err);

#endif
