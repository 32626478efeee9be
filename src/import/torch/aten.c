#include "import/torch/aten.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/onnx/sizes.h"

sw_aten_table sw_aten_list(sw_arena *arena)
{
    static const sw_aten_row *const families[] = {sw_aten_map_rows, sw_aten_view_rows,
                                                  sw_aten_index_rows, sw_aten_reduce_rows,
                                                  sw_aten_layer_rows};
    sw_aten_table table = {0};
    for (int f = 0; f < SW_COUNT(families); f++)
        for (const sw_aten_row *row = families[f]; row->names; row++) {
            const sw_strings names = sw_split(arena, row->names, ' ');
            for (int i = 0; i < names.count; i++) {
                const char *prefix = strstr(names.at[i], "::") ? "" : SW_ATEN_PREFIX;
                SW_PUSH(arena, table.names, sw_format(arena, "%s%s", prefix, names.at[i]));
                SW_PUSH(arena, table.rows, row);
            }
        }
    return table;
}

static const json_t *argument(const sw_aten *a, int place)
{
    return json_array_get(a->args, (size_t)place);
}

bool sw_aten_given(const sw_aten *a, int place)
{
    return argument(a, place) && !json_is_null(argument(a, place));
}

bool sw_aten_is_tensor(const sw_aten *a, int place)
{
    return json_object_get(argument(a, place), "tensor") != NULL;
}

static sw_node *tensor_of(sw_aten *a, const json_t *value)
{
    const json_t *entry = json_object_get(value, "tensor");
    const json_int_t number = json_is_integer(entry) ? json_integer_value(entry) : -1;
    if (number >= 0 && number < a->tensors->count && a->tensors->at[number])
        return a->tensors->at[number];
    sw_build_fail(a->b, "an argument is not a tensor that was made before");
    return sw_graph_add(a->b->graph, SW_CONSTANT, SW_F32, &(sw_shape){0});
}

sw_node *sw_aten_tensor(sw_aten *a, int place)
{
    return tensor_of(a, argument(a, place));
}

sw_node *sw_aten_optional(sw_aten *a, int place)
{
    return sw_aten_given(a, place) ? sw_aten_tensor(a, place) : NULL;
}

sw_nodes sw_aten_tensors(sw_aten *a, int place)
{
    const json_t *list = argument(a, place);
    sw_nodes tensors = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *value = json_array_get(list, i);
        SW_PUSH(a->c->scratch, tensors, json_is_null(value) ? NULL : tensor_of(a, value));
    }
    return tensors;
}

static void collect(sw_nodes *out, sw_aten *a, const json_t *value)
{
    if (json_object_get(value, "tensor"))
        SW_PUSH(a->c->scratch, *out, tensor_of(a, value));
    for (size_t i = 0; i < json_array_size(value); i++)
        collect(out, a, json_array_get(value, i));
}

sw_nodes sw_aten_all_tensors(sw_aten *a)
{
    sw_nodes tensors = {0};
    collect(&tensors, a, a->args);
    return tensors;
}

static double number_of(sw_aten *a, const json_t *value)
{
    const char *special = json_string_value(json_object_get(value, "float"));
    const char *size = json_string_value(json_object_get(value, "size"));
    if (special)
        return strtod(special, NULL);
    if (json_is_boolean(value))
        return json_is_true(value);
    const double number = size                    ? sw_size_value(size, &a->job->dims)
                          : json_is_number(value) ? json_number_value(value)
                                                  : NAN;
    if (isnan(number))
        sw_call_unsupported(a->c, "an argument is not a number that follows from the sizes");
    return isnan(number) ? 0 : number;
}

sw_node *sw_aten_operand(sw_aten *a, int place, sw_dtype dtype)
{
    if (sw_aten_is_tensor(a, place))
        return sw_build_cast(a->b, sw_aten_tensor(a, place), dtype);
    const double number = number_of(a, argument(a, place));
    return sw_build_scalar(a->b, dtype,
                           sw_dtype_is_float(dtype) ? number : sw_dtype_round(dtype, number));
}

double sw_aten_number(sw_aten *a, int place, double otherwise)
{
    return sw_aten_given(a, place) ? number_of(a, argument(a, place)) : otherwise;
}

int64_t sw_aten_integer(sw_aten *a, int place, int64_t otherwise)
{
    return sw_aten_given(a, place) ? sw_to_integer(number_of(a, argument(a, place))) : otherwise;
}

bool sw_aten_flag(sw_aten *a, int place)
{
    return sw_aten_number(a, place, 0) != 0;
}

const char *sw_aten_text(const sw_aten *a, int place)
{
    return json_is_string(argument(a, place)) ? json_string_value(argument(a, place)) : "";
}

sw_integers sw_aten_integers(sw_aten *a, int place)
{
    const json_t *list = argument(a, place);
    const int count = json_is_array(list) ? (int)json_array_size(list) : sw_aten_given(a, place);
    int64_t *values = SW_NEW(a->c->scratch, int64_t, count);
    for (int i = 0; i < count; i++)
        values[i] = sw_to_integer(
            number_of(a, json_is_array(list) ? json_array_get(list, (size_t)i) : list));
    return (sw_integers){values, count, count > 0};
}

int sw_aten_axis(sw_aten *a, int place, const sw_node *x)
{
    if (!x->shape.rank)
        sw_call_unsupported(a->c, "an axis of a scalar is not supported");
    return sw_call_axis(a->c, sw_aten_integer(a, place, 0), x->shape.rank);
}

unsigned sw_aten_axes(sw_aten *a, int place, const sw_node *x)
{
    return x->shape.rank ? sw_call_axis_set(a->c, sw_aten_integers(a, place), x->shape.rank) : 0;
}

void sw_aten_warn(const sw_aten *a, const char *sentence)
{
    sw_graph *graph = a->b->graph;
    SW_PUSH(graph->arena, graph->warnings,
            sw_format(graph->arena, "Node '%s' %s", a->b->name, sentence));
}
