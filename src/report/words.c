/* Names a plan's values, layouts and passes for people. */
#include "report/words.h"

#include "layout/notation.h"
#include "plan/offload.h"

const char *const sw_memory_words[SW_MEMORY_KINDS] = {
    "parameters",  "gradients",          "optimizer state",       "kept activations",
    "temporaries", "inputs and outputs", "optimizer temporaries", "buckets",
    "workspaces",  "communicators",      "allocator slack",       "eager margin"};

const char *const sw_pass_words[SW_PASSES] = {"forward", "backward", "weight", "update", "start"};

const char *const sw_cause_words[SW_CAUSES] = {
    [SW_FOR_READER] = "the operator reads it in another layout",
    [SW_FOR_FANOUT] = "its readers share it in this layout",
    [SW_FOR_COMPLETION] = "the result is partial, and is an output or is kept for the gradient",
    [SW_FOR_STATISTICS] = "the axis that they are taken over is split",
    [SW_FOR_SAVING] = "it waits on the host for the backward pass",
    [SW_FOR_SECOND_READ] = "only its shard was kept, and a gradient reads it again",
    [SW_FOR_GRADIENT] = "it is made in one layout and needed in another",
    [SW_FOR_OPTIMIZER] = "the optimizer's state has this layout",
    [SW_FOR_TIE] = "the tied copy's gradient is added to this one's",
    [SW_FOR_NEXT_STEP] = "each device updated only its part",
};

const char *sw_node_words(sw_arena *arena, const sw_node *node)
{
    bool says_module =
        !*node->module || sw_starts_with(node->name, node->module) || *node->name == '/';
    return says_module ? node->name : sw_format(arena, "%s in %s", node->name, node->module);
}

const char *sw_value_words(sw_arena *arena, const sw_value *value)
{
    static const char *const parts[] = {
        [SW_VALUE] = "",
        [SW_GRADIENT] = "gradient of ",
        [SW_GRADIENT_TERM] = "gradient of ",
        [SW_SUMMARY] = "statistics of ",
        [SW_GRADIENT_SUMMARY] = "gradient statistics of ",
        [SW_OPTIMIZER_STATE] = "optimizer state of ",
        [SW_UPDATED] = "updated ",
    };
    return sw_format(arena, "%s%s", parts[value->part], sw_node_words(arena, value->node));
}

const char *sw_layout_words(sw_arena *arena, const sw_node *node, const sw_layout *layout,
                            const sw_mesh *mesh)
{
    return sw_format(arena, "%s%s", node->shape.rank ? "" : "()",
                     sw_stored_layout_text(arena, node, layout, mesh));
}

const char *sw_value_layout_words(sw_arena *arena, const sw_value *value, const sw_mesh *mesh)
{
    sw_shape shape = sw_value_shape(value);
    if (value->part == SW_SUMMARY || value->part == SW_GRADIENT_SUMMARY)
        return sw_layout_text(arena, &value->layout, &shape, mesh);
    return sw_layout_words(arena, value->node, &value->layout, mesh);
}

const char *sw_choice_words(sw_arena *arena, const sw_site *site, const sw_choice *choice,
                            const sw_mesh *mesh)
{
    const sw_node *node = site->node;
    sw_text text = {.arena = arena};
    if (!site->is_operator) {
        sw_text_add(&text, "%s", sw_layout_words(arena, node, choice->layout, mesh));
        if (choice->gradient && !sw_layout_equal(choice->gradient, choice->layout))
            sw_text_add(&text, "  gradient %s",
                        sw_layout_words(arena, node, choice->gradient, mesh));
        if (choice->optimizer && !sw_layout_equal(choice->optimizer, choice->layout))
            sw_text_add(&text, "  optimizer %s",
                        sw_layout_words(arena, node, choice->optimizer, mesh));
        if (choice->offload)
            sw_text_add(&text, "  offload %s", sw_offload_names[choice->offload]);
        return sw_text_string(&text);
    }
    for (int i = 0; i <= node->input_count; i++) {
        int operand = i < node->input_count ? i : SW_OUTPUT;
        sw_layout layout = sw_split_value(node, operand, choice->layout);
        sw_text_add(&text, operand == SW_OUTPUT ? "->  %s" : "%s  ",
                    sw_layout_words(arena, sw_operand_node(node, operand), &layout, mesh));
    }
    if (choice->layout->is_ring)
        sw_text_add(&text, "  as a ring");
    if (choice->layout->is_wide)
        sw_text_add(&text, "  in bf16");
    if (choice->is_chunked)
        sw_text_add(&text, "  in chunks");
    return sw_text_string(&text);
}

const char *sw_site_kind_words(const sw_site *site)
{
    static const char *const kinds[] = {"input", "parameter", "constant", "shared result"};
    const sw_node *node = site->node;
    return !site->is_operator   ? kinds[node->kind]
           : node->unknown_type ? node->unknown_type
                                : node->op->name;
}
