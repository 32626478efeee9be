#include "planner/options.h"

const char *const sw_method_names[] = {"best", "recursive", "propagate", "random", NULL};

void sw_apply_memory(sw_cluster *cluster, const void *options)
{
    const sw_plan_options *given = options;
    if (given->memory > 0)
        cluster->memory_limit = given->memory;
    if (given->host_memory > 0)
        cluster->network.host.memory = given->host_memory;
}

static void apply_options(sw_cluster *cluster, const void *context)
{
    const sw_plan_options *options = context;
    if (options->framework && !(options->framework->features & SW_HAS_TENSOR_OVERLAP))
        cluster->tensor_overlap = 0;
    if (options->job.stack.value[SW_STACK_ELEMENTWISE] == SW_EAGER_ELEMENTWISE)
        cluster->extra_traffic = SW_MAX(cluster->extra_traffic, SW_EAGER_TRAFFIC);
    sw_apply_memory(cluster, options);
}

sw_status sw_plan_options_cluster(sw_cluster *out, sw_arena *arena, const sw_plan_options *options,
                                  sw_error *err)
{
    if (!options->cluster)
        return sw_fail(err, SW_EINPUT, "give a cluster, such as --cluster h100:8");
    SW_TRY(sw_cluster_parse(out, arena, options->cluster, err));
    sw_cluster_change(out, arena, apply_options, options);
    return SW_OK;
}
