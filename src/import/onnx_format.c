/* ONNX as a model format: the importer and the writer, behind the functions of source.h. */
#include <string.h>

#include "import/onnx/model.h"
#include "import/onnx/notes.h"
#include "import/source.h"

static sw_status read_model(const void **out, sw_arena *arena, const char *path, sw_error *err)
{
    const sw_onnx_model *model;
    SW_TRY(sw_onnx_read(&model, arena, path, err));
    *out = model;
    return SW_OK;
}

static sw_status make_graph(sw_graph *graph, const void *model, const sw_job *job, sw_error *err)
{
    sw_onnx_read_notes(graph, model, job);
    return sw_onnx_import(graph, model, job, err);
}

static const char *size_name(const void *model, int axis)
{
    return sw_onnx_size_name(model, axis);
}

enum { USUAL_LENGTH = 4096 };

/* Learned positions limit a sequence. These are their tables' names in common models. */
static int64_t usual_length(const sw_pb_graph *graph)
{
    static const char *const tables[] = {"wpe.", "position_embeddings.", "embed_positions."};
    int64_t length = USUAL_LENGTH;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const sw_pb_tensor *tensor = graph->initializer[i];
        for (int t = 0; t < SW_COUNT(tables); t++)
            while (tensor->n_dims == 2 && strstr(tensor->name, tables[t]) && length > 1 &&
                   length > tensor->dims[0])
                length /= 2;
    }
    return length;
}

/* Exporters name outputs as they like, but the longest table has a row for each token. */
static bool gives_logits(const sw_pb_graph *graph)
{
    const sw_pb_shape *shape = sw_pb_declared_shape(graph->n_output ? graph->output[0] : NULL);
    int64_t vocabulary = 1;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (graph->initializer[i]->n_dims == 2)
            vocabulary = SW_MAX(vocabulary, graph->initializer[i]->dims[0]);
    return shape && (!strcmp(graph->output[0]->name, "logits") ||
                     (shape->n_dim == 3 && shape->dim[2]->dim_value == vocabulary));
}

/* The file has no configuration, so only a model of tokens is known well enough. */
static bool usual_job(sw_usual_job *out, sw_arena *arena, const void *model)
{
    const sw_pb_graph *graph = ((const sw_onnx_model *)model)->graph;
    const sw_pb_shape *shape = sw_pb_declared_shape(graph->input[0]);
    const char *sequence = size_name(model, 1);
    if (shape->n_dim != 2 || strcmp(graph->input[0]->name, "input_ids") != 0)
        return false;
    if (sequence)
        SW_PUSH(arena, out->sizes, (sw_binding){sequence, usual_length(graph)});
    out->length = shape->dim[1]->dim_value;
    out->gives_logits = gives_logits(graph);
    return true;
}

static sw_status settle_feed(const void **out, sw_arena *arena, const sw_feed *feed,
                             const void *model, sw_error *err)
{
    const sw_onnx_model *settled;
    SW_TRY(sw_feed_settle(&settled, arena, feed, model, err));
    *out = settled;
    return SW_OK;
}

static sw_status feed_sizes(sw_bindings *out, sw_arena *arena, const sw_feed *feed,
                            const void *model, sw_error *err)
{
    return sw_feed_sizes(out, arena, feed, model, err);
}

static sw_status attach_feed(sw_graph *graph, const sw_feed *feed, const void *model, sw_error *err)
{
    return sw_feed_attach(graph, feed, model, err);
}

static int output_count(const void *model)
{
    return sw_onnx_output_count(model);
}

static sw_dtype output_type(const void *model, int output)
{
    return sw_onnx_output_type(model, output);
}

static const char *stored_name(const void *model, const char *tensor)
{
    return sw_onnx_stored_name(model, tensor);
}

static sw_status copy_start(void **out, sw_arena *arena, const void *model, const sw_graph *graph,
                            const char *path, sw_error *err)
{
    sw_onnx_copy *copy;
    SW_TRY(sw_onnx_copy_start(&copy, arena, model, graph, path, err));
    *out = copy;
    return SW_OK;
}

static sw_status copy_replace(void *copy, const sw_named_tensor *weights, sw_error *err)
{
    return sw_onnx_copy_replace(copy, weights, err);
}

static sw_status copy_finish(void *copy, sw_error *err)
{
    return sw_onnx_copy_finish(copy, err);
}

const sw_model_format sw_onnx_format = {
    "",          read_model,   make_graph,  size_name,   usual_job,  settle_feed,  feed_sizes,
    attach_feed, output_count, output_type, stored_name, copy_start, copy_replace, copy_finish};
