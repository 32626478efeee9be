#include "planner/options.h"

const char *const sw_method_names[] = {"best", "recursive", "propagate", "random", NULL};

sw_status sw_plan_options_cluster(sw_cluster *out, sw_arena *arena, const sw_plan_options *options,
                                  sw_error *err)
{
    if (!options->cluster)
        return sw_fail(err, SW_EINPUT, "give a cluster, such as --cluster h100:8");
    SW_TRY(sw_cluster_parse(out, arena, options->cluster, err));
    if (options->framework && !(options->framework->features & SW_HAS_TENSOR_OVERLAP))
        out->tensor_overlap = 0;
    if (options->job.stack.value[SW_STACK_ELEMENTWISE] == SW_EAGER_ELEMENTWISE)
        out->extra_traffic = SW_MAX(out->extra_traffic, SW_EAGER_TRAFFIC);
    out->memory_limit = options->memory > 0 ? options->memory : out->memory_limit;
    return SW_OK;
}
