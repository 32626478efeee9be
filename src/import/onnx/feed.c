#include "import/onnx/feed.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "import/onnx/codes.h"
#include "import/onnx/sizes.h"
#include "import/onnx/tensor.h"

typedef struct {
    const char *path;
    const sw_pb_tensor *tensor;
    sw_node *leaf;
    sw_shape shape; /* the leaf's may be that of packed bytes */
} input_file;

struct sw_feed {
    const char *folder;
    SW_VEC(input_file) files;
};

typedef SW_VEC(const sw_pb_info *) infos;

static const char *file_path(sw_arena *arena, const char *folder, int number)
{
    return sw_format(arena, "%s%sinput_%d.pb", folder, sw_ends_with(folder, "/") ? "" : "/",
                     number);
}

sw_status sw_feed_read(const sw_feed **out, sw_arena *arena, const char *folder, sw_error *err)
{
    sw_feed *feed = SW_NEW(arena, sw_feed, 1);
    sw_graph leaves = {.arena = arena};
    *out = feed;
    feed->folder = folder;
    if (!*folder || !sw_file_exists(sw_format(arena, "%s/.", folder)))
        return sw_fail(err, SW_EINPUT, "there is no folder of inputs '%s'", folder);
    for (;;) {
        input_file file = {file_path(arena, folder, feed->files.count)};
        ProtobufCMessage *message;
        if (!sw_file_exists(file.path))
            return SW_OK;
        SW_TRY(sw_pb_read(&message, arena, file.path, &sw_pb__tensor__descriptor, "tensor", err));
        file.tensor = (const sw_pb_tensor *)message;
        SW_TRY_AT(sw_tensor_leaf(&file.leaf, &leaves, file.tensor, file.path, err), err, "'%s'",
                  file.path);
        SW_TRY(sw_shape_from_sizes(&file.shape, file.tensor->dims, file.tensor->n_dims, err));
        SW_PUSH(arena, feed->files, file);
    }
}

/* A settled model keeps its inputs' places. */
static infos list_inputs(sw_arena *arena, const sw_onnx_model *model)
{
    const sw_pb_graph *graph = model->graph;
    sw_map stored = {.arena = arena};
    infos inputs = {0};
    for (size_t i = 0; i < graph->n_initializer - model->settled_inputs; i++)
        sw_map_add_name(&stored, graph->initializer[i]->name, NULL);
    for (size_t i = 0; i < graph->n_input; i++)
        if (sw_map_find_name(&stored, graph->input[i]->name) < 0)
            SW_PUSH(arena, inputs, graph->input[i]);
    return inputs;
}

static const char *type_name(int type)
{
    return sw_code_of(type) ? sw_code_of(type)->name : sw_dtype_name((sw_dtype)type);
}

static sw_status refuse(sw_arena *arena, const input_file *file, const char *name,
                        const char *wanted, sw_error *err)
{
    return sw_fail(err, SW_EINPUT, "'%s' holds %s %s, but the input '%s' %s", file->path,
                   type_name(file->tensor->data_type), sw_shape_text(arena, &file->shape), name,
                   wanted);
}

static sw_status check_declaration(sw_arena *arena, const input_file *file, const sw_pb_info *info,
                                   sw_error *err)
{
    const sw_pb_shape *shape = sw_pb_declared_shape(info);
    const int type = sw_pb_declared_type(info);
    if (!shape || !(sw_dtype_known(type) || sw_code_of(type)))
        return SW_OK; /* the importer has the better message */
    bool agrees = type == file->tensor->data_type && shape->n_dim == (size_t)file->shape.rank;
    sw_strings sizes = {0};
    for (size_t d = 0; d < shape->n_dim; d++) {
        const sw_pb_dimension *dim = shape->dim[d];
        bool is_fixed = dim->has_dim_value && dim->dim_value >= 0;
        agrees = agrees && (!is_fixed || dim->dim_value == file->shape.dim[d]);
        SW_PUSH(arena, sizes,
                is_fixed          ? sw_format(arena, "%" PRId64, dim->dim_value)
                : *dim->dim_param ? dim->dim_param
                                  : "?");
    }
    return agrees ? SW_OK
                  : refuse(arena, file, info->name,
                           sw_format(arena, "is %s [%s]", type_name(type),
                                     sw_join(arena, &sizes, ",")),
                           err);
}

static sw_status check_declarations(sw_arena *arena, const sw_feed *feed, const infos *inputs,
                                    sw_error *err)
{
    for (int i = 0; i < SW_MIN(inputs->count, feed->files.count); i++) {
        const input_file *file = &feed->files.at[i];
        const char *name = inputs->at[i]->name;
        for (int other = 0; other < inputs->count && strcmp(file->leaf->name, name) != 0; other++)
            if (!strcmp(file->leaf->name, inputs->at[other]->name))
                return sw_fail(err, SW_EINPUT,
                               "'%s' holds '%s', which is input %d; input %d is '%s'", file->path,
                               file->leaf->name, other, i, name);
        SW_TRY(check_declaration(arena, file, inputs->at[i], err));
    }
    return SW_OK;
}

/* The caller frees the survey's arena. */
static sw_status survey_inputs(sw_onnx_survey *survey, infos *inputs, sw_arena *arena,
                               const sw_feed *feed, const sw_onnx_model *model, sw_error *err)
{
    SW_TRY_AT(sw_onnx_survey_make(survey, sw_arena_child(arena), model, err), err, "'%s'",
              model->path);
    *inputs = list_inputs(survey->arena, model);
    return check_declarations(survey->arena, feed, inputs, err);
}

sw_status sw_feed_settle(const sw_onnx_model **out, sw_arena *arena, const sw_feed *feed,
                         const sw_onnx_model *model, sw_error *err)
{
    sw_onnx_survey survey;
    infos inputs;
    SW_TRY(survey_inputs(&survey, &inputs, arena, feed, model, err));
    sw_onnx_model *settled = sw_copy(arena, model, 1, sizeof *model);
    sw_pb_graph *graph = sw_copy(arena, model->graph, 1, sizeof *graph);
    graph->initializer = SW_NEW(arena, sw_pb_tensor *, graph->n_initializer + (size_t)inputs.count);
    for (size_t i = 0; i < graph->n_initializer; i++)
        graph->initializer[i] = model->graph->initializer[i];
    for (int i = 0; i < SW_MIN(inputs.count, feed->files.count); i++) {
        const input_file *file = &feed->files.at[i];
        if (!file->leaf->data.bytes ||
            (sw_shape_elements(&file->leaf->shape) &&
             !sw_onnx_find_value(&survey, inputs.at[i]->name)->is_setting))
            continue;
        sw_pb_tensor *stored = sw_copy(arena, file->tensor, 1, sizeof *stored);
        stored->name = inputs.at[i]->name;
        graph->initializer[graph->n_initializer++] = stored;
        settled->settled_inputs++;
    }
    settled->graph = graph;
    *out = settled;
    sw_arena_free(survey.arena);
    return SW_OK;
}

static sw_status fail_missing(sw_arena *arena, const sw_feed *feed, const char *name, int number,
                              sw_error *err)
{
    const char *inner = sw_format(arena, "%s/test_data_set_0", feed->folder);
    return sw_fail(err, SW_EINPUT, "the input '%s' needs the file '%s'%s", name,
                   file_path(arena, feed->folder, SW_MIN(number, feed->files.count)),
                   sw_file_exists(inner) ? sw_format(arena, "; did you mean '%s'?", inner) : "");
}

sw_status sw_feed_sizes(sw_bindings *out, sw_arena *arena, const sw_feed *feed,
                        const sw_onnx_model *model, sw_error *err)
{
    sw_onnx_survey survey;
    infos inputs;
    SW_TRY(survey_inputs(&survey, &inputs, arena, feed, model, err));
    *out = (sw_bindings){0};
    for (int i = 0; i < inputs.count; i++) {
        const sw_onnx_value *value = sw_onnx_find_value(&survey, inputs.at[i]->name);
        const sw_shape *given = i < feed->files.count ? &feed->files.at[i].shape : NULL;
        if (value->is_input && !sw_bind_sizes(out, arena, &survey, value, given))
            return fail_missing(arena, feed, value->name, i, err);
    }
    sw_arena_free(survey.arena);
    return SW_OK;
}

/* The leaves that files fill: the model's inputs, with NULL for any that the graph has no use for,
 * and then those that the job added. */
static sw_nodes list_leaves(sw_arena *arena, const sw_graph *graph, const infos *inputs)
{
    sw_map names = {.arena = arena};
    sw_nodes leaves = {SW_NEW(arena, sw_node *, inputs->count), inputs->count, inputs->count};
    for (int i = 0; i < inputs->count; i++)
        sw_map_add_name(&names, inputs->at[i]->name, NULL);
    SW_EACH_NODE (node, graph->nodes) {
        int number = node->op ? -1 : sw_map_find_name(&names, node->tensor);
        if (number >= 0 && !leaves.at[number])
            leaves.at[number] = node;
        else if (node->kind == SW_INPUT)
            SW_PUSH(arena, leaves, node);
    }
    return leaves;
}

static sw_status attach(sw_arena *arena, sw_graph *graph, const sw_feed *feed,
                        const sw_onnx_model *model, sw_error *err)
{
    if (graph->at_bound.count)
        return sw_fail(
            err, SW_EINPUT,
            "'%s' cannot run: a size depends on data, and is planned at its upper bound: "
            "%s. Such a size is exact only without --plan, and if it follows from the "
            "inputs and from weights that the run does not update",
            model->path, graph->at_bound.at[0]);
    infos inputs = list_inputs(arena, model);
    sw_nodes leaves = list_leaves(arena, graph, &inputs);
    for (int i = feed->files.count; i < leaves.count; i++)
        if (leaves.at[i] && leaves.at[i]->kind == SW_INPUT)
            return fail_missing(arena, feed, leaves.at[i]->tensor, i, err);
    for (int i = feed->files.count; i < leaves.count; i++)
        if (leaves.at[i])
            return sw_fail(err, SW_EINPUT,
                           "the weights of '%s' are not in the model; export it with its weights",
                           leaves.at[i]->name);
    SW_TRY(check_declarations(arena, feed, &inputs, err));
    for (int i = 0; i < SW_MIN(leaves.count, feed->files.count); i++) {
        const input_file *file = &feed->files.at[i];
        sw_node *leaf = leaves.at[i];
        if (!leaf)
            continue;
        if (!sw_shape_equal(&leaf->shape, &file->leaf->shape) ||
            (i >= inputs.count && leaf->dtype != file->leaf->dtype))
            return refuse(
                arena, file, leaf->tensor,
                sw_format(arena, "must be %s %s in this run",
                          sw_dtype_name(i < inputs.count ? file->leaf->dtype : leaf->dtype),
                          sw_shape_text(arena, &leaf->shape)),
                err);
        double fed = 0;
        if (leaf->fixed && (!sw_leaf_element(&fed, file->leaf, 0) || fed != *leaf->fixed))
            return sw_fail(err, SW_EINPUT,
                           "'%s' holds %.15g, but the plan was made with --value %s=%.15g",
                           file->path, fed, leaf->tensor, *leaf->fixed);
        leaf->data = file->leaf->data;
    }
    return SW_OK;
}

sw_status sw_feed_attach(sw_graph *graph, const sw_feed *feed, const sw_onnx_model *model,
                         sw_error *err)
{
    sw_arena *scratch = sw_arena_child(graph->arena);
    sw_status status = attach(scratch, graph, feed, model, err);
    sw_arena_free(scratch);
    return status;
}
