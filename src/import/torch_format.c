/* A torch.export program as a model format, behind the functions of source.h. */
#include <string.h>

#include "import/source.h"
#include "import/torch/program.h"

static const sw_torch_program *program_of(const void *model)
{
    return model;
}

static sw_status read_program(const void **out, sw_arena *arena, const char *path, sw_error *err)
{
    const sw_torch_program *program;
    SW_TRY(sw_torch_read(&program, arena, path, err));
    *out = program;
    return SW_OK;
}

static sw_status make_graph(sw_graph *graph, const void *model, const sw_job *job, sw_error *err)
{
    return sw_torch_import(graph, model, job, err);
}

static const char *size_name(const void *model, int axis)
{
    return sw_onnx_size_name(&program_of(model)->signature, axis);
}

static bool usual_job(sw_usual_job *out, sw_arena *arena, const void *model)
{
    const sw_torch_program *program = model;
    const char *name,
        *output = json_string_value(json_object_get(json_array_get(program->outputs, 0), "name"));
    json_t *size;
    json_object_foreach(program->usual, name, size)
        SW_PUSH(arena, out->sizes,
                (sw_binding){sw_printable(arena, (char *)name), json_integer_value(size)});
    out->gives_logits = output && !strcmp(output, "logits");
    return program->usual;
}

/* No input of a program gives a shape. */
static sw_status settle_feed(const void **out, sw_arena *arena, const sw_feed *feed,
                             const void *model, sw_error *err)
{
    (void)arena, (void)feed, (void)err;
    *out = model;
    return SW_OK;
}

static sw_status feed_sizes(sw_bindings *out, sw_arena *arena, const sw_feed *feed,
                            const void *model, sw_error *err)
{
    return sw_feed_sizes(out, arena, feed, &program_of(model)->signature, err);
}

static sw_status attach_feed(sw_graph *graph, const sw_feed *feed, const void *model, sw_error *err)
{
    return sw_feed_attach(graph, feed, &program_of(model)->signature, err);
}

static int output_count(const void *model)
{
    return (int)json_array_size(program_of(model)->outputs);
}

static sw_dtype output_type(const void *model, int output)
{
    const json_t *entry = json_array_get(program_of(model)->outputs, (size_t)output);
    sw_dtype dtype;
    sw_error unused;
    return sw_torch_dtype(&dtype, entry, &unused) == SW_OK ? dtype : SW_NO_DTYPE;
}

/* Tied parameters are already one tensor. */
static const char *stored_name(const void *model, const char *tensor)
{
    (void)model;
    return tensor;
}

static const char *interface(const void *model)
{
    return program_of(model)->interface;
}

const sw_model_format sw_torch_format = {
    ".aten",    read_program, make_graph,   size_name,   usual_job,   settle_feed,
    feed_sizes, attach_feed,  output_count, output_type, stored_name, .interface = interface};

static sw_status refuse_archive(const void **out, sw_arena *arena, const char *path, sw_error *err)
{
    (void)out, (void)arena;
    return sw_fail(err, SW_EINPUT,
                   "'%s' needs PyTorch to read it; use the command that "
                   "`pip install 'shardwright[torch]'` gives",
                   path);
}

const sw_model_format sw_pt2_format = {".pt2", refuse_archive};
