#include "graph/glob.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

enum { SHORTEST_STRIDED_RUN = 4 };

/* The opening brace of the first set; or NULL. */
static const char *find_set(const char *glob)
{
    for (const char *at = strchr(glob, '{'); at; at = strchr(at + 1, '{'))
        if (strspn(at + 1, DIGITS) && at[1 + strspn(at + 1, DIGITS "-:,")] == '}')
            return at;
    return NULL;
}

static bool set_has(const char *set, long long number)
{
    for (char *end; *set == '{' || *set == ','; set = end) {
        const long long first = strtoll(set + 1, &end, 10),
                        last = *end == '-' ? strtoll(end + 1, &end, 10) : first,
                        step = *end == ':' ? strtoll(end + 1, &end, 10) : 1;
        if (first >= 0 && number >= first && number <= last && step > 0 &&
            (number - first) % step == 0)
            return true;
    }
    return false;
}

static bool matches_plainly(const char *glob, const char *name)
{
    return !strcmp(glob, name) || !fnmatch(glob, name, 0);
}

bool sw_glob_matches(const char *glob, const char *name, sw_arena *scratch)
{
    if (matches_plainly(glob, name))
        return true;
    const char *set = find_set(glob);
    for (const char *at = name, *end; set && (at = strpbrk(at, DIGITS)) != NULL; at = end) {
        end = at + strspn(at, DIGITS);
        if (set_has(set, strtoll(at, NULL, 10)) &&
            matches_plainly(sw_format(scratch, "%.*s", (int)(set - glob), glob),
                            sw_format(scratch, "%.*s", (int)(at - name), name)) &&
            sw_glob_matches(strchr(set, '}') + 1, end, scratch))
            return true;
    }
    return false;
}

const char *sw_glob_of_numbers(sw_arena *arena, const int *numbers, int count)
{
    sw_strings runs = {0};
    for (int first = 0, last = 0; first < count; first = ++last) {
        const int step = first + 1 < count ? numbers[first + 1] - numbers[first] : 0;
        while (step > 0 && last + 1 < count && numbers[last + 1] == numbers[last] + step)
            last++;
        last = step > 1 && last - first + 1 < SHORTEST_STRIDED_RUN ? first : last;
        SW_PUSH(arena, runs,
                last == first ? sw_format(arena, "%d", numbers[first])
                : step == 1   ? sw_format(arena, "%d-%d", numbers[first], numbers[last])
                              : sw_format(arena, "%d-%d:%d", numbers[first], numbers[last], step));
    }
    return sw_format(arena, count > 1 ? "{%s}" : "%s", sw_join(arena, &runs, ","));
}
