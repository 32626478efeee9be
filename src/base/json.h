/* json.h - Jansson values owned by an arena, and reads that name the key when they fail. */
#ifndef SW_BASE_JSON_H
#define SW_BASE_JSON_H

#include <jansson.h>

#include "base/file.h"

enum { SW_JSON_DIGITS = 15 }; /* significant digits of a written number */

/* Gives a new reference to the arena. NULL is taken as a failed allocation. */
json_t *sw_json_own(sw_arena *arena, json_t *value);

/* Set and append take over the reference to `value`, and return it. */
json_t *sw_json_set(sw_arena *arena, json_t *object, const char *key, json_t *value);
json_t *sw_json_append(sw_arena *arena, json_t *array, json_t *value);

/* A new number, or null for one that is not finite, which JSON cannot hold. */
json_t *sw_json_number(double number);

/* A new string, in which bytes that are not UTF-8 become '?'. */
json_t *sw_json_string(sw_arena *arena, const char *text);
json_t *sw_json_strings(sw_arena *arena, const sw_strings *strings);

/* A value as JSON on one line, with no line break after it. */
const char *sw_json_inline(sw_arena *arena, const json_t *value);

/* Indents the first `depth` levels, and writes what lies deeper on one line. */
const char *sw_json_text(sw_arena *arena, json_t *value, int depth);

/* Read and parse take UTF-8, or UTF-16 with a byte-order mark. Errors begin with the path, or with
 * `source`. */
sw_status sw_json_read(json_t **out, sw_arena *arena, const char *path, sw_error *err);
sw_status sw_json_parse(json_t **out, sw_arena *arena, sw_bytes text, const char *source,
                        sw_error *err);

/* Requires the keys "format" and "version" to name a file that this release reads. */
sw_status sw_json_check_format(const json_t *root, const char *format, int newest, sw_error *err);

/* Requires an object whose keys are all among the NULL-terminated `known`. */
sw_status sw_json_check_keys(json_t *object, const char *const *known, sw_error *err);

typedef enum { SW_OPTIONAL, SW_REQUIRED } sw_presence;

/* An optional key that is absent or null leaves *out alone. JSON_TRUE stands for any boolean,
 * and JSON_REAL for any number. */
sw_status sw_json_get(json_t **out, const json_t *object, const char *key, json_type type,
                      sw_presence presence, sw_error *err);
sw_status sw_json_get_string(const char **out, const json_t *object, const char *key,
                             sw_presence presence, sw_error *err);
sw_status sw_json_get_number(double *out, const json_t *object, const char *key, double least,
                             double most, sw_presence presence, sw_error *err);
sw_status sw_json_get_integer(int64_t *out, const json_t *object, const char *key, int64_t least,
                              int64_t most, sw_presence presence, sw_error *err);
sw_status sw_json_get_strings(sw_strings *out, sw_arena *arena, const json_t *object,
                              const char *key, sw_error *err);

#endif
