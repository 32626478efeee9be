/* Exports a plan for Hugging Face transformers: the arguments of its DistributedConfig, as JSON. */
#include "base/json.h"
#include "export/frameworks.h"

static const char *style_name(const sw_module_style *style)
{
    if (style->tp_style == SW_UNSPLIT)
        return "replicate";
    if (style->is_lookup)
        return style->tp_style == SW_BY_ROW ? "embedding_rowwise" : "embedding_colwise";
    if (style->tp_style == SW_BY_ROW)
        return style->moves_input ? "rowwise_split_input" : "rowwise";
    return style->output == SW_NOWHERE ? "colwise_gather_output" : "colwise";
}

/* The model's own plan holds for any module that is left out, so whole ones are named too. */
static void add_tp_plan(sw_arena *arena, json_t *styles, const sw_export_context *plan)
{
    const sw_strategy_graph *sgraph = plan->sharding->sgraph;
    for (const sw_styled_unit *at = plan->units.at; at < plan->units.at + plan->units.count; at++)
        sw_json_set(arena, styles, sw_name_family(arena, at->node->module),
                    json_string(style_name(&at->style)));
    for (int i = sgraph->links.count - 1; i >= 0; i--) {
        const sw_link *link = &sgraph->links.at[i];
        if (link->tensor->kind != SW_PARAMETER || link->operand < 0 || !*link->tensor->module ||
            plan->structure->role[link->to].kind != SW_FOLLOWER)
            continue;
        const char *family = sw_name_family(arena, link->tensor->module);
        const bool is_partial =
            sw_layout_along(plan->sharding->choice[link->to].layout, sw_tensor_axis(&plan->degrees))
                .count > 0;
        if (is_partial || !json_object_get(styles, family))
            sw_json_set(arena, styles, family,
                        json_string(is_partial ? "replicated_with_grad_allreduce" : "replicate"));
    }
}

void sw_write_transformers(sw_text *out, const sw_export_context *plan)
{
    sw_arena *arena = out->arena;
    const sw_strings *layers = &plan->sharding->sgraph->layers;
    const int shards = plan->globals.zero ? plan->degrees.shards : 1;
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "tp_size", json_integer(plan->degrees.tensor));
    json_t *styles = sw_json_set(arena, root, "tp_plan", json_object());
    if (plan->degrees.tensor > 1)
        add_tp_plan(arena, styles, plan);
    if (plan->degrees.data > 1) {
        sw_json_set(arena, root, "dp_replicate_size", json_integer(plan->degrees.data / shards));
        sw_json_set(arena, root, "fsdp_size", json_integer(shards));
        json_t *groups = sw_json_set(arena, root, "fsdp_plan", json_object());
        for (int i = 0; i < layers->count && plan->structure->has_named_layers; i++)
            sw_json_set(arena, groups, sw_name_family(arena, layers->at[i]),
                        json_string("free_full_weight"));
    }
    sw_text_add(out, "%s", sw_json_text(arena, root, 2));
}
