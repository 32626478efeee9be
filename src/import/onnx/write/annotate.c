#include "import/onnx/write/annotate.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/map.h"
#include "import/onnx/model.h"
#include "layout/tiles.h"

#define CONFIGURATION "shardwright"
#define PLAN_KEY "shardwright.plan"
#define PROGRAM_KEY "shardwright.program"

enum { FIRST_ANNOTATED_IR = 11, NOWHERE = -1 };

/* A node of the file. */
typedef struct {
    SW_VEC(SwPb__ShardingSpec *) specs;
    int stage;
    int owner;              /* the node that makes the result of its operator; or NOWHERE */
    const sw_node *visitor; /* the last operator whose inputs were looked for through it */
} place;

struct sw_annotator {
    sw_arena *arena;
    SwPb__AnnotatedModel *file;
    int stages, devices;
    const int *ranks;
    place *places;
    int *home; /* by the graph's node: the place that it is a part of; or NOWHERE */
    sw_map made, in_graph;
    SW_VEC(int) maker; /* by number in `made` */
    sw_map layouts;
    SW_VEC(SwPb__ShardingSpec *) specs; /* by number in `layouts`; without a tensor's name */
    size_t bytes;
};

static void *new_message(sw_arena *arena, const ProtobufCMessageDescriptor *type)
{
    void *message = sw_alloc(arena, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

static sw_status read_file(SwPb__AnnotatedModel **out, sw_arena *arena, const char *path,
                           sw_error *err)
{
    ProtobufCMessage *message;
    SW_TRY(sw_pb_read(&message, arena, path, &sw_pb__annotated_model__descriptor, "model", err));
    *out = (SwPb__AnnotatedModel *)message;
    return (*out)->graph ? SW_OK : sw_fail(err, SW_EINPUT, "'%s' has no graph", path);
}

static sw_status check_weights(sw_arena *arena, const sw_graph *graph, const char *model_path,
                               const char *path, sw_error *err)
{
    if (sw_file_same(sw_path_beside(arena, model_path, "."), sw_path_beside(arena, path, ".")))
        return SW_OK;
    SW_EACH_NODE (node, graph->nodes)
        if (node->data.path && sw_file_exists(node->data.path))
            return sw_fail(err, SW_EINPUT,
                           "the values of '%s' are in '%s', where ONNX finds them only from the "
                           "model's own folder; export into that",
                           node->name, node->data.path);
    return SW_OK;
}

static int maker_of(const sw_annotator *a, const char *tensor)
{
    const int number = *tensor ? sw_map_find_name(&a->made, tensor) : -1;
    return number < 0 ? NOWHERE : a->maker.at[number];
}

static void index_names(sw_annotator *a, const sw_graph *graph)
{
    const SwPb__AnnotatedGraph *file = a->file->graph;
    for (int n = 0; n < (int)file->n_node; n++) {
        a->places[n].owner = NOWHERE;
        for (size_t i = 0; i < file->node[n]->n_output; i++) {
            const char *name = sw_printable(a->arena, file->node[n]->output[i]);
            if (sw_map_add_name(&a->made, name, NULL) == a->maker.count)
                SW_PUSH(a->arena, a->maker, n);
        }
    }
    SW_EACH_NODE (node, graph->nodes) {
        sw_map_add_name(&a->in_graph, node->tensor, NULL);
        a->home[node->id] = maker_of(a, node->tensor);
    }
}

sw_status sw_annotator_start(sw_annotator **out, sw_arena *arena, const char *model_path,
                             const sw_graph *graph, int stages, int devices, const int *ranks,
                             const char *path, sw_error *err)
{
    SwPb__AnnotatedModel *file;
    SW_TRY(check_weights(arena, graph, model_path, path, err));
    SW_TRY(read_file(&file, arena, model_path, err));
    *out = SW_NEW(arena, sw_annotator, 1);
    **out = (sw_annotator){arena,
                           file,
                           stages,
                           devices,
                           ranks,
                           SW_NEW(arena, place, file->graph->n_node),
                           SW_NEW(arena, int, graph->nodes.count),
                           .made.arena = arena,
                           .in_graph.arena = arena,
                           .layouts.arena = arena};
    index_names(*out, graph);
    return SW_OK;
}

/* A dimension of one factor is left without a size, so that it holds for any batch. */
static SwPb__ShardedDimension *describe_dimension(sw_arena *arena, const sw_tiling *tiling, int dim)
{
    SwPb__ShardedDimension *out = new_message(arena, &sw_pb__sharded_dimension__descriptor);
    out->has_axis = true;
    out->axis = dim;
    out->simple_sharding = SW_NEW(arena, SwPb__ShardedFactor *, tiling->factor_count);
    for (int i = 0; i < tiling->factor_count; i++) {
        SwPb__ShardedFactor *factor = new_message(arena, &sw_pb__sharded_factor__descriptor);
        factor->has_dim_value = tiling->factor_count > 1;
        factor->dim_value = tiling->factor[i].size;
        factor->has_num_shards = true;
        factor->num_shards = tiling->factor[i].pieces;
        out->simple_sharding[out->n_simple_sharding++] = factor;
    }
    return out;
}

/* A tile that several devices hold is a group, under a negative key. */
static void assign_tiles(SwPb__ShardingSpec *spec, const sw_annotator *a, const int *tile_of,
                         int tiles, int stage)
{
    const int copies = a->devices / tiles;
    spec->device = SW_NEW(a->arena, int64_t, tiles);
    spec->n_device = (size_t)tiles;
    spec->n_index_to_device_group_map = copies > 1 ? (size_t)tiles : 0;
    spec->index_to_device_group_map = SW_NEW(a->arena, SwPb__DeviceGroup *, tiles);
    for (int tile = 0; tile < tiles && copies > 1; tile++) {
        SwPb__DeviceGroup *group = new_message(a->arena, &sw_pb__device_group__descriptor);
        group->has_key = true;
        group->key = spec->device[tile] = -1 - tile;
        group->value = SW_NEW(a->arena, int64_t, copies);
        spec->index_to_device_group_map[tile] = group;
    }
    for (int device = 0; device < a->devices; device++) {
        SwPb__DeviceGroup *group = spec->index_to_device_group_map[tile_of[device]];
        *(group ? &group->value[group->n_value++] : &spec->device[tile_of[device]]) =
            a->ranks[stage * a->devices + device];
    }
}

static SwPb__ShardingSpec *describe(const sw_annotator *a, const sw_layout *layout,
                                    const sw_shape *shape, int stage)
{
    SwPb__ShardingSpec *spec = new_message(a->arena, &sw_pb__sharding_spec__descriptor);
    int *tile_of = SW_NEW(a->arena, int, a->devices), tiles = 1;
    spec->sharded_dim = SW_NEW(a->arena, SwPb__ShardedDimension *, shape->rank);
    for (int dim = 0; dim < shape->rank; dim++) {
        const sw_tiling tiling = sw_dimension_tiling(layout, dim, shape->dim[dim]);
        if (tiling.tiles == 1)
            continue;
        spec->sharded_dim[spec->n_sharded_dim++] = describe_dimension(a->arena, &tiling, dim);
        tiles *= tiling.tiles;
        for (int device = 0; device < a->devices; device++)
            tile_of[device] = tile_of[device] * tiling.tiles + sw_tiling_tile(&tiling, device);
    }
    assign_tiles(spec, a, tile_of, tiles, stage);
    return spec;
}

/* A node has one layout for each tensor: the first that it is given. */
static void add_spec(sw_annotator *a, place *at, char *name, const sw_node *tensor,
                     const sw_layout *layout)
{
    sw_key key = {.arena = a->arena};
    if (sw_layout_combiner(layout))
        return;
    for (int i = 0; i < at->specs.count; i++)
        if (!strcmp(at->specs.at[i]->tensor_name, name))
            return;
    sw_key_add(&key, at->stage);
    sw_key_add_bytes(&key, layout, sw_layout_key_size(layout));
    sw_key_add_bytes(&key, tensor->shape.dim, (size_t)tensor->shape.rank * sizeof(int64_t));
    const int number = sw_key_finish(&key, &a->layouts, NULL);
    if (number == a->specs.count)
        SW_PUSH(a->arena, a->specs, describe(a, layout, &tensor->shape, at->stage));
    SwPb__ShardingSpec *spec = sw_copy(a->arena, a->specs.at[number], 1, sizeof *spec);
    spec->tensor_name = name;
    SW_PUSH(a->arena, at->specs, spec);
    a->bytes += sw_pb__sharding_spec__get_packed_size(spec);
}

/* Whether the walk from an operator's home goes on through the node `number`. */
static bool claim(sw_annotator *a, int number, const sw_node *node, int stage)
{
    if (number == NOWHERE || !strcmp(a->file->graph->node[number]->op_type, "Shape"))
        return false;
    place *at = &a->places[number];
    if (at->owner == NOWHERE) {
        at->owner = a->home[node->id];
        at->stage = stage;
    }
    const bool goes_on = at->owner == a->home[node->id] && at->visitor != node;
    at->visitor = node;
    return goes_on;
}

/* Walks back through the nodes that were folded into the operator, as far as its inputs. */
static void annotate_inputs(sw_annotator *a, const sw_node *node, const sw_layout *layouts,
                            int stage)
{
    SW_VEC(int) pending = {0};
    if (claim(a, a->home[node->id], node, stage))
        SW_PUSH(a->arena, pending, a->home[node->id]);
    while (pending.count) {
        const int number = pending.at[--pending.count];
        const SwPb__AnnotatedNode *reader = a->file->graph->node[number];
        for (size_t i = 0; i < reader->n_input; i++) {
            const char *name = sw_printable(a->arena, reader->input[i]);
            for (int operand = 0; operand < node->input_count && *name; operand++)
                if (!strcmp(node->input[operand]->tensor, name))
                    add_spec(a, &a->places[number], reader->input[i], node->input[operand],
                             &layouts[operand]);
            if (sw_map_find_name(&a->in_graph, name) < 0 &&
                claim(a, maker_of(a, name), node, stage))
                SW_PUSH(a->arena, pending, maker_of(a, name));
        }
    }
}

static sw_status check_size(size_t bytes, sw_error *err)
{
    return bytes <= INT32_MAX ? SW_OK
                              : sw_fail(err, SW_EINPUT,
                                        "ONNX lists every device for every tensor, and the file "
                                        "would pass the format's limit of 2 GiB");
}

sw_status sw_annotate_operator(sw_annotator *a, const sw_node *node, const sw_layout *layouts,
                               int stage, sw_error *err)
{
    const int home = a->home[node->id];
    if (home == NOWHERE) /* the loss that was added for training */
        return SW_OK;
    for (int i = 0; i < node->input_count; i++)
        if (a->home[node->input[i]->id] == NOWHERE)
            a->home[node->input[i]->id] = home;
    annotate_inputs(a, node, layouts, stage);
    const SwPb__AnnotatedNode *maker = a->file->graph->node[home];
    for (size_t i = 0; i < maker->n_output && *node->tensor; i++)
        if (!strcmp(sw_printable(a->arena, maker->output[i]), node->tensor))
            add_spec(a, &a->places[home], maker->output[i], node, &layouts[SW_OUTPUT]);
    return check_size(a->bytes, err);
}

/* Takes out of a message's `list` the entries whose `field` is `name`, and adds `entry` if any. */
#define REPLACE_ENTRY(arena, message, list, field, name, entry)                                    \
    do {                                                                                           \
        void *larger = sw_alloc(arena, (message)->n_##list + 1, sizeof(void *));                   \
        size_t kept = 0;                                                                           \
        for (size_t old = 0; old < (message)->n_##list; old++)                                     \
            if (strcmp((message)->list[old]->field, name) != 0)                                    \
                (message)->list[kept++] = (message)->list[old];                                    \
        (message)->list = kept ? memcpy(larger, (message)->list, kept * sizeof(void *)) : larger;  \
        (message)->list[kept] = (entry);                                                           \
        (message)->n_##list = kept + ((message)->list[kept] != NULL);                              \
    } while (0)

static SwPb__NodeConfiguration *configure(const sw_annotator *a, const place *at)
{
    if (at->owner == NOWHERE || (!at->specs.count && a->stages == 1))
        return NULL;
    SwPb__NodeConfiguration *out = new_message(a->arena, &sw_pb__node_configuration__descriptor);
    out->configuration_id = CONFIGURATION;
    out->sharding_spec = at->specs.at;
    out->n_sharding_spec = (size_t)at->specs.count;
    out->has_pipeline_stage = a->stages > 1;
    out->pipeline_stage = at->stage;
    return out;
}

typedef struct {
    ProtobufCBuffer buffer;
    sw_text *text;
} text_sink;

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes)
{
    if (size)
        sw_text_add_bytes(((text_sink *)buffer)->text, bytes, size);
}

sw_status sw_annotator_finish(sw_text *out, sw_annotator *a, const char *plan, sw_error *err)
{
    SwPb__AnnotatedModel *file = a->file;
    SwPb__DeviceConfiguration *all =
        new_message(a->arena, &sw_pb__device_configuration__descriptor);
    sw_pb_entry *entry = new_message(a->arena, &sw_pb__entry__descriptor);
    all->name = CONFIGURATION;
    all->has_num_devices = true;
    all->num_devices = a->stages * a->devices;
    entry->key = PLAN_KEY;
    entry->value = sw_format(a->arena, "%s", plan);
    file->has_ir_version = true;
    file->ir_version = SW_MAX(file->ir_version, FIRST_ANNOTATED_IR);
    REPLACE_ENTRY(a->arena, file, configuration, name, CONFIGURATION, all);
    REPLACE_ENTRY(a->arena, file, metadata_props, key, PLAN_KEY, entry);
    for (size_t n = 0; n < file->graph->n_node; n++)
        REPLACE_ENTRY(a->arena, file->graph->node[n], device_configurations, configuration_id,
                      CONFIGURATION, configure(a, &a->places[n]));
    SW_TRY(check_size(sw_pb__annotated_model__get_packed_size(file), err));
    sw_pb__annotated_model__pack_to_buffer(file, &(text_sink){{append}, out}.buffer);
    return SW_OK;
}

sw_status sw_onnx_read_plan(const char **out, sw_arena *arena, const char *path, sw_error *err)
{
    SwPb__AnnotatedModel *file;
    SW_TRY(read_file(&file, arena, path, err));
    *out = SW_METADATA(file, PLAN_KEY);
    return *out ? SW_OK
                : sw_fail(err, SW_EINPUT,
                          "'%s' is a model with no plan in it; `shardwright plan` makes one", path);
}

bool sw_onnx_stands_for(sw_arena *arena, const char *path, const char *program)
{
    SwPb__AnnotatedModel *file;
    struct stat about;
    sw_error unused;
    if (stat(path, &about) || !S_ISREG(about.st_mode) ||
        read_file(&file, arena, path, &unused) != SW_OK)
        return false;
    const char *name = SW_METADATA(file, PROGRAM_KEY);
    return name && !strcmp(name, program) && !SW_METADATA(file, PLAN_KEY);
}
