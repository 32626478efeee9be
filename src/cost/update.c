#include "cost/update.h"

#include <math.h>

#include "cost/query.h"
#include "graph/footprint.h"
#include "layout/resharding.h"
#include "layout/shard.h"

enum { NEWTON_SCHULZ_STEPS = 5 };

/* Bytes for each element of a whole matrix: that are gathered, that kernels then move, and that are
 * held at once. Muon gathers its update in bf16, and Adafactor the weights and the gradient. */
typedef struct {
    double gathered, moved, held;
} whole_work;

static whole_work work_on_whole(const sw_graph *graph, const sw_node *node)
{
    const double master = sw_master_bytes(graph, node);
    switch (node->shape.rank < 2 ? SW_ELEMENTWISE_UPDATE : sw_node_optimizer(graph, node)->form) {
    case SW_FACTORED:
        return (whole_work){2 * master, 14 * master, 3 * master};
    case SW_ORTHOGONALISED:
        return (whole_work){2, 6 + 8 * NEWTON_SCHULZ_STEPS, master + 10};
    default:
        return (whole_work){0};
    }
}

/* Each step multiplies the matrix by its transpose, squares that, and multiplies the matrix again.
 */
static double orthogonalising_seconds(const sw_cluster *cluster, const sw_shape *shape)
{
    const double narrow = (double)SW_MIN(shape->dim[0], shape->dim[1]),
                 wide = (double)SW_MAX(shape->dim[0], shape->dim[1]);
    return NEWTON_SCHULZ_STEPS * (3 * cluster->network.launch_latency +
                                  sw_arithmetic_seconds(cluster, SW_MATRIX_UNIT, SW_BF16,
                                                        2 * narrow * narrow * (2 * wide + narrow)));
}

double sw_update_seconds(const sw_cluster *cluster, const sw_network *stage, const sw_graph *graph,
                         const sw_node *node, const sw_choice *choice)
{
    const double elements = (double)sw_shape_elements(&node->shape),
                 own = sw_update_bytes(graph, node) *
                       (double)sw_shard_elements(choice->optimizer, &node->shape);
    const whole_work whole = work_on_whole(graph, node);
    if (choice->offload)
        return sw_host_work_seconds(&cluster->network, own);
    double seconds = sw_stream_seconds(&cluster->network, own + whole.moved * elements);
    if (whole.gathered > 0 && choice->optimizer->count) {
        const sw_group group = sw_layout_group(choice->optimizer);
        seconds += sw_ring_seconds(stage, &group, whole.gathered * elements);
    }
    if (sw_node_optimizer(graph, node)->form == SW_ORTHOGONALISED)
        seconds += orthogonalising_seconds(cluster, &node->shape);
    return seconds;
}

double sw_update_sent_bytes(const sw_network *stage, const sw_graph *graph, const sw_node *node,
                            const sw_choice *choice)
{
    const sw_group group = sw_layout_group(choice->optimizer);
    const double size = sw_group_size(&group);
    return work_on_whole(graph, node).gathered * (double)sw_shape_elements(&node->shape) *
           (size - 1) * sw_network_devices(stage) / size;
}

double sw_update_workspace(const sw_graph *graph, const sw_node *node)
{
    return work_on_whole(graph, node).held * (double)sw_shape_elements(&node->shape);
}
