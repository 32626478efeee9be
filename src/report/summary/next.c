/* The commands that take a plan further. */
#include "report/summary/summary.h"

static void write_launch(sw_text *out, const sw_plan *plan)
{
    const int devices = sw_sharding_devices(&plan->sharding),
              in_node = SW_MIN(plan->cluster.network.host.devices, devices);
    if (in_node && in_node < devices)
        sw_text_add(out, "Then: torchrun --nnodes %d --nproc-per-node %d ... train.py",
                    (devices + in_node - 1) / in_node, in_node);
    else
        sw_text_add(out, "Then: torchrun --nproc-per-node %d train.py", devices);
    sw_text_add(out, "\t# which calls shardwright.torch.parallelize(model, plan)\n");
}

void sw_write_next(sw_text *out, const sw_plan *plan, const char *saved_as)
{
    if (!sw_estimate_fits(&plan->estimate))
        return;
    if (!*saved_as) {
        if (!plan->origin.recorded)
            sw_text_add(out, "Next: add -o plan.json, to keep the plan and run it.\n");
        return;
    }
    const char *file = sw_shell_path(out->arena, saved_as);
    sw_text_add(out, "Next: ");
    if (plan->origin.framework) {
        sw_text_add(out, "shardwright export %s --to %s -o FILE\n", file,
                    plan->origin.framework->name);
    } else if (plan->source.format == &sw_torch_format && plan->job.train) {
        sw_text_add(out, "shardwright check-memory %s\t# counts its program's peak, with no GPU\n",
                    file);
        write_launch(out, plan);
    } else {
        sw_text_add(out, "shardwright verify %s --plan %s\n",
                    sw_shell_path(out->arena, plan->source.path), file);
    }
}
