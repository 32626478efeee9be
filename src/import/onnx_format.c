/* ONNX as a model format: the importer and the writer, behind the functions of source.h. */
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
    "",           read_model,  make_graph,  size_name,  settle_feed,  feed_sizes, attach_feed,
    output_count, output_type, stored_name, copy_start, copy_replace, copy_finish};
