#include "base/units.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

sw_status sw_parse_integer(int64_t *out, const char *text, int64_t least, int64_t most,
                           sw_error *err)
{
    char *end;
    errno = 0;
    const int64_t number = strtoll(text, &end, 10);
    if (errno || end == text || *end || number < least || number > most)
        return sw_fail(err, SW_EINPUT, "'%s' is not a whole number from %" PRId64 " to %" PRId64,
                       text, least, most);
    *out = number;
    return SW_OK;
}

double sw_take_real(const char **text)
{
    char *end;
    const double number = strtod(*text, &end);
    if (end == *text || end > *text + strspn(*text, " +-.0123456789eE"))
        return NAN; /* hexadecimal, or a word */
    *text = end;
    return isfinite(number) ? number : NAN;
}

bool sw_parse_real(double *out, const char *text)
{
    if (!strcmp(text + (*text == '-'), "inf")) {
        *out = *text == '-' ? -INFINITY : INFINITY;
        return true;
    }
    const double number = sw_take_real(&text);
    *out = isnan(number) ? 0 : number;
    return !isnan(number) && !*text;
}

sw_status sw_parse_bytes(double *out, const char *text, sw_error *err)
{
    static const char *const units[] = {"B",   "kB",  "MB",  "GB",  "TB",
                                        "KiB", "MiB", "GiB", "TiB", NULL};
    static const double scales[] = {1, 1e3, 1e6, 1e9, 1e12, 0x1p10, 0x1p20, 0x1p30, 0x1p40};
    const char *unit = text;
    const double number = sw_take_real(&unit);
    unit += strspn(unit, " ");
    if (!(number > 0))
        return sw_fail(err, SW_EINPUT, "'%s' is not a positive size such as 80GiB", text);
    int index = *unit ? sw_word_index(unit, units) : 0;
    if (index < 0)
        return sw_fail_unknown(err, "unit", unit, units);
    double bytes = number * scales[index];
    if (bytes < 1 || bytes > 0x1p62)
        return sw_fail(err, SW_EINPUT, "'%s' is not between 1 B and 4 EiB", text);
    *out = round(bytes);
    return SW_OK;
}

sw_status sw_parse_seconds(double *out, const char *text, sw_error *err)
{
    static const char *const units[] = {"us", "ms", "s", "min", NULL};
    static const double seconds[] = {1e-6, 1e-3, 1, 60};
    const double number = sw_take_real(&text);
    const int unit = sw_word_index(text + strspn(text, " "), units);
    if (!(number > 0) || unit < 0)
        return sw_fail(err, SW_EINPUT, "give a positive time with its unit, such as 1s or 25ms");
    const double time = number * seconds[unit];
    if (time < 1e-9 || time > 1e9)
        return sw_fail(err, SW_EINPUT, "the time must be from 1e-9 to 1e9 seconds");
    *out = time;
    return SW_OK;
}

sw_status sw_parse_count(double *out, const char *text, sw_error *err)
{
    static const char *const units[] = {"", "K", "M", "B", "T", NULL};
    const char *unit = text;
    const double number = sw_take_real(&unit);
    const int thousands = sw_word_index(unit, units);
    const double count = number * pow(1000, thousands);
    if (thousands < 0 || !(count >= 1 && count <= 1e24))
        return sw_fail(err, SW_EINPUT, "'%s' is not a count such as 300B or 15T", text);
    *out = count;
    return SW_OK;
}

/* Three significant digits, in the largest unit that leaves a whole part. */
static const char *show_scaled(sw_arena *arena, double value, double base, const char *const *units)
{
    for (; fabs(value) >= base - 0.5 && units[1]; units++)
        value /= base;
    bool whole = fabs(value) >= 99.95 || value == floor(value);
    return sw_format(arena, "%.*f%s", whole ? 0 : fabs(value) >= 9.995 ? 1 : 2, value, *units);
}

const char *sw_show_bytes(sw_arena *arena, double bytes)
{
    static const char *const units[] = {" B", " KiB", " MiB", " GiB", " TiB", " PiB", NULL};
    return show_scaled(arena, round(bytes), 1024, units);
}

const char *sw_show_seconds(sw_arena *arena, double seconds)
{
    static const char *const units[] = {" us", " ms", " s", NULL};
    return show_scaled(arena, seconds * 1e6, 1000, units);
}

const char *sw_show_count(sw_arena *arena, double count)
{
    static const char *const units[] = {"", "K", "M", "B", "T", NULL};
    return show_scaled(arena, count, 1000, units);
}

double sw_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

const char *sw_show_counted(sw_arena *arena, int64_t count, const char *noun)
{
    return sw_format(arena, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

int sw_ascending(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}
