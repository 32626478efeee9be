/* units.h - parses and formats numbers, byte sizes and times as people write them. */
#ifndef SW_BASE_UNITS_H
#define SW_BASE_UNITS_H

#include "base/text.h"

#define SW_GIB 1073741824.0

/* Parses a whole number from `least` to `most`. */
sw_status sw_parse_integer(int64_t *out, const char *text, int64_t least, int64_t most,
                           sw_error *err);

/* Moves *text past a finite decimal number, and returns it; or NaN. */
double sw_take_real(const char **text);

/* Parses a decimal number, inf or -inf, and nothing else. */
bool sw_parse_real(double *out, const char *text);

/* Parses a positive number of bytes, with an optional unit: 80GiB, 80 GB, 1e9. */
sw_status sw_parse_bytes(double *out, const char *text, sw_error *err);

/* Parses a positive time, with its unit: 1s, 25ms, 1.5 min. */
sw_status sw_parse_seconds(double *out, const char *text, sw_error *err);

/* Parses a count of at least 1, with an optional K, M, B or T: 15T, 3e11. */
sw_status sw_parse_count(double *out, const char *text, sw_error *err);

const char *sw_show_bytes(sw_arena *arena, double bytes);
const char *sw_show_seconds(sw_arena *arena, double seconds);
const char *sw_show_count(sw_arena *arena, double count);

/* A count with its noun: "1 device", "8 devices". */
const char *sw_show_counted(sw_arena *arena, int64_t count, const char *noun);

/* Seconds on a clock that never goes back. */
double sw_now(void);

/* Compares doubles, for qsort. */
int sw_ascending(const void *left, const void *right);

#endif
