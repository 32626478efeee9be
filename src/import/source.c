#include "import/source.h"

#include "base/file.h"
#include "import/onnx/write/annotate.h"
#include "passes/prepare.h"

enum { FIRST_BYTE_OF_ONNX = 0x08 }; /* the tag of its version, with which no text begins */

/* The formats. The first whose suffix matches reads the file. */
static const sw_model_format *const formats[] = {&sw_torch_format, &sw_pt2_format, &sw_onnx_format};

sw_status sw_source_open(sw_model_source *out, sw_arena *arena, const char *path, sw_error *err)
{
    const sw_model_format *const *format = formats;
    while (format < formats + SW_COUNT(formats) - 1 && !sw_ends_with(path, (*format)->suffix))
        format++;
    *out = (sw_model_source){*format, sw_format(arena, "%s", path)};
    return out->format->read(&out->model, arena, out->path, err);
}

sw_status sw_source_import(sw_graph *out, sw_arena *arena, const sw_model_source *source,
                           const sw_job *job, sw_error *err)
{
    *out = (sw_graph){.arena = arena};
    return source->format->make_graph(out, source->model, job, err);
}

sw_status sw_source_graph(sw_graph *out, sw_arena *arena, const sw_model_source *source,
                          const sw_job *job, sw_error *err)
{
    SW_TRY(sw_source_import(out, arena, source, job, err));
    SW_TRY_AT(sw_graph_prepare(out, job, err), err, "%s", source->path);
    return SW_OK;
}

sw_status sw_source_read_plan(const char **out, sw_arena *arena, const char *path, sw_error *err)
{
    *out = NULL;
    return sw_file_first_byte(path) == FIRST_BYTE_OF_ONNX ? sw_onnx_read_plan(out, arena, path, err)
                                                          : SW_OK;
}
