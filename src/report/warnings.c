#include "report/warnings.h"

#include <string.h>

#include "cost/presets.h"
#include "passes/doubts.h"

static const char cut_short[] =
    "The search was cut short, so this is only the best plan so far. Let it end, or give it a "
    "--time-limit.";

static bool was_cut_short(const sw_plan *plan)
{
    const json_t *recorded = json_object_get(plan->origin.recorded, "warnings");
    for (size_t i = 0; i < json_array_size(recorded); i++) {
        const char *text = json_string_value(json_array_get(recorded, i));
        if (text && !strcmp(text, cut_short))
            return true;
    }
    return plan->origin.is_cut_short;
}

sw_strings sw_list_warnings(sw_arena *arena, const sw_strings *doubts, const sw_cluster *cluster)
{
    const char *of_node = sw_preset_doubt(arena, cluster);
    sw_strings all = {0};
    for (int i = 0; i < doubts->count; i++)
        SW_PUSH(arena, all, doubts->at[i]);
    if (of_node)
        SW_PUSH(arena, all, of_node);
    return all;
}

sw_strings sw_plan_warnings(sw_arena *arena, const sw_plan *plan)
{
    const sw_strings doubts =
        sw_graph_doubts(arena, &plan->graph, plan->job.attention != SW_FUSED_ATTENTION);
    sw_strings all = sw_list_warnings(arena, &doubts, &plan->cluster);
    if (was_cut_short(plan))
        SW_PUSH(arena, all, cut_short);
    return all;
}

void sw_write_warnings(sw_text *out, const sw_strings *warnings)
{
    for (int i = 0; i < warnings->count; i++)
        sw_text_add(out, "%sWarning: %s\n", i ? "" : "\n", warnings->at[i]);
}

void sw_add_warnings(sw_arena *arena, json_t *root, const sw_strings *warnings)
{
    sw_json_set(arena, root, "warnings", sw_json_strings(arena, warnings));
}

sw_status sw_refuse_with_warnings(sw_status status, sw_arena *arena, const sw_strings *warnings,
                                  sw_error *err)
{
    if (!warnings->count)
        return status;
    return sw_fail(err, status, "%s\nWarning: %s", sw_format(arena, "%s", err->message),
                   sw_join(arena, warnings, "\nWarning: "));
}
