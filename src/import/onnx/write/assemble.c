#include "import/onnx/write/assemble.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "base/units.h"
#include "import/onnx/call.h"
#include "ops/catalog/use.h"

enum { IR_VERSION = 10, OPSET = 21, OWN_VERSION = 1 };

typedef SW_VEC(sw_pb_info *) infos;

typedef struct {
    SW_VEC(sw_pb_node *) nodes;
    SW_VEC(sw_pb_tensor *) initializers;
    infos inputs, values;
} messages;

struct sw_assembly {
    sw_arena *arena;
    sw_graph graph;
    sw_map names; /* numbers the `tensors` */
    sw_nodes tensors;
    messages file;
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): an initializer cannot be bracketed */
#define NEW_MESSAGE(arena, type, initial) ((type *)sw_copy(arena, &(type)initial, 1, sizeof(type)))

sw_assembly *sw_assembly_make(sw_arena *arena)
{
    sw_assembly *a = SW_NEW(arena, sw_assembly, 1);
    a->arena = a->graph.arena = a->names.arena = arena;
    return a;
}

static sw_status find_tensor(sw_node **out, const sw_assembly *a, const char *name, sw_error *err)
{
    int number = sw_map_find_name(&a->names, name);
    if (number < 0)
        return sw_fail(err, SW_EINPUT, "there is no tensor '%s'", name);
    *out = a->tensors.at[number];
    return SW_OK;
}

/* Commas and spaces separate names in lists, and '#' marks the tensors that we add. */
static sw_status check_new_name(const sw_assembly *a, const char *name, sw_error *err)
{
    char *copy = sw_format(a->arena, "%s", name);
    if (!*name || strpbrk(name, ", #") || sw_printable(a->arena, copy) != copy)
        return sw_fail(err, SW_EINPUT, "a name must be printable UTF-8, without ',', ' ' or '#'");
    if (sw_map_find_name(&a->names, name) >= 0)
        return sw_fail(err, SW_EINPUT, "there is already a tensor '%s'", name);
    return SW_OK;
}

/* Later operators need only the tensor's name, type and shape. */
static void define(sw_assembly *a, const char *name, const sw_node *like)
{
    sw_node *node = sw_graph_add(&a->graph, SW_INPUT, like->dtype, &like->shape);
    node->name = sw_format(a->arena, "%s", name);
    SW_PUSH(a->arena, a->tensors, node);
    sw_map_add_name(&a->names, name, NULL);
}

static sw_pb_info *describe(sw_arena *arena, const char *name, const sw_node *like,
                            const char *mark)
{
    sw_pb_info *info = NEW_MESSAGE(arena, sw_pb_info, SW_PB__VALUE_INFO__INIT);
    SwPb__TensorType *type = NEW_MESSAGE(arena, SwPb__TensorType, SW_PB__TENSOR_TYPE__INIT);
    info->name = sw_format(arena, "%s", name);
    info->type = NEW_MESSAGE(arena, SwPb__Type, SW_PB__TYPE__INIT);
    info->type->tensor_type = type;
    type->has_elem_type = true;
    type->elem_type = (int32_t)like->dtype;
    type->shape = NEW_MESSAGE(arena, sw_pb_shape, SW_PB__SHAPE__INIT);
    type->shape->n_dim = (size_t)like->shape.rank;
    type->shape->dim = SW_NEW(arena, sw_pb_dimension *, like->shape.rank);
    for (int d = 0; d < like->shape.rank; d++) {
        type->shape->dim[d] = NEW_MESSAGE(arena, sw_pb_dimension, SW_PB__DIMENSION__INIT);
        type->shape->dim[d]->has_dim_value = true;
        type->shape->dim[d]->dim_value = like->shape.dim[d];
    }
    if (mark) { /* as PyTorch's exporter marks them */
        sw_pb_entry *entry = NEW_MESSAGE(arena, sw_pb_entry, SW_PB__ENTRY__INIT);
        entry->key = "pkg.torch.export.graph_signature.InputSpec.kind";
        entry->value = (char *)mark;
        info->n_metadata_props = 1;
        info->metadata_props = sw_copy(arena, (const void *)&entry, 1, sizeof(sw_pb_entry *));
    }
    return info;
}

static void add_initializer(sw_assembly *a, const char *name, sw_dtype dtype, const sw_shape *shape,
                            const void *elements)
{
    sw_pb_tensor *tensor = NEW_MESSAGE(a->arena, sw_pb_tensor, SW_PB__TENSOR__INIT);
    size_t bytes = (size_t)sw_shape_elements(shape) * (size_t)sw_dtype_bytes(dtype);
    tensor->name = sw_format(a->arena, "%s", name);
    tensor->n_dims = (size_t)shape->rank;
    tensor->dims = sw_copy(a->arena, shape->dim, tensor->n_dims, sizeof *shape->dim);
    tensor->has_data_type = tensor->has_raw_data = true;
    tensor->data_type = (int32_t)dtype;
    tensor->raw_data = (ProtobufCBinaryData){bytes, sw_copy(a->arena, elements, bytes, 1)};
    SW_PUSH(a->arena, a->file.initializers, tensor);
}

sw_status sw_assemble_leaf(sw_assembly *a, sw_node_kind kind, const char *name, sw_dtype dtype,
                           const sw_shape *shape, const void *elements, sw_error *err)
{
    static const char *const marks[] = {
        [SW_INPUT] = "USER_INPUT", [SW_PARAMETER] = "PARAMETER", [SW_CONSTANT] = "BUFFER"};
    SW_TRY(check_new_name(a, name, err));
    if (!sw_shape_valid(shape))
        return sw_fail(err, SW_EINPUT, "its shape is too large");
    if (kind == (elements ? SW_INPUT : SW_CONSTANT))
        return sw_fail(err, SW_EINPUT,
                       elements ? "an input takes no elements" : "a constant needs elements");
    const sw_node leaf = {.kind = kind, .dtype = dtype, .shape = *shape};
    sw_pb_info *info = describe(a->arena, name, &leaf, marks[kind]);
    if (elements) {
        add_initializer(a, name, dtype, shape, elements);
        SW_PUSH(a->arena, a->file.values, info);
    } else {
        SW_PUSH(a->arena, a->file.inputs, info);
    }
    define(a, name, &leaf);
    return SW_OK;
}

static sw_pb_attribute *make_attribute(sw_arena *arena, const char *name, sw_attribute_type type)
{
    sw_pb_attribute *attribute = NEW_MESSAGE(arena, sw_pb_attribute, SW_PB__ATTRIBUTE__INIT);
    attribute->name = (char *)name;
    attribute->has_type = true;
    attribute->type = (int32_t)type;
    attribute->has_i = type == SW_ATTRIBUTE_INT;
    attribute->has_f = type == SW_ATTRIBUTE_FLOAT;
    return attribute;
}

/* From "axis=int:dim". The operator has been built, so its settings are valid. */
static sw_pb_attribute *standard_attribute(sw_arena *arena, sw_use *use, const char *word)
{
    const char *kind = strchr(word, '=') + 1, *source = strchr(word, ':') + 1,
               *name = sw_format(arena, "%.*s", (int)(kind - 1 - word), word);
    const sw_named_setting *setting = sw_use_setting(use, source);
    const char *value = setting ? setting->value : source;
    sw_pb_attribute *attribute;
    if (sw_starts_with(kind, "text:")) {
        attribute = make_attribute(arena, name, SW_ATTRIBUTE_STRING);
        attribute->s = sw_format(arena, "%s", value);
    } else if (sw_starts_with(kind, "float:")) {
        double number;
        if (!sw_parse_real(&number, value))
            sw_arena_exhausted(arena);
        attribute = make_attribute(arena, name, SW_ATTRIBUTE_FLOAT);
        attribute->f = (float)sw_dtype_round(SW_F32, number);
    } else if (sw_starts_with(kind, "ints:")) {
        sw_shape list = sw_use_list(use, source, -1, INT64_MIN);
        attribute = make_attribute(arena, name, SW_ATTRIBUTE_INTS);
        attribute->n_ints = (size_t)list.rank;
        attribute->ints = sw_copy(arena, list.dim, attribute->n_ints, sizeof *list.dim);
    } else {
        attribute = make_attribute(arena, name, SW_ATTRIBUTE_INT);
        attribute->i = sw_starts_with(kind, "type:") ? sw_use_dtype(use) : strtoll(value, NULL, 10);
    }
    return attribute;
}

static bool form_says_all(const sw_use *use, const sw_strings *form, int results)
{
    bool has_all = false;
    for (int w = 1; w < form->count; w++)
        has_all |= *form->at[w] == '*';
    sw_strings defaults = sw_split(use->arena, use->op->settings, ' ');
    for (int i = 0; i < use->settings.count; i++) {
        const sw_named_setting *s = &use->settings.at[i];
        const char *input = sw_format(use->arena, "+%s", s->name),
                   *source = sw_format(use->arena, ":%s", s->name);
        bool is_said = !strcmp(defaults.at[i], sw_format(use->arena, "%s=%s", s->name, s->value));
        for (int w = 1; w < form->count; w++)
            is_said |= !strcmp(form->at[w], input) || sw_ends_with(form->at[w], source);
        if (!is_said || !*s->value)
            return false;
    }
    return form->count && results == (has_all ? use->results.count : 1);
}

static void write_standard_form(sw_assembly *a, sw_pb_node *node, sw_use *use,
                                const sw_strings *form)
{
    node->op_type = (char *)form->at[0];
    for (int w = 1; w < form->count; w++) {
        const char *word = form->at[w];
        if (strchr(word, '=')) {
            node->attribute[node->n_attribute++] = standard_attribute(a->arena, use, word);
        } else if (*word == '+' && strcmp(sw_use_setting(use, word + 1)->value, "all") != 0) {
            sw_shape list = sw_use_list(use, word + 1, -1, INT64_MIN);
            node->input[node->n_input] = sw_format(a->arena, "%s#%s", node->name, word + 1);
            add_initializer(a, node->input[node->n_input++], SW_I64, SW_SIZES(list.rank), list.dim);
        }
    }
}

static char **copy_names(sw_arena *arena, const sw_strings *names, int room)
{
    char **copies = SW_NEW(arena, char *, names->count + room);
    for (int i = 0; i < names->count; i++)
        copies[i] = sw_format(arena, "%s", names->at[i]);
    return copies;
}

static void add_node(sw_assembly *a, sw_use *use, const sw_strings *results,
                     const sw_strings *inputs, const char *settings)
{
    const sw_strings form = sw_split(a->arena, use->op->onnx ? use->op->onnx : "", ' ');
    sw_pb_node *node = NEW_MESSAGE(a->arena, sw_pb_node, SW_PB__NODE__INIT);
    node->n_input = (size_t)inputs->count;
    node->input = copy_names(a->arena, inputs, form.count);
    node->n_output = (size_t)results->count;
    node->output = copy_names(a->arena, results, 0);
    node->name = node->output[0];
    node->attribute = SW_NEW(a->arena, sw_pb_attribute *, form.count + 1);
    if (form_says_all(use, &form, results->count)) {
        write_standard_form(a, node, use, &form);
    } else {
        node->domain = SW_OWN_DOMAIN;
        node->op_type = (char *)sw_split(a->arena, use->op->names, ' ').at[0];
        node->n_attribute = *settings != 0;
        node->attribute[0] = make_attribute(a->arena, "settings", SW_ATTRIBUTE_STRING);
        node->attribute[0]->s = sw_format(a->arena, "%s", settings);
    }
    SW_PUSH(a->arena, a->file.nodes, node);
}

static sw_status check_results(const sw_assembly *a, const sw_strings *results, sw_arena *scratch,
                               sw_error *err)
{
    sw_map seen = {.arena = scratch};
    for (int i = 0; i < results->count; i++) {
        SW_TRY(check_new_name(a, results->at[i], err));
        if (sw_map_add_name(&seen, results->at[i], NULL) != i)
            return sw_fail(err, SW_EINPUT, "two results are named '%s'", results->at[i]);
    }
    return results->count ? SW_OK : sw_fail(err, SW_EINPUT, "its result needs a name");
}

static sw_status try_operator(sw_assembly *a, sw_graph *trial, const char *type,
                              const sw_strings *results, const sw_strings *inputs,
                              const char *settings, sw_error *err)
{
    sw_nodes operands = {SW_NEW(trial->arena, sw_node *, inputs->count), inputs->count};
    SW_TRY(check_results(a, results, trial->arena, err));
    for (int i = 0; i < inputs->count; i++)
        SW_TRY(find_tensor(&operands.at[i], a, inputs->at[i], err));
    sw_builder b = {trial, err, results->at[0]};
    sw_use use = sw_operator_apply(&b, sw_operator_find(&b, type), &operands, settings);
    SW_TRY(b.status);
    if (results->count > use.results.count)
        return sw_fail(err, SW_EINPUT, "%d results are named, but it gives %d", results->count,
                       use.results.count);
    add_node(a, &use, results, inputs, settings);
    for (int i = 0; i < results->count; i++) {
        sw_pb_info *info = describe(a->arena, results->at[i], use.results.at[i], NULL);
        SW_PUSH(a->arena, a->file.values, info);
        define(a, results->at[i], use.results.at[i]);
    }
    return SW_OK;
}

sw_status sw_assemble_operator(sw_assembly *a, const char *type, const sw_strings *results,
                               const sw_strings *inputs, const char *settings, sw_error *err)
{
    sw_graph trial = {.arena = sw_arena_child(a->arena)};
    sw_status status = try_operator(a, &trial, type, results, inputs, settings, err);
    sw_arena_free(trial.arena);
    return status;
}

static SwPb__OperatorSet operator_set(const char *domain, int version)
{
    SwPb__OperatorSet set = SW_PB__OPERATOR_SET__INIT;
    set.domain = (char *)domain;
    set.has_version = true;
    set.version = version;
    return set;
}

static sw_status save_graph(sw_pb_graph *graph, sw_arena *scratch, const char *path, sw_error *err)
{
    SwPb__OperatorSet standard = operator_set("", OPSET),
                      own = operator_set(SW_OWN_DOMAIN, OWN_VERSION), *sets[] = {&standard, &own};
    SwPb__Model model = SW_PB__MODEL__INIT;
    model.has_ir_version = true;
    model.ir_version = IR_VERSION;
    model.graph = graph;
    model.opset_import = sets;
    model.n_opset_import = 1;
    for (size_t i = 0; i < graph->n_node; i++)
        model.n_opset_import = *graph->node[i]->domain ? 2 : model.n_opset_import;
    size_t size = sw_pb__model__get_packed_size(&model);
    if (size > INT32_MAX)
        return sw_fail(
            err, SW_EINPUT,
            "the model would pass ONNX's limit of 2 GiB; leave out its parameters' elements");
    uint8_t *bytes = SW_NEW(scratch, uint8_t, size);
    sw_pb__model__pack(&model, bytes);
    return sw_file_replace_bytes(scratch, path, (sw_bytes){bytes, size}, err);
}

sw_status sw_assembly_save(const sw_assembly *a, sw_arena *scratch, const sw_strings *outputs,
                           const char *path, sw_error *err)
{
    sw_pb_graph graph = SW_PB__GRAPH__INIT;
    graph.name = "model";
    graph.node = a->file.nodes.at;
    graph.n_node = (size_t)a->file.nodes.count;
    graph.initializer = a->file.initializers.at;
    graph.n_initializer = (size_t)a->file.initializers.count;
    graph.input = a->file.inputs.at;
    graph.n_input = (size_t)a->file.inputs.count;
    graph.value_info = a->file.values.at;
    graph.n_value_info = (size_t)a->file.values.count;
    graph.output = SW_NEW(scratch, sw_pb_info *, outputs->count);
    graph.n_output = (size_t)outputs->count;
    if (!outputs->count)
        return sw_fail(err, SW_EINPUT, "the model needs an output");
    for (int i = 0; i < outputs->count; i++) {
        sw_node *tensor;
        SW_TRY(find_tensor(&tensor, a, outputs->at[i], err));
        graph.output[i] = describe(scratch, tensor->name, tensor, NULL);
    }
    return save_graph(&graph, scratch, path, err);
}
