#include "import/onnx/tensor.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/units.h"
#include "import/onnx/codes.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "typed fields are used as raw storage");

enum { LOCATION_EXTERNAL = 1 };

sw_status sw_check_element_type(int64_t code, sw_error *err)
{
    static const char *const names[] = {[0] = "undefined",   [8] = "string",  [14] = "complex64",
                                        [15] = "complex128", [27] = "float6", [28] = "float6"};
    if (sw_dtype_known(code) || sw_code_of(code))
        return SW_OK;
    return sw_fail(err, SW_EINPUT, "element type %" PRId64 " (%s) is not supported", code,
                   code >= 0 && code < SW_COUNT(names) && names[code] ? names[code] : "unknown");
}

sw_dtype sw_held_type(int64_t code)
{
    return sw_code_of(code) ? SW_U8 : (sw_dtype)code;
}

sw_status sw_shape_from_sizes(sw_shape *out, const int64_t *sizes, size_t rank, sw_error *err)
{
    if (rank > SW_MAX_RANK)
        return sw_fail(err, SW_EINPUT, "%zu dimensions are more than the limit of %d", rank,
                       SW_MAX_RANK);
    sw_shape shape = {.rank = (int)rank};
    for (size_t d = 0; d < rank; d++) {
        if (sizes[d] < 0)
            return sw_fail(err, SW_EINPUT, "dimension %zu has the negative size %" PRId64, d,
                           sizes[d]);
        shape.dim[d] = sizes[d];
    }
    if (!sw_shape_valid(&shape))
        return sw_fail(err, SW_EINPUT, "the shape has too many elements");
    *out = shape;
    return SW_OK;
}

static bool leaves_folder(sw_arena *arena, const char *location)
{
    return *location == '/' || strstr(sw_format(arena, "/%s/", location), "/../");
}

/* Whether a path without links lies in or under the folder that holds `file`. */
static bool is_beside(sw_arena *arena, const char *resolved, const char *file)
{
    char folder[PATH_MAX];
    return realpath(sw_path_beside(arena, file, "."), folder) &&
           sw_starts_with(resolved, sw_format(arena, "%s/", folder[1] ? folder : ""));
}

/* A cache makes both the model and its weights links into one folder, so the folder of what the
 * model leads to is allowed too. Weights that are absent are no fault until they are needed. */
static sw_status check_target(sw_arena *arena, const char *path, const char *file, sw_error *err)
{
    char target[PATH_MAX], model[PATH_MAX];
    struct stat facts;
    if (stat(path, &facts))
        return SW_OK;
    if (!realpath(path, target) || !(is_beside(arena, target, file) ||
                                     (realpath(file, model) && is_beside(arena, target, model))))
        return sw_fail(err, SW_EINPUT,
                       "its external data, '%s', is a link out of the model's folder; copy it "
                       "there, or keep the model beside it",
                       path);
    return S_ISREG(facts.st_mode)
               ? SW_OK
               : sw_fail(err, SW_EINPUT, "its external data, '%s', is not a regular file", path);
}

static sw_status find_external(sw_data *data, sw_arena *arena, const sw_pb_tensor *tensor,
                               int64_t bytes, const char *file, sw_error *err)
{
    char *location = sw_pb_lookup(tensor->external_data, tensor->n_external_data, "location");
    char *offset = sw_pb_lookup(tensor->external_data, tensor->n_external_data, "offset");
    char *length = sw_pb_lookup(tensor->external_data, tensor->n_external_data, "length");
    int64_t stored = bytes;
    if (!location || !*location)
        return sw_fail(err, SW_EINPUT, "its external data has no location");
    if (sw_printable(arena, location) != location || leaves_folder(arena, location))
        return sw_fail(err, SW_EINPUT,
                       "its external data, '%s', is not a plain path within the model's folder",
                       sw_printable(arena, location));
    if (offset)
        SW_TRY_AT(
            sw_parse_integer(&data->offset, sw_printable(arena, offset), 0, INT64_MAX - bytes, err),
            err, "offset of its external data");
    if (length)
        SW_TRY_AT(sw_parse_integer(&stored, sw_printable(arena, length), 0, INT64_MAX, err), err,
                  "length of its external data");
    if (stored != bytes)
        return sw_fail(err, SW_EINPUT,
                       "its external data has %" PRId64 " bytes, but its shape needs %" PRId64,
                       stored, bytes);
    data->path = sw_path_beside(arena, file, location);
    return check_target(arena, data->path, file, err);
}

typedef struct {
    const void *at;
    size_t count, width;
} typed_field;

static typed_field field_for(const sw_pb_tensor *tensor, sw_dtype dtype)
{
    if (dtype == SW_F32)
        return (typed_field){tensor->float_data, tensor->n_float_data, sizeof(float)};
    if (dtype == SW_F64)
        return (typed_field){tensor->double_data, tensor->n_double_data, sizeof(double)};
    if (dtype == SW_I64)
        return (typed_field){tensor->int64_data, tensor->n_int64_data, sizeof(int64_t)};
    if (dtype == SW_U32 || dtype == SW_U64)
        return (typed_field){tensor->uint64_data, tensor->n_uint64_data, sizeof(uint64_t)};
    return (typed_field){tensor->int32_data, tensor->n_int32_data, sizeof(int32_t)};
}

/* A narrow type lies in the low bytes of each entry of a wider field. */
static const void *narrow(sw_arena *arena, typed_field field, size_t width)
{
    if (field.width == width)
        return field.at;
    char *packed = sw_alloc(arena, field.count, width);
    for (size_t i = 0; i < field.count; i++)
        memcpy(packed + i * width, (const char *)field.at + i * field.width, width);
    return packed;
}

static sw_status find_data(sw_node *leaf, sw_arena *arena, const sw_pb_tensor *tensor,
                           const char *file, sw_error *err)
{
    int64_t count = sw_shape_elements(&leaf->shape), width = sw_dtype_bytes(leaf->dtype);
    typed_field field = field_for(tensor, leaf->dtype);
    leaf->data.stored_as = leaf->dtype;
    if (count && tensor->data_location == LOCATION_EXTERNAL)
        return find_external(&leaf->data, arena, tensor, count * width, file, err);
    bool raw = tensor->raw_data.len > 0;
    int64_t held = (int64_t)(raw ? tensor->raw_data.len : field.count);
    int64_t needed = raw ? count * width : count;
    if (held != needed)
        return sw_fail(err, SW_EINPUT, "it holds %" PRId64 " %s, but %s %s needs %" PRId64, held,
                       raw ? "bytes" : "values", sw_dtype_name(leaf->dtype),
                       sw_shape_text(arena, &leaf->shape), needed);
    leaf->data.bytes = !count ? (const void *)""
                       : raw  ? tensor->raw_data.data
                              : narrow(arena, field, (size_t)width);
    return SW_OK;
}

sw_status sw_tensor_leaf(sw_node **out, sw_graph *graph, const sw_pb_tensor *tensor,
                         const char *file, sw_error *err)
{
    sw_shape shape;
    SW_TRY(sw_check_element_type(tensor->data_type, err));
    SW_TRY(sw_shape_from_sizes(&shape, tensor->dims, tensor->n_dims, err));
    shape = sw_packed_shape(sw_code_of(tensor->data_type), &shape);
    sw_node *leaf = sw_graph_add(graph, SW_CONSTANT, sw_held_type(tensor->data_type), &shape);
    SW_TRY(find_data(leaf, graph->arena, tensor, file, err));
    leaf->name = leaf->tensor = sw_printable(graph->arena, tensor->name);
    *out = leaf;
    return SW_OK;
}

bool sw_leaf_element(double *out, const sw_node *leaf, int64_t index)
{
    const sw_data *data = &leaf->data;
    if (data->numbers) {
        *out = data->numbers[data->uniform ? 0 : index];
    } else if (data->bytes) {
        *out = sw_dtype_load(data->stored_as, data->bytes, index);
    } else {
        uint64_t element;
        sw_error ignored;
        int width = sw_dtype_bytes(data->stored_as);
        if (!data->path || sw_file_read_range(&element, data->path, data->offset + index * width,
                                              (size_t)width, &ignored) != SW_OK)
            return false;
        *out = sw_dtype_load(data->stored_as, &element, 0);
    }
    return true;
}

sw_status sw_onnx_read_tensor(sw_node **out, sw_graph *graph, const char *path, sw_error *err)
{
    ProtobufCMessage *message;
    *out = NULL;
    SW_TRY(sw_pb_read(&message, graph->arena, path, &sw_pb__tensor__descriptor, "tensor", err));
    SW_TRY_AT(sw_tensor_leaf(out, graph, (const sw_pb_tensor *)message, path, err), err, "'%s'",
              path);
    return SW_OK;
}
