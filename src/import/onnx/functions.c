#include "import/onnx/functions.h"

#include <string.h>

#include "base/map.h"

/* A few functions that each call the next twice would otherwise fill the memory. */
enum { DEEPEST_CALL = 64, MOST_BYTES = 1 << 30, BYTES_A_NAME = 32 };

typedef SwPb__Function function;
typedef SW_VEC(sw_pb_node *) node_list;

typedef struct {
    sw_arena *arena;
    const SwPb__Model *file;
    sw_map functions, prefixes;
    int nodes;
    size_t bytes; /* about what the copies take, and what searches among names have cost */
    sw_error *err;
} inliner;

/* One call. Outside any function, `callee` is NULL and names stay as they are. */
typedef struct {
    const function *callee;
    const sw_pb_node *call;
    const char *prefix;
    int depth;
} frame;

static const char *key_of(inliner *in, const char *domain, const char *name, const char *overload)
{
    return sw_format(in->arena, "%s\n%s\n%s", domain, name, overload);
}

static char *renamed(inliner *in, const frame *f, char *name)
{
    if (!f->callee || !*name)
        return name;
    in->bytes +=
        BYTES_A_NAME + strlen(f->prefix) + strlen(name) + f->callee->n_input + f->callee->n_output;
    if (in->bytes > MOST_BYTES)
        return name; /* to be refused */
    for (size_t i = 0; i < f->callee->n_input; i++)
        if (!strcmp(f->callee->input[i], name))
            return i < f->call->n_input ? f->call->input[i] : "";
    for (size_t i = 0; i < SW_MIN(f->callee->n_output, f->call->n_output); i++)
        if (!strcmp(f->callee->output[i], name) && *f->call->output[i])
            return f->call->output[i];
    return sw_format(in->arena, "%s/%s", f->prefix, name);
}

static char **renamed_list(inliner *in, const frame *f, char *const *names, size_t count)
{
    char **list = SW_NEW(in->arena, char *, count);
    for (size_t i = 0; i < count; i++)
        list[i] = renamed(in, f, names[i]);
    return list;
}

static void rename_infos(inliner *in, const frame *f, sw_pb_info **infos, size_t count)
{
    for (size_t i = 0; i < count; i++)
        infos[i]->name = renamed(in, f, infos[i]->name);
}

static const sw_pb_attribute *named(sw_pb_attribute *const *list, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (!strcmp(list[i]->name, name))
            return list[i];
    return NULL;
}

static sw_status fail_too_large(const inliner *in)
{
    return sw_fail(in->err, SW_EINPUT,
                   "its functions expand to more than the limit of %d nodes or 1 GiB",
                   SW_MOST_NODES);
}

static sw_status expand_graph(inliner *in, const frame *f, sw_pb_graph *graph);

static sw_status expand_subgraph(inliner *in, frame f, ProtobufCBinaryData *bytes)
{
    in->bytes += bytes->len; /* once it is packed again */
    sw_pb_graph *graph = sw_pb_unpack_graph(in->arena, *bytes, &in->bytes);
    if (in->bytes > MOST_BYTES)
        return fail_too_large(in);
    if (!graph)
        return sw_fail(in->err, SW_EINPUT, "a subgraph is damaged");
    f.depth++;
    SW_TRY(expand_graph(in, &f, graph));
    bytes->len = sw_pb__graph__get_packed_size(graph);
    bytes->data = sw_alloc(in->arena, bytes->len, 1);
    sw_pb__graph__pack(graph, bytes->data);
    return SW_OK;
}

/* An attribute that refers to one that neither the call nor the function gives is left out. */
static sw_status bind_attributes(inliner *in, const frame *f, sw_pb_node *node)
{
    SW_VEC(sw_pb_attribute *) bound = {0};
    for (size_t a = 0; a < node->n_attribute; a++) {
        const sw_pb_attribute *own = node->attribute[a], *source = own;
        if (f->callee && *own->ref_attr_name) {
            source = named(f->call->attribute, f->call->n_attribute, own->ref_attr_name);
            if (!source)
                source = named(f->callee->attribute_proto, f->callee->n_attribute_proto,
                               own->ref_attr_name);
        }
        if (!source)
            continue;
        sw_pb_attribute *copy = sw_copy(in->arena, source, 1, sizeof *copy);
        copy->name = own->name;
        if (source == own && copy->g.len)
            SW_TRY(expand_subgraph(in, *f, &copy->g));
        SW_PUSH(in->arena, bound, copy);
    }
    node->attribute = bound.at;
    node->n_attribute = (size_t)bound.count;
    return SW_OK;
}

static const char *new_prefix(inliner *in, const sw_pb_node *call)
{
    const char *prefix = sw_pb_node_name(call);
    bool added;
    sw_map_add_name(&in->prefixes, prefix, &added);
    return added ? prefix : sw_format(in->arena, "%s#%d", prefix, in->nodes);
}

/* Apart from the names of its operands, and its subgraphs. */
static size_t size_of_copy(const frame *f, const sw_pb_node *node)
{
    size_t given = f->callee ? f->call->n_attribute + f->callee->n_attribute_proto : 0;
    return sizeof *node + (node->n_input + node->n_output) * sizeof(char *) +
           node->n_attribute * (sizeof(sw_pb_attribute) + given) + strlen(node->name) +
           strlen(node->domain) + strlen(node->op_type) + strlen(node->overload) +
           (f->callee ? strlen(f->prefix) : 0);
}

/* A constant in a function's body is a part of its code, and no weight. */
static void mark_inlined(inliner *in, sw_pb_node *node)
{
    const int count = (int)node->n_metadata_props;
    SW_VEC(sw_pb_entry *) entries = {node->metadata_props, count, count};
    sw_pb_entry entry = SW_PB__ENTRY__INIT;
    entry.key = (char *)SW_INLINED_KEY;
    SW_PUSH(in->arena, entries, sw_copy(in->arena, &entry, 1, sizeof entry));
    in->bytes += sizeof entry + (size_t)entries.count * sizeof(sw_pb_entry *);
    node->metadata_props = entries.at;
    node->n_metadata_props = (size_t)entries.count;
}

static sw_status expand_nodes(node_list *out, inliner *in, const frame *f, sw_pb_node *const *nodes,
                              size_t count)
{
    if (f->depth > DEEPEST_CALL)
        return sw_fail(
            in->err, SW_EINPUT,
            "functions and subgraphs are nested more than %d deep; does one call itself?",
            DEEPEST_CALL);
    for (size_t n = 0; n < count; n++) {
        in->bytes += size_of_copy(f, nodes[n]);
        if (++in->nodes > SW_MOST_NODES || in->bytes > MOST_BYTES)
            return fail_too_large(in);
        sw_pb_node *node = sw_copy(in->arena, nodes[n], 1, sizeof *node);
        node->input = renamed_list(in, f, node->input, node->n_input);
        node->output = renamed_list(in, f, node->output, node->n_output);
        if (f->callee && *node->name)
            node->name = sw_format(in->arena, "%s/%s", f->prefix, node->name);
        if (f->callee && !node->n_metadata_props) {
            node->metadata_props = f->call->metadata_props;
            node->n_metadata_props = f->call->n_metadata_props;
        }
        if (f->callee && !strcmp(node->op_type, "Constant"))
            mark_inlined(in, node);
        SW_TRY(bind_attributes(in, f, node));
        const char *key = key_of(in, node->domain, node->op_type, node->overload);
        int number = sw_map_find_name(&in->functions, key);
        if (number < 0) {
            SW_PUSH(in->arena, *out, node);
            continue;
        }
        frame inner = {in->file->functions[number], node, new_prefix(in, node), f->depth + 1};
        SW_TRY(expand_nodes(out, in, &inner, inner.callee->node, inner.callee->n_node));
    }
    return SW_OK;
}

static sw_status expand_graph(inliner *in, const frame *f, sw_pb_graph *graph)
{
    node_list nodes = {0};
    rename_infos(in, f, graph->input, graph->n_input);
    rename_infos(in, f, graph->output, graph->n_output);
    rename_infos(in, f, graph->value_info, graph->n_value_info);
    for (size_t i = 0; i < graph->n_initializer; i++)
        graph->initializer[i]->name = renamed(in, f, graph->initializer[i]->name);
    SW_TRY(expand_nodes(&nodes, in, f, graph->node, graph->n_node));
    graph->node = nodes.at;
    graph->n_node = (size_t)nodes.count;
    return SW_OK;
}

sw_status sw_inline_functions(SwPb__Model *file, sw_arena *arena, sw_error *err)
{
    inliner in = {arena, file, {.arena = arena}, {.arena = arena}, .err = err};
    for (size_t i = 0; i < file->n_functions; i++) {
        const function *one = file->functions[i];
        const char *key = key_of(&in, one->domain, one->name, one->overload);
        bool added;
        sw_map_add_name(&in.functions, key, &added);
        if (!added)
            return sw_fail(err, SW_EINPUT, "two functions are named '%s'",
                           sw_printable(arena, one->name));
    }
    if (file->n_functions)
        SW_TRY(expand_graph(&in, &(frame){0}, file->graph));
    return in.bytes > MOST_BYTES ? fail_too_large(&in) : SW_OK;
}
