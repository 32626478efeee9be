#include "planner/throughput.h"

#include "cost/query.h"

#define HOUR 3600.0
#define DAY (24 * HOUR)

static const sw_node *first_input(const sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_INPUT)
            return node;
    return NULL;
}

static bool is_tokens(const sw_node *input)
{
    return input && input->shape.rank == 2 && !sw_dtype_is_float(input->dtype);
}

sw_throughput sw_plan_throughput(const sw_plan *plan)
{
    const sw_node *first = first_input(&plan->graph);
    const double devices = sw_sharding_devices(&plan->sharding), seconds = plan->estimate.seconds;
    sw_throughput t = {.items = 1, .counts_tokens = is_tokens(first)};
    if (first && first->shape.rank)
        t.items = (double)sw_shape_span(&first->shape, 0, t.counts_tokens ? 2 : 1);
    double busy = 0;
    SW_EACH_NODE (node, plan->graph.nodes) {
        const sw_kernel_query arithmetic = {.unit = SW_MATRIX_UNIT,
                                            .dtype = node->dtype,
                                            .flops = sw_node_model_flops(node),
                                            .is_burst = node->attributes.in_burst};
        t.flops += arithmetic.flops;
        busy += arithmetic.flops > 0 ? sw_query_seconds(&plan->cluster, &arithmetic) : 0;
    }
    t.items_per_s = t.items / seconds;
    t.utilization = busy / devices / seconds;
    if (plan->cluster.peak_flops_16 > 0 && t.flops > 0)
        t.mfu = t.flops / devices / seconds / plan->cluster.peak_flops_16;
    if (plan->budget.tokens > 0) {
        t.days = plan->budget.tokens / t.items_per_s / DAY;
        t.cost = t.days * DAY / HOUR * devices * plan->budget.price;
    }
    return t;
}

sw_status sw_plan_set_budget(sw_plan *plan, const sw_plan_options *options, sw_error *err)
{
    plan->budget = options->budget;
    if (plan->budget.tokens == 0 && (plan->budget.price > 0 || plan->budget.days > 0))
        return sw_fail(err, SW_EINPUT, "%s needs --tokens",
                       plan->budget.price > 0 ? "--price" : "--days");
    if (plan->budget.tokens > 0 && !is_tokens(first_input(&plan->graph)))
        return sw_fail(err, SW_EINPUT,
                       "--tokens: the model's first input is not integers of [batch, sequence]");
    return SW_OK;
}
