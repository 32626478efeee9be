/* Counts the FLOPs and bytes of operators and fusion groups, to time them as kernels. */
#include "cost/work.h"

#include "cost/query.h"
#include "cost/ring.h"
#include "graph/footprint.h"
#include "graph/routing.h"
#include "layout/shard.h"
#include "plan/chunked.h"

typedef struct {
    const sw_cluster *cluster;
    const sw_node *node;
    const sw_layout *split;
    sw_shape extents;
    double points;
    bool is_backward;
} kernel;

/* The bytes of an operand's shard. An indexed input is read only where it is indexed. */
static double operand_bytes(const kernel *k, int operand)
{
    const sw_node *tensor = sw_operand_node(k->node, operand);
    const sw_access *access = &k->node->rule.operand[operand];
    double elements = sw_node_is_unruled(k->node) ? (double)sw_shape_elements(&tensor->shape) : 1;
    bool is_indexed = false;
    for (int i = 0; i < access->count; i++) {
        elements *= (double)k->extents.dim[access->factor[i]];
        is_indexed |= operand != SW_OUTPUT &&
                      sw_factor_is_addressed(&k->node->rule.factor[access->factor[i]]);
    }
    return (is_indexed ? SW_MIN(elements, k->points) : elements) * sw_value_bytes(tensor) *
           sw_operand_share(k->node, operand, k->split);
}

static double bytes_of(const kernel *k, unsigned operands)
{
    double bytes = 0;
    for (int i = 0; i <= SW_OUTPUT; i++)
        if (operands & SW_OPERAND(i) && (i < k->node->input_count || i == SW_OUTPUT))
            bytes += operand_bytes(k, i);
    return bytes;
}

static double inner_bytes(const sw_node *node, const sw_shape *extents)
{
    return node->op->inner_bytes ? node->op->inner_bytes(node, extents) : 0;
}

static double launch_seconds(const kernel *k, double passes, double bytes)
{
    sw_kernel_query query = sw_query_of(k->node, &k->extents, k->is_backward, k->split->is_wide);
    query.flops = passes * k->node->op->work * k->points;
    query.bytes = bytes + passes * inner_bytes(k->node, &k->extents);
    query.is_launched = true;
    return sw_query_seconds(k->cluster, &query);
}

/* A matmul has a kernel for each gradient; other operators have one for them all. */
static double backward_seconds(const kernel *k, unsigned writes)
{
    const sw_op *op = k->node->op;
    double gradient_bytes = operand_bytes(k, SW_OUTPUT), separate_seconds = 0;
    for (int i = 0; i < k->node->input_count; i++)
        if (writes & SW_OPERAND(i) && sw_node_gradient_work(k->node, SW_OPERAND(i)) > 0)
            separate_seconds +=
                launch_seconds(k, sw_node_gradient_work(k->node, SW_OPERAND(i)),
                               gradient_bytes + bytes_of(k, op->reads[i]) + operand_bytes(k, i));
    if (op->unit == SW_MATRIX_UNIT || !writes)
        return separate_seconds;
    return launch_seconds(k, sw_node_gradient_work(k->node, writes),
                          gradient_bytes + bytes_of(k, sw_node_gradient_reads(k->node)) +
                              bytes_of(k, writes));
}

static double busiest_points(const sw_node *node, const sw_layout *split, const sw_shape *extents)
{
    return sw_node_points(node, extents) * (node->op->skew ? node->op->skew(node, split) : 1);
}

static kernel describe(const sw_cluster *cluster, const sw_node *node, const sw_layout *split)
{
    sw_shape factors = sw_rule_shape(&node->rule);
    const sw_layout wide = sw_split_widened(node, split);
    kernel k = {cluster, node, split, sw_shard_shape(&wide, &factors, 0)};
    k.points = busiest_points(node, split, &k.extents);
    return k;
}

double sw_forward_bytes(const sw_node *node, const sw_layout *split)
{
    kernel k = describe(NULL, node, split);
    return bytes_of(&k, ~0U);
}

double sw_fused_seconds(const sw_cluster *cluster, const sw_node *node, const sw_fusion *fused,
                        bool is_backward, const sw_layout *split)
{
    kernel k = describe(cluster, node, split);
    k.is_backward = is_backward;
    const unsigned writes = sw_node_gradient_writes(node) & ~node->op->free_gradients;
    double passes = is_backward ? __builtin_popcount(writes) : 1;
    return launch_seconds(&k, passes, fused->traffic * bytes_of(&k, ~0U)) +
           (node->attributes.decoding ? 0 : fused->launches - 1) * cluster->network.launch_latency;
}

double sw_member_flops(const sw_member *member)
{
    const sw_statement *s = member->primitive->statement;
    const sw_frame *frame = member->primitive->frame;
    return s->work * (s->form == SW_LOOPS
                          ? sw_member_points(member) * frame->share
                          : frame->node->op->work *
                                busiest_points(frame->node, frame->split, &frame->extents));
}

double sw_member_unwritten_bytes(const sw_fusion_group *group, const sw_member *member)
{
    bool is_product = member->primitive->statement->form == SW_CONTRACTION;
    return is_product && !sw_fusion_group_stores(group, member)
               ? (*member->primitive->tensor)->bytes
               : 0;
}

/* What an epilogue adds to a matmul's traffic is not hidden behind the matmul's arithmetic. */
double sw_kernel_seconds(const sw_cluster *cluster, const sw_fusion_group *group)
{
    const sw_instruction *ring = sw_kernel_ring(group);
    if (ring)
        return sw_phase_seconds(cluster, ring->node, ring->phase, ring->split);
    sw_kernel_query loops = {.is_backward = group->instruction->pass == SW_BACKWARD_PASS ||
                                            group->instruction->pass == SW_WEIGHT_PASS,
                             .dtype = SW_F32};
    double seconds = 0;
    loops.is_launched =
        group->member->primitive->frame->node->attributes.decoding != SW_CONTINUES_DECODING;
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++) {
        const sw_frame *frame = m->primitive->frame;
        if (m->primitive->statement->form == SW_LOOPS) {
            loops.flops += sw_member_flops(m);
            loops.bytes += frame->node->attributes.decoding ? 0 : sw_member_bytes(group, m);
            continue;
        }
        const double unwritten = sw_member_unwritten_bytes(group, m);
        sw_kernel_query own =
            sw_query_of(frame->node, &frame->extents, frame->instruction->phase > SW_FORWARD,
                        frame->split->is_wide);
        own.flops = sw_member_flops(m);
        own.bytes = sw_member_bytes(group, m) + unwritten +
                    m->primitive->statement->work * inner_bytes(frame->node, &frame->extents);
        own.is_launched = loops.is_launched;
        seconds += sw_query_seconds(cluster, &own);
        loops.is_launched = false;
        loops.bytes -= unwritten;
    }
    loops.bytes = SW_MAX(loops.bytes, 0);
    return seconds + sw_query_seconds(cluster, &loops);
}

double sw_phase_seconds(const sw_cluster *cluster, const sw_node *node, sw_phase phase,
                        const sw_layout *split)
{
    if (split->is_ring && (phase == SW_FORWARD || sw_node_gradient_writes(node)))
        return sw_ring_kernel_seconds(cluster, node, split, phase == SW_BACKWARD);
    kernel k = describe(cluster, node, split);
    k.is_backward = phase > SW_FORWARD;
    if (phase == SW_FORWARD)
        return launch_seconds(&k, 1, bytes_of(&k, ~0U));
    if (phase == SW_BACKWARD)
        return backward_seconds(&k, sw_node_gradient_writes(node));
    /* A summary is part of the next phase's kernel, unless a collective comes between. */
    SW_EACH_CUT (cut, split)
        if (!cut->combiner && !sw_op_routes_statistics(node->op) &&
            !sw_access_has(&node->rule.operand[SW_STATISTICS], cut->dim))
            return launch_seconds(&k, 0,
                                  operand_bytes(&k, 0) +
                                      (phase == SW_SUMMARISE ? 0 : operand_bytes(&k, SW_OUTPUT)));
    return 0;
}

double sw_gradients_seconds(const sw_cluster *cluster, const sw_node *node, unsigned inputs,
                            const sw_layout *split)
{
    kernel k = describe(cluster, node, split);
    k.is_backward = true;
    return backward_seconds(&k, inputs);
}

double sw_add_seconds(const sw_cluster *cluster, const sw_node *node, const sw_layout *layout)
{
    return sw_stream_seconds(&cluster->network,
                             3.0 * sw_dtype_bytes(node->dtype) *
                                 (double)sw_shard_elements(layout, &node->shape));
}

static double read_elements(const sw_node *node, int input, const sw_layout *split)
{
    const sw_layout layout = sw_split_value(node, input, split);
    return (double)sw_shard_elements(&layout, &node->input[input]->shape);
}

/* The product's own time has the narrow bytes. Here they are read, and the wide ones written, and
 * then read in their place. */
double sw_widening_seconds(const sw_cluster *cluster, const sw_node *node, const sw_layout *split)
{
    double seconds = 0;
    for (int i = 0; i < node->input_count && !node->attributes.in_burst; i++) {
        const sw_node *weight = node->input[i];
        if (!weight->storage.type)
            continue;
        const double wide = sw_dtype_bytes(weight->dtype), narrow = sw_value_bytes(weight);
        seconds += sw_stream_seconds(&cluster->network,
                                     read_elements(node, i, split) *
                                         (narrow + wide + weight->storage.type->widening_traffic +
                                          cluster->matrix_stall * (wide - narrow)));
    }
    return seconds;
}

double sw_chunking_seconds(const sw_cluster *cluster, const sw_node *head, const sw_layout *split)
{
    enum { LAUNCHES = 5 }; /* three products, and the loss each way */
    const unsigned gradients = sw_node_gradient_inputs(head);
    const double weights = read_elements(head, 1, split) * sw_dtype_bytes(head->dtype),
                 reads =
                     1 + (gradients & SW_OPERAND(0) ? 1 : 0) + (gradients & SW_OPERAND(1) ? 2 : 0);
    return (sw_chunk_count(head, split) - 1) *
           (LAUNCHES * cluster->network.launch_latency +
            cluster->matrix_stall * reads * weights / cluster->network.memory_bandwidth);
}
