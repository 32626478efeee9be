#include "import/torch/program.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "import/onnx/sizes.h"
#include "import/onnx/tensor.h"

#define MAGIC "SW-ATEN1"

enum { LARGEST_JSON = 1 << 26 };

sw_status sw_torch_dtype(sw_dtype *out, const json_t *entry, sw_error *err)
{
    const char *name;
    SW_TRY(sw_json_get_string(&name, entry, "dtype", SW_REQUIRED, err));
    return sw_dtype_parse(out, name, err);
}

sw_status sw_torch_shape(sw_shape *out, const json_t *entry, const sw_bindings *dims, sw_error *err)
{
    json_t *list;
    int64_t sizes[SW_MAX_RANK];
    SW_TRY(sw_json_get(&list, entry, "shape", JSON_ARRAY, SW_REQUIRED, err));
    for (size_t d = 0; d < SW_MIN(json_array_size(list), SW_MAX_RANK); d++) {
        const json_t *size = json_array_get(list, d);
        const char *text = json_string_value(size);
        const double value = text                    ? sw_size_value(text, dims)
                             : json_is_integer(size) ? json_number_value(size)
                                                     : NAN;
        if (value != floor(value))
            return sw_fail(err, SW_EINPUT, "the size of axis %zu is not a whole number", d);
        sizes[d] = sw_to_integer(value);
    }
    return sw_shape_from_sizes(out, sizes, json_array_size(list), err);
}

sw_status sw_torch_text(const char **out, sw_arena *arena, const json_t *entry, const char *key,
                        sw_error *err)
{
    SW_TRY(sw_json_get_string(out, entry, key, SW_REQUIRED, err));
    *out = sw_printable(arena, (char *)*out);
    return SW_OK;
}

static sw_status read_json(json_t **out, sw_torch_program *program, sw_arena *arena, sw_error *err)
{
    struct {
        char magic[sizeof MAGIC - 1];
        int64_t packed, size;
    } head;
    struct stat about;
    const char *path = program->path;
    SW_TRY(sw_file_read_range(&head, path, 0, sizeof head, err));
    if (memcmp(head.magic, MAGIC, sizeof head.magic) != 0 || stat(path, &about))
        return sw_fail(err, SW_EINPUT, "'%s' is not a PyTorch program that this release reads",
                       path);
    if (head.packed < 1 || head.packed > LARGEST_JSON || head.size < 1 || head.size > LARGEST_JSON)
        return sw_fail(err, SW_EINPUT, "'%s' is damaged, or its graph is larger than %d bytes",
                       path, LARGEST_JSON);
    uint8_t *packed = SW_NEW(arena, uint8_t, head.packed);
    uint8_t *text = SW_NEW(arena, uint8_t, head.size + 1);
    uLongf size = (uLongf)head.size;
    SW_TRY(sw_file_read_range(packed, path, sizeof head, (size_t)head.packed, err));
    const int code = uncompress(text, &size, packed, (uLong)head.packed);
    if (code == Z_MEM_ERROR)
        sw_arena_exhausted(arena);
    if (code != Z_OK)
        return sw_fail(err, SW_EINPUT, "'%s' is damaged", path);
    program->data_start = (int64_t)sizeof head + head.packed;
    program->data_size = about.st_size - program->data_start;
    return sw_json_parse(out, arena, (sw_bytes){text, size}, path, err);
}

#define NEW_MESSAGE(arena, type, init) sw_copy(arena, &(type)init, 1, sizeof(type))

static sw_status declare_input(sw_pb_info **out, sw_arena *arena, const json_t *input,
                               sw_error *err)
{
    sw_dtype dtype;
    json_t *sizes;
    const char *name;
    SW_TRY(sw_torch_text(&name, arena, input, "name", err));
    SW_TRY(sw_torch_dtype(&dtype, input, err));
    SW_TRY(sw_json_get(&sizes, input, "shape", JSON_ARRAY, SW_REQUIRED, err));
    sw_pb_shape *shape = NEW_MESSAGE(arena, sw_pb_shape, SW_PB__SHAPE__INIT);
    shape->n_dim = json_array_size(sizes);
    shape->dim = SW_NEW(arena, sw_pb_dimension *, shape->n_dim);
    for (size_t d = 0; d < shape->n_dim; d++) {
        const json_t *size = json_array_get(sizes, d);
        sw_pb_dimension *dim = NEW_MESSAGE(arena, sw_pb_dimension, SW_PB__DIMENSION__INIT);
        dim->has_dim_value = json_is_integer(size);
        dim->dim_value = json_integer_value(size);
        if (json_is_string(size))
            dim->dim_param = sw_printable(arena, (char *)json_string_value(size));
        shape->dim[d] = dim;
    }
    SwPb__TensorType *tensor = NEW_MESSAGE(arena, SwPb__TensorType, SW_PB__TENSOR_TYPE__INIT);
    tensor->elem_type = (int32_t)dtype;
    tensor->shape = shape;
    *out = NEW_MESSAGE(arena, sw_pb_info, SW_PB__VALUE_INFO__INIT);
    (*out)->name = (char *)name;
    (*out)->type = NEW_MESSAGE(arena, SwPb__Type, SW_PB__TYPE__INIT);
    (*out)->type->tensor_type = tensor;
    return SW_OK;
}

/* An ONNX graph needs an output, so the signature returns its first input. */
static sw_status make_signature(sw_torch_program *program, sw_arena *arena, sw_error *err)
{
    sw_pb_graph *graph = NEW_MESSAGE(arena, sw_pb_graph, SW_PB__GRAPH__INIT);
    graph->n_input = json_array_size(program->inputs);
    graph->n_output = 1;
    graph->output = graph->input = SW_NEW(arena, sw_pb_info *, graph->n_input);
    for (size_t i = 0; i < graph->n_input; i++)
        SW_TRY_AT(declare_input(&graph->input[i], arena, json_array_get(program->inputs, i), err),
                  err, "input %zu", i);
    program->signature = (sw_onnx_model){program->path, graph};
    return SW_OK;
}

static sw_status read_lists(sw_torch_program *p, sw_arena *arena, const json_t *root, sw_error *err)
{
    SW_TRY(sw_json_get(&p->inputs, root, "inputs", JSON_ARRAY, SW_REQUIRED, err));
    SW_TRY(sw_json_get(&p->stored, root, "stored", JSON_ARRAY, SW_REQUIRED, err));
    SW_TRY(sw_json_get(&p->operators, root, "operators", JSON_ARRAY, SW_REQUIRED, err));
    SW_TRY(sw_json_get(&p->outputs, root, "outputs", JSON_ARRAY, SW_REQUIRED, err));
    SW_TRY(sw_json_get(&p->guards, root, "guards", JSON_ARRAY, SW_REQUIRED, err));
    SW_TRY(sw_json_get(&p->warnings, root, "warnings", JSON_ARRAY, SW_REQUIRED, err));
    SW_TRY(sw_json_get(&p->fixed, root, "fixed", JSON_OBJECT, SW_OPTIONAL, err));
    SW_TRY(sw_json_get(&p->usual, root, "usual", JSON_OBJECT, SW_OPTIONAL, err));
    SW_TRY(sw_json_get_string(&p->interface, root, "interface", SW_OPTIONAL, err));
    if (!json_array_size(p->inputs) || !json_array_size(p->outputs))
        return sw_fail(err, SW_EINPUT, "the program must take a tensor, and return one");
    return make_signature(p, arena, err);
}

sw_status sw_torch_read(const sw_torch_program **out, sw_arena *arena, const char *path,
                        sw_error *err)
{
    json_t *root;
    sw_torch_program *program = SW_NEW(arena, sw_torch_program, 1);
    program->path = path;
    *out = program;
    SW_TRY(read_json(&root, program, arena, err));
    SW_TRY_AT(read_lists(program, arena, root, err), err, "'%s'", path);
    return SW_OK;
}
