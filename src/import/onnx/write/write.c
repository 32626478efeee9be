#include "import/onnx/write/write.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "import/onnx/codes.h"
#include "import/onnx/tensor.h"
#include "import/onnx/traces.h"

enum {
    LOCATION_EXTERNAL = 1,
    FIRST_IR_WITH_PLAIN_WEIGHTS = 4, /* before it, every initializer had to be an input too */
    MOST_INLINE = INT32_MAX - (1 << 20),
    MOST_ADDED_INLINE = 1 << 20,
    PAGE = 4096,
    COPIED_AT_ONCE = 1 << 24,
};

/* Opens at the first write, and keeps the first error. */
typedef struct {
    ProtobufCBuffer buffer;
    const char *path;
    FILE *file;
    int64_t size;
    int error;
} sink;

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes)
{
    sink *s = (sink *)buffer;
    if (!s->file && !s->error)
        s->file = fopen(s->path, "wbe");
    if (!s->error && (!s->file || (size && fwrite(bytes, 1, size, s->file) != size)))
        s->error = errno;
    s->size += (int64_t)size;
}

static void close_sink(void *resource)
{
    sink *s = resource;
    if (s->file && fclose(s->file) && !s->error)
        s->error = errno;
    s->file = NULL;
}

static sink *make_sink(sw_arena *arena, const char *path)
{
    sink *s = SW_NEW(arena, sink, 1);
    *s = (sink){{append}, path};
    sw_arena_defer(arena, close_sink, s);
    return s;
}

static sw_status finish(sink *s, sw_error *err)
{
    close_sink(s);
    return s->error ? sw_fail_errno(err, s->error, "write", sw_path_name(s->path)) : SW_OK;
}

static sw_pb_entry *make_entry(sw_arena *arena, const char *key, const char *value)
{
    sw_pb_entry *entry = SW_NEW(arena, sw_pb_entry, 1);
    sw_pb__entry__init(entry);
    entry->key = (char *)key;
    entry->value = (char *)value;
    return entry;
}

/* The tensor's elements are to be the next `bytes` written to `data`. */
static void point_outside(sw_pb_tensor *tensor, sw_arena *arena, sink *data, int64_t bytes)
{
    static const uint8_t padding[PAGE];
    append(&data->buffer, bytes < PAGE ? 0 : (size_t)(-data->size & (PAGE - 1)), padding);
    sw_pb_entry *entries[] = {make_entry(arena, "location", sw_path_name(data->path)),
                              make_entry(arena, "offset", sw_format(arena, "%" PRId64, data->size)),
                              make_entry(arena, "length", sw_format(arena, "%" PRId64, bytes))};
    tensor->external_data = sw_copy(arena, entries, SW_COUNT(entries), sizeof *entries);
    tensor->n_external_data = SW_COUNT(entries);
    tensor->has_data_location = true;
    tensor->data_location = LOCATION_EXTERNAL;
}

static int64_t bytes_of(const sw_named_tensor *tensor)
{
    return sw_shape_elements(tensor->shape) * sw_dtype_bytes(tensor->dtype);
}

static void set_type(sw_pb_tensor *tensor, sw_arena *arena, sw_dtype dtype, const sw_shape *shape)
{
    tensor->dims = sw_copy(arena, shape->dim, (size_t)shape->rank, sizeof(int64_t));
    tensor->n_dims = (size_t)shape->rank;
    tensor->has_data_type = true;
    tensor->data_type = (int32_t)dtype;
}

/* Without a sink, the tensor borrows the elements. */
static void set_elements(sw_pb_tensor *tensor, sw_arena *arena, const sw_named_tensor *source,
                         sink *data)
{
    set_type(tensor, arena, source->dtype, source->shape);
    tensor->n_float_data = tensor->n_int32_data = tensor->n_double_data = 0;
    tensor->has_raw_data = !data;
    if (data) {
        point_outside(tensor, arena, data, bytes_of(source));
        append(&data->buffer, (size_t)bytes_of(source), source->elements);
    } else {
        tensor->raw_data =
            (ProtobufCBinaryData){(size_t)bytes_of(source), (uint8_t *)source->elements};
    }
}

static sw_pb_tensor *make_tensor(sw_arena *arena, const char *name)
{
    sw_pb_tensor *tensor = SW_NEW(arena, sw_pb_tensor, 1);
    sw_pb__tensor__init(tensor);
    tensor->name = sw_format(arena, "%s", name);
    return tensor;
}

sw_status sw_onnx_write_tensor(sw_arena *scratch, const char *path, const sw_named_tensor *tensor,
                               sw_error *err)
{
    sink *file = make_sink(scratch, path);
    sink *data = make_sink(scratch, sw_format(scratch, "%s.data", path));
    sw_pb_tensor *message = make_tensor(scratch, tensor->name);
    const sw_code *code = sw_code_of(tensor->declared);
    const sw_shape packed = sw_packed_shape(code, tensor->shape);
    const sw_named_tensor stored = {
        tensor->name, tensor->dtype, &packed,
        code ? sw_pack_codes(scratch, code, tensor->elements, tensor->shape) : tensor->elements};
    set_elements(message, scratch, &stored, bytes_of(&stored) > MOST_INLINE ? data : NULL);
    if (code)
        set_type(message, scratch, tensor->declared, tensor->shape);
    sw_pb__tensor__pack_to_buffer(message, &file->buffer);
    SW_TRY(finish(data, err));
    return finish(file, err);
}

int sw_onnx_output_count(const sw_onnx_model *model)
{
    return (int)model->graph->n_output;
}

sw_dtype sw_onnx_output_type(const sw_onnx_model *model, int output)
{
    int code = sw_pb_declared_type(model->graph->output[output]);
    return sw_dtype_known(code) || sw_code_of(code) ? (sw_dtype)code : SW_NO_DTYPE;
}

const char *sw_onnx_stored_name(const sw_onnx_model *model, const char *tensor)
{
    const int number = sw_map_find_name(&model->copies, tensor);
    return number < 0 ? tensor : model->originals.at[number];
}

struct sw_onnx_copy {
    sw_arena *arena;
    const char *source;
    SwPb__Model *file;
    sink *model, *data;
    sw_map names; /* numbers the tensors */
    SW_VEC(sw_pb_tensor *) tensors;
    bool *is_replaced; /* by number, for the original's initializers */
};

static sw_pb_info *mark_tensor(sw_arena *arena, const sw_pb_tensor *tensor, const char *mark)
{
    sw_pb_info *info = SW_NEW(arena, sw_pb_info, 1);
    sw_pb_entry *entry = make_entry(arena, SW_MARK_KEY, mark);
    sw_pb__value_info__init(info);
    info->name = tensor->name;
    info->metadata_props = sw_copy(arena, &entry, 1, sizeof(sw_pb_entry *));
    info->n_metadata_props = 1;
    return info;
}

/* Gives each merged tensor that `imported` has apart an initializer of its own. */
static void store_apart(sw_onnx_copy *copy, const sw_graph *imported)
{
    sw_arena *arena = copy->arena;
    sw_pb_graph *graph = copy->file->graph;
    const sw_traces *traces = sw_find_traces(arena, graph);
    SW_VEC(sw_pb_info *)
    infos = {graph->value_info, (int)graph->n_value_info, (int)graph->n_value_info};
    sw_map tensors = {.arena = arena};
    SW_EACH_NODE (node, imported->nodes)
        sw_map_add_name(&tensors, node->tensor, NULL);
    bool is_apart = false; /* all are or none, though a buffer may since have been folded */
    for (int i = 0; i < traces->reads.count; i++) {
        const char *name = traces->reads.at[i].name;
        is_apart |= name && sw_map_find_name(&tensors, name) >= 0;
    }
    for (int i = 0; i < traces->reads.count && is_apart; i++) {
        const sw_traced_read *read = &traces->reads.at[i];
        char **input = &graph->node[read->node]->input[read->input];
        const int stored = sw_map_find(&copy->names, *input, strlen(*input));
        if (!read->name || stored < 0)
            continue;
        *input = (char *)read->name;
        if (sw_map_add(&copy->names, *input, strlen(*input), NULL) < copy->tensors.count)
            continue;
        sw_pb_tensor *own = sw_copy(arena, copy->tensors.at[stored], 1, sizeof *own);
        own->name = *input;
        SW_PUSH(arena, copy->tensors, own);
        SW_PUSH(arena, infos, mark_tensor(arena, own, read->mark));
    }
    graph->value_info = infos.at;
    graph->n_value_info = (size_t)infos.count;
    graph->initializer = copy->tensors.at;
    graph->n_initializer = (size_t)copy->tensors.count;
}

sw_status sw_onnx_copy_start(sw_onnx_copy **out, sw_arena *arena, const sw_onnx_model *model,
                             const sw_graph *imported, const char *path, sw_error *err)
{
    ProtobufCMessage *message; /* read again, because importing tidies names */
    SW_TRY(sw_pb_read(&message, arena, model->path, &sw_pb__model__descriptor, "model", err));
    sw_onnx_copy *copy = *out = SW_NEW(arena, sw_onnx_copy, 1);
    *copy = (sw_onnx_copy){arena,
                           model->path,
                           (SwPb__Model *)message,
                           make_sink(arena, path),
                           make_sink(arena, sw_format(arena, "%s.data", path)),
                           {.arena = arena}};
    const sw_pb_graph *graph = copy->file->graph;
    if (!graph)
        return sw_fail(err, SW_EINPUT, "'%s' has changed during the run", model->path);
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const char *name = sw_printable(arena, graph->initializer[i]->name);
        sw_map_add_name(&copy->names, name, NULL);
        SW_PUSH(arena, copy->tensors, graph->initializer[i]);
    }
    store_apart(copy, imported);
    copy->is_replaced = SW_NEW(arena, bool, graph->n_initializer);
    return SW_OK;
}

static int drop_within(sw_arena *arena, ProtobufCBinaryData *bytes, const char *name);

/* Drops the nodes that make a value, and returns how many defined it, subgraphs included. */
static int drop_definitions(sw_arena *arena, sw_pb_graph *graph, const char *name)
{
    size_t kept = 0;
    int dropped = 0;
    for (size_t i = 0; i < graph->n_node; i++) {
        sw_pb_node *node = graph->node[i];
        for (size_t a = 0; a < node->n_attribute; a++)
            dropped +=
                node->attribute[a]->g.len ? drop_within(arena, &node->attribute[a]->g, name) : 0;
        if (node->n_output == 1 && !strcmp(sw_printable(arena, node->output[0]), name))
            dropped++;
        else
            graph->node[kept++] = node;
    }
    graph->n_node = kept;
    return dropped;
}

/* A subgraph then reads the value from outside. */
static int drop_within(sw_arena *arena, ProtobufCBinaryData *bytes, const char *name)
{
    sw_arena *scratch = sw_arena_child(arena);
    sw_pb_graph *graph = sw_pb_unpack_graph(scratch, *bytes, &(size_t){0});
    int dropped = graph ? drop_definitions(scratch, graph, name) : 0;
    for (size_t i = 0; graph && i < graph->n_initializer; i++)
        if (!strcmp(sw_printable(scratch, graph->initializer[i]->name), name)) {
            graph->initializer[i] = graph->initializer[--graph->n_initializer];
            dropped++;
        }
    if (dropped) {
        const size_t size = sw_pb__graph__get_packed_size(graph);
        bytes->data = size > bytes->len ? sw_alloc(arena, size, 1) : bytes->data;
        bytes->len = sw_pb__graph__pack(graph, bytes->data);
    }
    sw_arena_free(scratch);
    return dropped;
}

/* A parameter that a node made, or that was an input or a subgraph's, becomes an initializer. */
static sw_pb_tensor *add_initializer(sw_onnx_copy *copy, const char *name)
{
    copy->file->ir_version = SW_MAX(copy->file->ir_version, FIRST_IR_WITH_PLAIN_WEIGHTS);
    sw_map_add_name(&copy->names, name, NULL);
    SW_PUSH(copy->arena, copy->tensors, make_tensor(copy->arena, name));
    return copy->tensors.at[copy->tensors.count - 1];
}

sw_status sw_onnx_copy_replace(sw_onnx_copy *copy, const sw_named_tensor *weights, sw_error *err)
{
    int number = sw_map_find_name(&copy->names, weights->name);
    if (number < 0 && drop_definitions(copy->arena, copy->file->graph, weights->name) > 1)
        return sw_fail(err, SW_EINPUT, "two subgraphs of '%s' have a weight named '%s'; rename one",
                       copy->source, weights->name);
    sw_pb_tensor *tensor =
        number < 0 ? add_initializer(copy, weights->name) : copy->tensors.at[number];
    bool is_outside = number < 0 ? bytes_of(weights) > MOST_ADDED_INLINE
                                 : tensor->data_location == LOCATION_EXTERNAL;
    sw_named_tensor kept = *weights;
    if (!is_outside)
        kept.elements = sw_copy(copy->arena, weights->elements, (size_t)bytes_of(weights), 1);
    set_elements(tensor, copy->arena, &kept, is_outside ? copy->data : NULL);
    if (number >= 0 && (size_t)number < copy->file->graph->n_initializer)
        copy->is_replaced[number] = true;
    return copy->data->error ? finish(copy->data, err) : SW_OK;
}

static sw_status carry_over(sw_onnx_copy *copy, sw_pb_tensor *tensor, sw_error *err)
{
    if (!tensor || tensor->data_location != LOCATION_EXTERNAL)
        return SW_OK;
    sw_graph leaves = {.arena = sw_arena_child(copy->arena)};
    sw_node *leaf;
    SW_TRY(sw_tensor_leaf(&leaf, &leaves, tensor, copy->source, err));
    int64_t bytes = sw_shape_elements(&leaf->shape) * sw_dtype_bytes(leaf->dtype);
    uint8_t *part = SW_NEW(leaves.arena, uint8_t, SW_MIN(bytes, COPIED_AT_ONCE));
    point_outside(tensor, copy->arena, copy->data, bytes);
    for (int64_t done = 0; done < bytes; done += COPIED_AT_ONCE) {
        size_t size = (size_t)SW_MIN(bytes - done, COPIED_AT_ONCE);
        SW_TRY(sw_file_read_range(part, leaf->data.path, leaf->data.offset + done, size, err));
        append(&copy->data->buffer, size, part);
    }
    sw_arena_free(leaves.arena);
    return SW_OK;
}

sw_status sw_onnx_copy_finish(sw_onnx_copy *copy, sw_error *err)
{
    sw_pb_graph *graph = copy->file->graph;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (!copy->is_replaced[i])
            SW_TRY(carry_over(copy, graph->initializer[i], err));
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t a = 0; a < graph->node[n]->n_attribute; a++)
            SW_TRY(carry_over(copy, graph->node[n]->attribute[a]->t, err));
    graph->initializer = copy->tensors.at;
    graph->n_initializer = (size_t)copy->tensors.count;
    sw_pb__model__pack_to_buffer(copy->file, &copy->model->buffer);
    SW_TRY(finish(copy->data, err));
    return finish(copy->model, err);
}
