/* The kernel models: a roofline, corrected for each kind of kernel by the device's constants. */
#include "cost/query.h"

#include <math.h>

#include "graph/routing.h"

/* The head width at which attention runs at the device's rate. */
#define USUAL_HEAD_WIDTH 128

static void size_product(sw_kernel_query *query, const sw_rule *rule, const sw_shape *extents)
{
    query->batch = query->m = query->n = query->k = 1;
    for (int f = 0; f < rule->count; f++) {
        const bool in_first = sw_access_has(&rule->operand[0], f),
                   in_second = sw_access_has(&rule->operand[1], f);
        if (in_first && in_second)
            *(sw_access_has(&rule->operand[SW_OUTPUT], f) ? &query->batch : &query->k) *=
                extents->dim[f];
        else if (in_first || in_second)
            *(in_first ? &query->m : &query->n) *= extents->dim[f];
    }
}

static void size_experts(sw_kernel_query *query, const sw_node *node, const sw_shape *extents)
{
    double choices = sw_routed_share(node, extents), width = 1;
    query->batch = 1;
    for (int f = 0; f < node->rule.count; f++)
        if (node->rule.factor[f].role == SW_INDEXED)
            query->batch *= extents->dim[f];
        else if (sw_access_has(&node->rule.operand[node->op->router], f))
            choices *= (double)extents->dim[f];
        else if (sw_access_has(&node->rule.operand[0], f))
            width *= (double)extents->dim[f];
    query->span = choices / (double)SW_MAX(query->batch, 1);
    query->routed = choices * width;
    query->quantised = query->routed / 2; /* the tokens, in one of the two products */
}

sw_kernel_query sw_query_of(const sw_node *node, const sw_shape *extents, bool is_backward,
                            bool is_wide)
{
    sw_kernel_query query = {node->op->kind,
                             node->op->unit,
                             is_backward,
                             node->attributes.in_fp8 && !is_wide ? SW_FP8 : node->dtype,
                             .is_burst = node->attributes.in_burst,
                             .decoding = node->attributes.decoding};
    if (query.unit == SW_VECTOR_UNIT)
        return query;
    if (query.kind == SW_OP_EXPERTS) {
        size_experts(&query, node, extents);
        return query;
    }
    size_product(&query, &node->rule, extents);
    const double rows = (double)query.batch * (double)query.m;
    if (query.kind == SW_OP_ATTENTION)
        query.span = sw_node_points(node, extents) / SW_MAX(2 * rows * (double)query.k, 1);
    else if (is_backward) /* its two products share the gradient that they quantise */
        query.quantised = rows * (double)query.n / 2;
    else if (!node->attributes.shares_input)
        query.quantised = rows * (double)query.k;
    return query;
}

static double rate_of(const sw_cluster *cluster, const sw_kernel_query *query)
{
    const bool is_narrow = query->dtype == SW_FP8 || sw_dtype_bytes(query->dtype) <= 2;
    if (query->unit == SW_VECTOR_UNIT)
        return cluster->vector_flops;
    const double gain = query->is_burst ? 1 + cluster->burst_gain : 1;
    if (query->unit == SW_ATTENTION_UNIT)
        return gain * (is_narrow ? cluster->attention_flops_16 : cluster->attention_flops_32);
    if (query->dtype == SW_FP8 && cluster->matrix_flops_8 > 0)
        return gain * cluster->matrix_flops_8;
    return gain * (is_narrow ? cluster->matrix_flops_16 : cluster->matrix_flops_32);
}

/* A kernel takes `fixed`, and then the longer of the other two. */
typedef struct {
    double fixed, computing, moving;
} roofline;

static double padding(int64_t size, double tile)
{
    return size && tile > 0 ? ceil((double)size / tile) * tile / (double)size : 1;
}

/* Libraries choose among tiles of many shapes, and share the last wave out along the depth, so no
 * whole waves are counted. Sharing out the depth costs its square root at best: a few long sums, or
 * many to combine. */
static void model_matmul(roofline *r, const sw_cluster *cluster, const sw_kernel_query *query)
{
    const double tile = cluster->kernels.matrix_tile;
    const double tiled =
        r->computing * padding(query->m, tile) * padding(query->n, tile) * padding(query->k, tile);
    r->computing = SW_MIN(tiled, SW_MAX(r->computing, query->flops / cluster->vector_flops));
    if (query->is_launched)
        r->fixed += cluster->kernels.depth_latency * sqrt((double)query->k);
}

/* The loss is that of serving engines' fused kernels. Training calls the library's own products. */
static void model_grouped(roofline *r, const sw_cluster *cluster, const sw_kernel_query *query)
{
    const sw_kernel_model *model = &cluster->kernels;
    r->computing *= (query->is_burst ? 1 + model->grouped_loss : 1) *
                    (1 + model->grouped_idle_rows / SW_MAX(query->span, 1));
    if (query->is_launched)
        r->fixed += model->grouped_latency +
                    model->routing_bytes * query->routed / cluster->network.memory_bandwidth;
}

static void model_attention(roofline *r, const sw_kernel_model *model, const sw_kernel_query *query)
{
    if (query->span > 0) {
        const double rows = (double)query->batch * (double)query->m,
                     longest = SW_MIN((double)query->n, 2 * query->span);
        r->computing *=
            1 +
            (model->attention_row_keys + model->attention_idle_rows * longest / rows) / query->span;
        r->computing *= (1 + model->attention_softmax / (double)query->k) /
                        (1 + model->attention_softmax / USUAL_HEAD_WIDTH);
    }
    r->computing *= query->is_backward ? 1 + model->attention_backward : 1;
    r->fixed += query->is_launched ? model->attention_latency : 0;
}

/* Only the cache is read: the scores never leave the kernel. */
static double decoding_seconds(const sw_cluster *cluster, const sw_kernel_query *query)
{
    const double cache =
        (double)query->batch * (double)query->n * (double)query->k * sw_dtype_bytes(query->dtype);
    const double fixed = cluster->network.launch_latency + cluster->kernels.decoding_latency;
    return (query->decoding == SW_STARTS_DECODING ? fixed : 0) +
           SW_MAX(query->flops / rate_of(cluster, query),
                  cache / cluster->network.memory_bandwidth);
}

/* Of the bytes in 16 bits, what a product in fp8 moves: its operands have half, and its result all.
 */
static double narrowed_share(const sw_kernel_query *query)
{
    const double m = (double)query->m, n = (double)query->n, operands = (m + n) * (double)query->k;
    return operands > 0 ? 1 - operands / (operands + m * n) / 2 : 0.5;
}

static double quantising_seconds(const sw_cluster *cluster, const sw_kernel_query *query)
{
    const sw_kernel_model *model = &cluster->kernels;
    if (query->quantised == 0)
        return 0;
    return model->quantise_latency / (1 + query->is_backward) +
           model->quantise_bytes * query->quantised / cluster->network.memory_bandwidth;
}

double sw_query_seconds(const sw_cluster *cluster, const sw_kernel_query *query)
{
    if (query->decoding)
        return decoding_seconds(cluster, query);
    roofline r = {query->is_launched ? cluster->network.launch_latency : 0,
                  query->flops / rate_of(cluster, query),
                  query->bytes / cluster->network.memory_bandwidth};
    if (query->unit == SW_VECTOR_UNIT)
        return r.fixed + SW_MAX(r.computing, sw_traffic_factor(cluster) * r.moving);
    /* Without a cost of quantising, the 8-bit rate includes it, and operands are read in 16 bits.
     */
    if (query->dtype == SW_FP8 && cluster->matrix_flops_8 > 0 &&
        cluster->kernels.quantise_bytes > 0) {
        r.moving *= narrowed_share(query);
        r.fixed += quantising_seconds(cluster, query);
    }
    if (query->kind == SW_OP_MATMUL)
        model_matmul(&r, cluster, query);
    else if (query->kind == SW_OP_EXPERTS)
        model_grouped(&r, cluster, query);
    else if (query->kind == SW_OP_ATTENTION)
        model_attention(&r, &cluster->kernels, query);
    /* A thin kernel moves many bytes for its arithmetic, and so falls short of the rate. */
    const double stall =
        query->unit == SW_MATRIX_UNIT ? cluster->matrix_stall : cluster->kernels.attention_stall;
    return r.fixed + SW_MAX(r.computing + stall * r.moving, r.moving);
}
