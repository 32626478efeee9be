/* Quotes strings and formats lists as Python source, for the exported scripts. */
#include "export/python/source.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DELETE = 0x7f, SHORTEST_RANGE = 4 };

const char *sw_python_string(sw_arena *arena, const char *text)
{
    sw_text out = {.arena = arena};
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if (*at < ' ' || *at == DELETE)
            sw_text_add(&out, "\\x%02x", *at);
        else
            sw_text_add(&out, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    return sw_format(arena, "\"%s\"", sw_text_string(&out));
}

const char *sw_python_comment(sw_arena *arena, const char *text)
{
    const char *quoted = sw_python_string(arena, text);
    return sw_format(arena, "%.*s", (int)strlen(quoted) - 2, quoted + 1);
}

const char *sw_python_float(sw_arena *arena, double number)
{
    const char *text = sw_format(arena, "%.15g", number);
    if (!isfinite(number))
        return isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
    if (strtod(text, NULL) != number)
        text = sw_format(arena, "%.17g", number);
    return strpbrk(text, ".e") ? text : sw_format(arena, "%s.0", text);
}

const char *sw_python_tuple(sw_arena *arena, const sw_strings *items)
{
    return sw_format(arena, "(%s%s)", sw_join(arena, items, ", "), items->count == 1 ? "," : "");
}

const char *sw_python_shape(sw_arena *arena, const sw_shape *shape)
{
    sw_strings sizes = {0};
    for (int d = 0; d < shape->rank; d++)
        SW_PUSH(arena, sizes, sw_format(arena, "%" PRId64, shape->dim[d]));
    return sw_python_tuple(arena, &sizes);
}

const char *sw_python_numbers(sw_arena *arena, const int *numbers, int count)
{
    sw_strings items = {0};
    for (int first = 0, end = 1; first < count; first = end++) {
        while (end < count && numbers[end] == numbers[end - 1] + 1)
            end++;
        end = end - first < SHORTEST_RANGE ? first + 1 : end;
        SW_PUSH(arena, items,
                end > first + 1
                    ? sw_format(arena, "*range(%d, %d)", numbers[first], numbers[end - 1] + 1)
                    : sw_format(arena, "%d", numbers[first]));
    }
    return sw_format(arena, "[%s]", sw_join(arena, &items, ", "));
}

const char *sw_python_names(sw_arena *arena, const sw_strings *names, int indent)
{
    const char *stem = names->count > 1 && sw_ends_with(names->at[0], "0")
                           ? sw_format(arena, "%.*s", (int)strlen(names->at[0]) - 1, names->at[0])
                           : NULL;
    sw_strings quoted = {0};
    for (int i = 0; i < names->count; i++) {
        if (stem && strcmp(names->at[i], sw_format(arena, "%s%d", stem, i)) != 0)
            stem = NULL;
        SW_PUSH(arena, quoted, sw_python_string(arena, names->at[i]));
    }
    if (stem)
        return sw_format(arena, "[%s + str(i) for i in range(%d)]", sw_python_string(arena, stem),
                         names->count);
    if (quoted.count < 2)
        return sw_format(arena, "[%s]", sw_join(arena, &quoted, ""));
    return sw_format(arena, "[\n%*s%s,\n%*s]", indent + 4, "",
                     sw_join(arena, &quoted, sw_format(arena, ",\n%*s", indent + 4, "")), indent,
                     "");
}
