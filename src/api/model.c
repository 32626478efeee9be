/* The public functions that build a model operator by operator, and save it as ONNX. */
#include "api/entry.h"
#include "base/units.h"
#include "import/onnx/write/assemble.h"

struct sw_model {
    sw_arena *arena;
    sw_assembly *assembly;
    bool is_broken; /* memory ran out part of the way through an addition */
};

static sw_status create(sw_arena *arena, void *context, sw_error *err)
{
    sw_model model = {arena, sw_assembly_make(arena)};
    (void)err;
    *(sw_model **)context = sw_copy(arena, &model, 1, sizeof model);
    return SW_OK;
}

sw_status sw_model_create(sw_model **out, sw_error *err)
{
    *out = NULL;
    return sw_enter_keeping(create, (void *)out, err);
}

void sw_model_free(sw_model *model)
{
    if (model)
        sw_arena_free(model->arena);
}

static sw_status check_whole(const sw_model *model, sw_error *err)
{
    return model->is_broken ? sw_fail(err, SW_EMACHINE, "the model ran out of memory earlier")
                            : SW_OK;
}

static sw_status change(sw_model *model, sw_body *body, void *context, sw_error *err)
{
    SW_TRY(check_whole(model, err));
    sw_status status = sw_arena_guard(model->arena, body, context, err);
    model->is_broken = status == SW_EMACHINE;
    return status;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

typedef struct {
    sw_assembly *assembly;
    const char *kind, *name, *dtype, *shape;
    const void *elements;
} tensor_args;

static sw_status add_tensor(sw_arena *arena, void *context, sw_error *err)
{
    static const char *const kinds[] = {
        [SW_INPUT] = "input", [SW_PARAMETER] = "parameter", [SW_CONSTANT] = "constant", NULL};
    const tensor_args *args = context;
    int kind = sw_word_index(args->kind, kinds);
    if (kind < 0)
        return sw_fail_unknown(err, "kind", args->kind, kinds);
    sw_dtype dtype;
    SW_TRY(sw_dtype_parse(&dtype, args->dtype, err));
    sw_strings sizes = sw_split(arena, args->shape, ',');
    sw_shape shape = {sizes.count};
    if (sizes.count > SW_MAX_RANK)
        return sw_fail(err, SW_EINPUT, "it has more than %d dimensions", SW_MAX_RANK);
    for (int d = 0; d < sizes.count; d++)
        SW_TRY_AT(sw_parse_integer(&shape.dim[d], sizes.at[d], 1, SW_MAX_ELEMENTS, err), err,
                  "its shape");
    return sw_assemble_leaf(args->assembly, (sw_node_kind)kind, args->name, dtype, &shape,
                            args->elements, err);
}

sw_status sw_model_add_tensor(sw_model *model, const char *kind, const char *name,
                              const char *dtype, const char *shape, const void *elements,
                              sw_error *err)
{
    tensor_args args = {model->assembly, kind, name, dtype, or_empty(shape), elements};
    SW_TRY_AT(change(model, add_tensor, &args, err), err, "tensor '%s'", name);
    return SW_OK;
}

typedef struct {
    sw_assembly *assembly;
    const char *type, *results, *inputs, *settings;
} operator_args;

static sw_status add_operator(sw_arena *arena, void *context, sw_error *err)
{
    const operator_args *args = context;
    sw_strings results = sw_split(arena, args->results, ','),
               inputs = sw_split(arena, args->inputs, ',');
    return sw_assemble_operator(args->assembly, args->type, &results, &inputs, args->settings, err);
}

sw_status sw_model_add_operator(sw_model *model, const char *type, const char *results,
                                const char *inputs, const char *settings, sw_error *err)
{
    operator_args args = {model->assembly, type, results, or_empty(inputs), or_empty(settings)};
    SW_TRY_AT(change(model, add_operator, &args, err), err, "node '%s' (%s)", results, type);
    return SW_OK;
}

typedef struct {
    const sw_assembly *assembly;
    const char *outputs, *path;
} save_args;

static sw_status save(sw_arena *arena, void *context, sw_error *err)
{
    const save_args *args = context;
    sw_strings outputs = sw_split(arena, args->outputs, ',');
    return sw_assembly_save(args->assembly, arena, &outputs, args->path, err);
}

sw_status sw_model_save(const sw_model *model, const char *outputs, const char *path, sw_error *err)
{
    SW_TRY(check_whole(model, err));
    return sw_enter(save, &(save_args){model->assembly, outputs, path}, err);
}
