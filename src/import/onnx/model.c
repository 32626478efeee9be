#include "import/onnx/model.h"

#include <iconv.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "import/onnx/functions.h"
#include "import/onnx/traces.h"

enum { DEEPEST_SUBGRAPH = 16 };
enum { WIRE_VARINT = 0, WIRE_BYTES = 2, FIRST_TAG = 1 << 3 };

/* Two bytes of a file can stand for a message of 200, so parsing has a memory budget: twice the
 * file, and this much more. */
#define PARSING_BUDGET ((size_t)1 << 30)

typedef struct {
    sw_arena *arena;
    size_t left;
    bool is_spent;
} memory_budget;

static void *allocate(void *context, size_t size)
{
    memory_budget *a = context;
    const size_t charge = size + sizeof(max_align_t);
    if ((a->is_spent |= charge > a->left))
        return NULL;
    a->left -= charge;
    return sw_alloc(a->arena, size, 1);
}

static memory_budget budget_for(sw_arena *arena, size_t size)
{
    return (memory_budget){arena, 2 * size + PARSING_BUDGET};
}

static void leave_to_arena(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

static ProtobufCMessage *unpack(memory_budget *a, const ProtobufCMessageDescriptor *type,
                                const uint8_t *bytes, size_t size)
{
    ProtobufCAllocator allocator = {allocate, leave_to_arena, a};
    return protobuf_c_message_unpack(type, &allocator, size, bytes);
}

static uint64_t read_varint(sw_bytes file, size_t *at)
{
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && *at < file.size; shift += 7) {
        uint8_t byte = file.at[(*at)++];
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

/* How many bytes the last field lacks, in a file that begins as models and tensors do; or 0. */
static uint64_t missing_bytes(sw_bytes file)
{
    for (size_t at = 0; at < file.size && file.at[0] == FIRST_TAG;) {
        uint64_t wire = read_varint(file, &at) & 7, length = read_varint(file, &at);
        if (wire == WIRE_VARINT)
            continue;
        if (wire != WIRE_BYTES || length > INT32_MAX)
            break;
        if (length > file.size - at)
            return length - (file.size - at);
        at += length;
    }
    return 0;
}

static sw_status parse(ProtobufCMessage **out, sw_arena *arena, sw_bytes file, const char *path,
                       const ProtobufCMessageDescriptor *type, const char *what, sw_error *err)
{
    if (!file.size)
        return sw_fail(err, SW_EINPUT, "'%s' is empty, so it is not an ONNX %s", path, what);
    memory_budget a = budget_for(arena, file.size);
    *out = unpack(&a, type, file.at, file.size);
    if (*out)
        return SW_OK;
    if (a.is_spent)
        return sw_fail(err, SW_EINPUT,
                       "'%s' has too many parts: parsing it needs more than the limit of twice its "
                       "size and 1 GiB",
                       path);
    if (sw_starts_with((const char *)file.at, "version https://git-lfs"))
        return sw_fail(err, SW_EINPUT,
                       "'%s' is a Git LFS pointer, not an ONNX %s; run 'git lfs pull'", path, what);
    if (missing_bytes(file))
        return sw_fail(err, SW_EINPUT,
                       "'%s' is truncated: it ends at byte %zu, at least %" PRIu64 " bytes early",
                       path, file.size, missing_bytes(file));
    return sw_fail(err, SW_EINPUT,
                   "'%s' is not an ONNX %s, or is damaged: its %zu bytes do not parse as one", path,
                   what, file.size);
}

sw_status sw_pb_read(ProtobufCMessage **out, sw_arena *arena, const char *path,
                     const ProtobufCMessageDescriptor *type, const char *what, sw_error *err)
{
    sw_arena *while_parsing = sw_arena_child(arena);
    sw_bytes file;
    sw_status status = sw_file_read(&file, while_parsing, path, INT32_MAX, err);
    if (status == SW_OK)
        status = parse(out, arena, file, path, type, what, err);
    sw_arena_free(while_parsing);
    return status;
}

/* The length of the UTF-8 character at `text`, or 0 if it is invalid or a control character. */
static size_t printable_length(iconv_t decoder, char *text)
{
    wchar_t code = 0;
    char *from = text, *to = (char *)&code;
    iconv(decoder, &from, &(size_t){strnlen(text, 4)}, &to, &(size_t){sizeof code});
    const bool is_control = code < ' ' || (code >= 0x7f && code < 0xa0);
    return is_control || code > 0x10ffff ? 0 : (size_t)(from - text);
}

char *sw_printable(sw_arena *arena, char *text)
{
    char *at = text;
    while (*at >= ' ' && *at <= '~') /* nearly every name is ASCII, and needs no decoder */
        at++;
    if (!*at)
        return text;
    const size_t size = strlen(text);
    char *escaped = SW_NEW(arena, char, 3 * size + 1), *to = escaped;
    iconv_t decoder = iconv_open("WCHAR_T", "UTF-8");
    if ((intptr_t)decoder == -1) /* the C library has this pair built in */
        sw_arena_exhausted(arena);
    for (at = text; *at;) {
        const size_t length = printable_length(decoder, at);
        to = length ? stpncpy(to, at, length) : to + snprintf(to, 4, "%%%02X", (unsigned char)*at);
        at += SW_MAX(length, 1);
    }
    iconv_close(decoder);
    return to == escaped + size ? text : escaped;
}

static void escape_names(sw_arena *arena, char **names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        names[i] = sw_printable(arena, names[i]);
}

static void escape_infos(sw_arena *arena, sw_pb_info **infos, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const sw_pb_shape *shape = sw_pb_declared_shape(infos[i]);
        escape_names(arena, &infos[i]->name, 1);
        for (size_t d = 0; shape && d < shape->n_dim; d++)
            escape_names(arena, &shape->dim[d]->dim_param, 1);
    }
}

static void escape_graph(sw_arena *arena, sw_pb_graph *graph)
{
    escape_infos(arena, graph->input, graph->n_input);
    escape_infos(arena, graph->output, graph->n_output);
    escape_infos(arena, graph->value_info, graph->n_value_info);
    for (size_t i = 0; i < graph->n_initializer; i++)
        escape_names(arena, &graph->initializer[i]->name, 1);
    for (size_t i = 0; i < graph->n_node; i++) {
        sw_pb_node *node = graph->node[i];
        escape_names(arena, node->input, node->n_input);
        escape_names(arena, node->output, node->n_output);
        escape_names(arena, &node->name, 1);
        escape_names(arena, &node->op_type, 1);
        escape_names(arena, &node->domain, 1);
        for (size_t a = 0; a < node->n_attribute; a++) {
            escape_names(arena, &node->attribute[a]->name, 1);
            escape_names(arena, &node->attribute[a]->s, 1);
            escape_names(arena, node->attribute[a]->strings, node->attribute[a]->n_strings);
        }
    }
}

static bool is_new(sw_map *seen, const char *name)
{
    bool added;
    sw_map_add_name(seen, name, &added);
    return added && *name;
}

sw_pb_names sw_pb_outer_names(sw_arena *arena, const sw_pb_graph *subgraph)
{
    sw_map seen = {.arena = arena};
    sw_pb_names names = {0};
    for (size_t i = 0; i < subgraph->n_input; i++)
        is_new(&seen, subgraph->input[i]->name);
    for (size_t i = 0; i < subgraph->n_initializer; i++)
        is_new(&seen, subgraph->initializer[i]->name);
    for (size_t n = 0; n < subgraph->n_node; n++) {
        const sw_pb_node *node = subgraph->node[n];
        for (size_t i = 0; i < node->n_input; i++)
            if (is_new(&seen, node->input[i]))
                SW_PUSH(arena, names, node->input[i]);
        for (size_t i = 0; i < node->n_output; i++)
            is_new(&seen, node->output[i]);
    }
    for (size_t i = 0; i < subgraph->n_output; i++)
        if (is_new(&seen, subgraph->output[i]->name))
            SW_PUSH(arena, names, subgraph->output[i]->name);
    return names;
}

sw_pb_graph *sw_pb_unpack_graph(sw_arena *arena, ProtobufCBinaryData bytes, size_t *taken)
{
    memory_budget a = budget_for(arena, bytes.len);
    const size_t before = a.left;
    ProtobufCMessage *graph = unpack(&a, &sw_pb__graph__descriptor, bytes.data, bytes.len);
    *taken += before - a.left;
    return (sw_pb_graph *)graph;
}

static sw_status normalise_graph(memory_budget a, sw_pb_graph *graph, int depth, sw_error *err);

/* Adds what a subgraph reads from outside to its node's inputs. The subgraph is freed again, and so
 * gives back what it took of the memory budget. */
static sw_status capture_outer_values(sw_pb_names *inputs, sw_map *seen, memory_budget a,
                                      ProtobufCBinaryData bytes, int depth, sw_error *err)
{
    sw_arena *keep = a.arena;
    a.arena = sw_arena_child(keep);
    sw_pb_graph *subgraph =
        (sw_pb_graph *)unpack(&a, &sw_pb__graph__descriptor, bytes.data, bytes.len);
    if (!subgraph)
        return sw_fail(err, SW_EINPUT, "a subgraph is %s", a.is_spent ? "too large" : "damaged");
    SW_TRY(normalise_graph(a, subgraph, depth + 1, err));
    sw_pb_names outer = sw_pb_outer_names(a.arena, subgraph);
    for (int i = 0; i < outer.count; i++)
        if (is_new(seen, outer.at[i]))
            SW_PUSH(keep, *inputs, sw_format(keep, "%s", outer.at[i]));
    sw_arena_free(a.arena);
    return SW_OK;
}

/* Empty inputs keep what is captured out of the places of optional ones that were left off. */
static sw_status add_captured_inputs(memory_budget a, sw_pb_node *node, int depth, sw_error *err)
{
    enum { SPACERS = 2 };
    sw_map seen = {.arena = a.arena};
    sw_pb_names inputs = {node->input, (int)node->n_input, (int)node->n_input};
    for (size_t i = 0; i < node->n_attribute; i++) {
        if (!node->attribute[i]->g.len)
            continue;
        while (inputs.count < (int)node->n_input + SPACERS)
            SW_PUSH(a.arena, inputs, "");
        SW_TRY(capture_outer_values(&inputs, &seen, a, node->attribute[i]->g, depth, err));
    }
    node->input = inputs.at;
    node->n_input = (size_t)inputs.count;
    return SW_OK;
}

static sw_status normalise_graph(memory_budget a, sw_pb_graph *graph, int depth, sw_error *err)
{
    if (depth > DEEPEST_SUBGRAPH)
        return sw_fail(err, SW_EINPUT, "subgraphs are nested more than %d deep", DEEPEST_SUBGRAPH);
    if (graph->n_node > SW_MOST_NODES)
        return sw_fail(err, SW_EINPUT, "its %zu nodes are more than the limit of %d", graph->n_node,
                       SW_MOST_NODES);
    escape_graph(a.arena, graph);
    for (size_t n = 0; n < graph->n_node; n++) {
        sw_pb_node *node = graph->node[n];
        sw_status status = add_captured_inputs(a, node, depth, err);
        if (status != SW_OK)
            return depth ? status
                         : sw_fail_at(err, status, "node '%s' (%s)", sw_pb_node_name(node),
                                      node->op_type);
    }
    return SW_OK;
}

sw_status sw_pb_subgraph(sw_pb_graph **out, sw_arena *arena, ProtobufCBinaryData bytes,
                         sw_error *err)
{
    *out = sw_pb_unpack_graph(arena, bytes, &(size_t){0});
    return *out ? normalise_graph(budget_for(arena, bytes.len), *out, 0, err)
                : sw_fail(err, SW_EINPUT, "a subgraph is damaged");
}

static int64_t standard_version(SwPb__OperatorSet *const *sets, size_t count)
{
    int64_t version = 0;
    for (size_t i = 0; i < count; i++)
        if (sw_pb_is_standard_domain(sets[i]->domain))
            version = SW_MAX(version, sets[i]->version);
    return version;
}

/* A model whose standard operators are all in functions may leave the import to those. */
static sw_status find_opset(int64_t *out, const SwPb__Model *file, sw_error *err)
{
    *out = standard_version(file->opset_import, file->n_opset_import);
    for (size_t i = 0; i < file->n_functions && !*out; i++)
        *out =
            standard_version(file->functions[i]->opset_import, file->functions[i]->n_opset_import);
    for (size_t n = 0; n < file->graph->n_node && !*out; n++)
        if (sw_pb_is_standard_domain(file->graph->node[n]->domain))
            return sw_fail(err, SW_EINPUT,
                           "node '%s' is of the standard domain, but no opset of that is imported",
                           sw_pb_node_name(file->graph->node[n]));
    return SW_OK;
}

static void add_copy(sw_onnx_model *model, const char *name, const char *original)
{
    if (sw_map_add_name(&model->copies, name, NULL) == model->originals.count)
        SW_PUSH(model->copies.arena, model->originals, original);
}

static void index_copies(sw_onnx_model *model, sw_arena *arena)
{
    model->copies.arena = arena;
    for (size_t i = 0; i < model->graph->n_node; i++) {
        const sw_pb_node *node = model->graph->node[i];
        if (node->n_input == 1 && node->n_output == 1 && !strcmp(node->op_type, "Identity"))
            add_copy(model, node->output[0], node->input[0]);
    }
    for (int i = 0; i < model->traces->reads.count; i++) {
        const sw_traced_read *read = &model->traces->reads.at[i];
        if (read->name)
            add_copy(model, read->name, model->graph->node[read->node]->input[read->input]);
    }
}

sw_status sw_onnx_read(const sw_onnx_model **out, sw_arena *arena, const char *path, sw_error *err)
{
    ProtobufCMessage *message;
    *out = NULL;
    SW_TRY(sw_pb_read(&message, arena, path, &sw_pb__model__descriptor, "model", err));
    SwPb__Model *file = (SwPb__Model *)message;
    if (!file->graph)
        return sw_fail(err, SW_EINPUT,
                       "'%s' is not an ONNX model, or is truncated: it has no graph", path);
    if (!file->n_opset_import)
        return sw_fail(err, SW_EINPUT, "'%s' names no opset; it may be truncated", path);
    sw_onnx_model model = {sw_format(arena, "%s", path), file->graph, file->ir_version, 0};
    SW_TRY_AT(sw_inline_functions(file, arena, err), err, "'%s'", path);
    SW_TRY_AT(normalise_graph(budget_for(arena, INT32_MAX / 2), file->graph, 0, err), err, "'%s'",
              path);
    SW_TRY_AT(find_opset(&model.opset, file, err), err, "'%s'", path);
    model.is_from_pytorch = !strcmp(file->producer_name, "pytorch");
    model.traces = sw_find_traces(arena, file->graph);
    index_copies(&model, arena);
    *out = sw_copy(arena, &model, 1, sizeof model);
    return SW_OK;
}

char *sw_pb_lookup(sw_pb_entry *const *entries, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (!strcmp(entries[i]->key, key))
            return entries[i]->value;
    return NULL;
}

sw_strings sw_quoted_strings(sw_arena *arena, const char *list)
{
    sw_strings strings = {0};
    for (const char *open = list ? strpbrk(list, "'\"") : NULL; open;) {
        const char *close = strchr(open + 1, *open);
        if (!close)
            break;
        size_t length = (size_t)(close - open - 1);
        char *string = memcpy(SW_NEW(arena, char, length + 1), open + 1, length);
        SW_PUSH(arena, strings, sw_printable(arena, string));
        open = strpbrk(close + 1, "'\"");
    }
    return strings;
}

const sw_pb_shape *sw_pb_declared_shape(const sw_pb_info *info)
{
    return info && info->type && info->type->tensor_type ? info->type->tensor_type->shape : NULL;
}

int sw_pb_declared_type(const sw_pb_info *info)
{
    return info && info->type && info->type->tensor_type ? info->type->tensor_type->elem_type : 0;
}

bool sw_pb_is_standard_domain(const char *domain)
{
    return !*domain || !strcmp(domain, "ai.onnx");
}

const char *sw_pb_node_name(const sw_pb_node *node)
{
    for (size_t i = 0; i < node->n_output && !*node->name; i++)
        if (*node->output[i])
            return node->output[i];
    return node->name;
}
