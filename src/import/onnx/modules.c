#include "import/onnx/modules.h"

#include <string.h>

const char *sw_parent_module(sw_arena *arena, const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? sw_format(arena, "%.*s", (int)(dot - name), name) : "";
}

bool sw_is_dotted_path(const char *name)
{
    const char *dot = strchr(name, '.');
    return dot && dot[strspn(dot, ".0123456789")] && !strpbrk(name, "/:");
}

/* The last scope is the operator itself. */
static const char *from_scopes(sw_arena *arena, sw_arena *scratch, const sw_pb_node *node)
{
    sw_strings scopes = sw_quoted_strings(scratch, SW_METADATA(node, "pkg.torch.onnx.name_scopes"));
    if (!scopes.count)
        return NULL;
    return scopes.count < 2 ? "" : sw_format(arena, "%s", scopes.at[scopes.count - 2]);
}

/* A member of a Sequential repeats its container: /body/body.0/conv/Conv is in body.0.conv. */
static const char *from_slashes(sw_arena *arena, sw_arena *scratch, const char *name)
{
    sw_strings parts = sw_split(scratch, name, '/'), kept = {0};
    for (int i = 0; i + 1 < parts.count; i++) {
        const char *part = parts.at[i], *next = i + 2 < parts.count ? parts.at[i + 1] : "";
        if (*part && !(sw_starts_with(next, part) && next[strlen(part)] == '.'))
            SW_PUSH(scratch, kept, part);
    }
    return sw_join(arena, &kept, ".");
}

/* The module that a node's weights name. Only a weight's first reader counts: a tied head is not in
 * the embedding's module. */
static const char *from_weights(sw_arena *arena, const sw_onnx_op *op)
{
    for (int i = 0; i < op->input_count; i++) {
        const sw_onnx_value *value = op->input[i];
        if (value && !value->producer && value->first_reader == op &&
            sw_is_dotted_path(value->name))
            return sw_parent_module(arena, value->name);
    }
    return NULL;
}

static const char *own_module(sw_arena *arena, sw_arena *scratch, const sw_onnx_op *op)
{
    const char *name = sw_pb_node_name(op->node);
    const char *module = from_scopes(arena, scratch, op->node);
    if (!module && strchr(name, '/'))
        module = from_slashes(arena, scratch, name);
    if (!module)
        module = from_weights(arena, op);
    if (!module && sw_is_dotted_path(name))
        module = sw_parent_module(arena, name);
    return module;
}

void sw_find_modules(sw_onnx_survey *survey, sw_arena *arena)
{
    bool has_scopes = false;
    for (int s = 0; s < survey->op_count; s++) {
        sw_onnx_op *op = &survey->ops[s];
        op->module = own_module(arena, survey->arena, op);
        has_scopes = has_scopes || SW_METADATA(op->node, "pkg.torch.onnx.name_scopes");
    }
    /* Nodes that the exporter's optimiser made have no scopes, and belong with their readers. */
    for (int s = survey->op_count - 1; s >= 0 && has_scopes; s--) {
        sw_onnx_op *op = &survey->ops[s];
        for (int i = 0; i < op->output_count && !op->module; i++)
            if (op->output[i] && op->output[i]->first_reader)
                op->module = op->output[i]->first_reader->module;
    }
    for (int s = 0; s < survey->op_count; s++) {
        sw_onnx_op *op = &survey->ops[s];
        for (int i = 0; i < op->input_count && !op->module && has_scopes; i++)
            if (op->input[i] && op->input[i]->producer)
                op->module = op->input[i]->producer->module;
        op->module = op->module ? op->module : "";
    }
}
