/* The roofline model: one kernel's time from its FLOPs and bytes. */
#include "cost/query.h"

sw_kernel_query sw_query_of(const sw_node *node, const sw_shape *extents, bool is_backward)
{
    sw_kernel_query query = {node->op->kind, node->op->unit, is_backward,
                             node->attributes.in_fp8 ? SW_FP8 : node->dtype};
    if (query.unit == SW_VECTOR_UNIT)
        return query;
    query.batch = query.m = query.n = query.k = 1;
    for (int f = 0; f < node->rule.count; f++) {
        const bool in_first = sw_access_has(&node->rule.operand[0], f),
                   in_second = sw_access_has(&node->rule.operand[1], f);
        if (in_first && in_second)
            *(sw_access_has(&node->rule.operand[SW_OUTPUT], f) ? &query.batch : &query.k) *=
                extents->dim[f];
        else if (in_first || in_second)
            *(in_first ? &query.m : &query.n) *= extents->dim[f];
    }
    return query;
}

static double rate_of(const sw_cluster *cluster, sw_unit unit, sw_dtype dtype)
{
    const bool is_narrow = dtype == SW_FP8 || sw_dtype_bytes(dtype) <= 2;
    if (unit == SW_VECTOR_UNIT)
        return cluster->vector_flops;
    if (unit == SW_ATTENTION_UNIT)
        return is_narrow ? cluster->attention_flops_16 : cluster->attention_flops_32;
    if (dtype == SW_FP8 && cluster->matrix_flops_8 > 0)
        return cluster->matrix_flops_8;
    return is_narrow ? cluster->matrix_flops_16 : cluster->matrix_flops_32;
}

double sw_query_seconds(const sw_cluster *cluster, const sw_kernel_query *query)
{
    /* Frameworks fuse less than we do, and add casts and dropout that an export leaves out. */
    const double traffic = query->unit == SW_VECTOR_UNIT ? 1 + cluster->extra_traffic : 1;
    const double moving = traffic * query->bytes / cluster->network.memory_bandwidth;
    /* A thin matmul moves many bytes for its arithmetic, and so falls short of the matrix rate. */
    const double stalled = query->unit == SW_MATRIX_UNIT ? cluster->matrix_stall * moving : 0;
    return (query->is_launched ? cluster->network.launch_latency : 0) +
           SW_MAX(query->flops / rate_of(cluster, query->unit, query->dtype) + stalled, moving);
}
