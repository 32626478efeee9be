/* Reads the settings of a named operator. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/units.h"
#include "ops/catalog/use.h"

sw_named_setting *sw_use_setting(const sw_use *u, const char *name)
{
    for (int i = 0; i < u->settings.count; i++)
        if (!strcmp(u->settings.at[i].name, name))
            return &u->settings.at[i];
    return NULL;
}

static const char *value_of(const sw_use *u, const char *name)
{
    const sw_named_setting *setting = sw_use_setting(u, name);
    assert(setting);
    return setting->value;
}

static double real(sw_use *u, const char *name, const char *text)
{
    double value;
    if (!sw_parse_real(&value, text))
        sw_build_fail(u->b, "%s: '%s' is not a number", name, text);
    return value;
}

static int64_t whole(sw_use *u, const char *name, const char *text, int64_t least, int64_t most)
{
    int64_t value;
    sw_error cause;
    if (sw_parse_integer(&value, text, least, most, &cause) == SW_OK)
        return value;
    sw_build_fail(u->b, "%s: %s", name, cause.message);
    return SW_MAX(least, 0);
}

double sw_use_number(sw_use *u, const char *name)
{
    return real(u, name, value_of(u, name));
}

double sw_use_number_in(sw_use *u, const char *name, double least, double most)
{
    double value = sw_use_number(u, name);
    if (value < least || value > most)
        sw_build_fail(u->b, "%s: %g is not from %g to %g", name, value, least, most);
    return value;
}

int64_t sw_use_integer(sw_use *u, const char *name, int64_t least, int64_t most)
{
    return whole(u, name, value_of(u, name), least, most);
}

bool sw_use_flag(sw_use *u, const char *name)
{
    return sw_use_integer(u, name, 0, 1);
}

int sw_use_choice(sw_use *u, const char *name, const char *choices)
{
    sw_strings words = sw_split(u->arena, choices, ' ');
    for (int i = 0; i < words.count; i++)
        if (!strcmp(words.at[i], value_of(u, name)))
            return i;
    sw_build_fail(u->b, "%s: '%s' is not one of: %s", name, value_of(u, name), choices);
    return 0;
}

sw_dtype sw_use_dtype(sw_use *u)
{
    sw_dtype dtype = SW_F32;
    sw_error cause;
    if (sw_dtype_parse(&dtype, value_of(u, "dtype"), &cause) != SW_OK)
        sw_build_fail(u->b, "%s", cause.message);
    return dtype;
}

static sw_strings items(sw_use *u, const char *name, int count)
{
    sw_strings list = sw_split(u->arena, value_of(u, name), ',');
    if (count >= 0 && list.count != count)
        sw_build_fail(u->b, "%s has %d values, but needs %d", name, list.count, count);
    return list;
}

sw_shape sw_use_list(sw_use *u, const char *name, int count, int64_t least)
{
    sw_strings list = items(u, name, count);
    sw_shape values = {0};
    for (int i = 0; i < list.count; i++)
        if (!sw_shape_append(&values, whole(u, name, list.at[i], least, SW_LARGEST_SETTING)))
            sw_build_fail(u->b, "%s has more than %d values", name, SW_MAX_RANK);
    return values;
}

sw_node *sw_use_vector(sw_use *u, const char *name, int count, sw_dtype dtype)
{
    sw_strings list = items(u, name, count);
    double *values = SW_NEW(u->arena, double, list.count);
    for (int i = 0; i < list.count; i++)
        values[i] = sw_dtype_is_float(dtype)
                        ? real(u, name, list.at[i])
                        : (double)whole(u, name, list.at[i], -SW_MAX_ELEMENTS, SW_MAX_ELEMENTS);
    return sw_build_constant(u->b, dtype, SW_SIZES(list.count), values);
}

static int from_front(sw_use *u, const char *name, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    sw_build_fail(u->b, "%s: %" PRId64 " is out of range for %d dimensions", name, axis, rank);
    return 0;
}

int sw_use_axis(sw_use *u, const char *name, int rank)
{
    return from_front(u, name, sw_use_list(u, name, 1, -SW_LARGEST_SETTING).dim[0], rank);
}

sw_shape sw_use_axis_list(sw_use *u, const char *name, int rank)
{
    sw_shape axes = sw_use_list(u, name, -1, -SW_LARGEST_SETTING);
    unsigned seen = 0;
    for (int i = 0; i < axes.rank; i++) {
        int axis = from_front(u, name, axes.dim[i], rank);
        if (seen >> axis & 1)
            sw_build_fail(u->b, "%s lists axis %d twice", name, axis);
        seen |= 1U << axis;
        axes.dim[i] = axis;
    }
    return axes;
}

unsigned sw_use_axes(sw_use *u, const char *name, int rank)
{
    if (!strcmp(value_of(u, name), "all"))
        return (1U << rank) - 1;
    sw_shape list = sw_use_axis_list(u, name, rank);
    unsigned axes = 0;
    if (!list.rank)
        sw_build_fail(u->b, "%s lists no axis", name);
    for (int i = 0; i < list.rank; i++)
        axes |= 1U << list.dim[i];
    return axes;
}
