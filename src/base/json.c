#include "base/json.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

enum { LARGEST_FILE = 1 << 26, DUMP_FLAGS = JSON_ENCODE_ANY | JSON_REAL_PRECISION(SW_JSON_DIGITS) };

static void release(void *value)
{
    json_decref(value);
}

json_t *sw_json_own(sw_arena *arena, json_t *value)
{
    if (!value)
        sw_arena_exhausted(arena);
    sw_arena_defer(arena, release, value);
    return value;
}

json_t *sw_json_set(sw_arena *arena, json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value))
        sw_arena_exhausted(arena);
    return value;
}

json_t *sw_json_append(sw_arena *arena, json_t *array, json_t *value)
{
    if (json_array_append_new(array, value))
        sw_arena_exhausted(arena);
    return value;
}

json_t *sw_json_number(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *sw_json_string(sw_arena *arena, const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    char *ascii = sw_format(arena, "%s", text);
    for (char *c = ascii; *c; c++)
        if (*c & 0x80)
            *c = '?';
    return json_string(ascii);
}

json_t *sw_json_strings(sw_arena *arena, const sw_strings *strings)
{
    json_t *array = sw_json_own(arena, json_array());
    for (int i = 0; i < strings->count; i++)
        sw_json_append(arena, array, sw_json_string(arena, strings->at[i]));
    return json_incref(array);
}

const char *sw_json_inline(sw_arena *arena, const json_t *value)
{
    size_t size = json_dumpb(value, NULL, 0, DUMP_FLAGS);
    char *dump = SW_NEW(arena, char, size + 1);
    if (!size || json_dumpb(value, dump, size, DUMP_FLAGS) != size)
        sw_arena_exhausted(arena);
    return dump;
}

static void add_inline(sw_text *text, const json_t *value)
{
    sw_text_add(text, "%s", sw_json_inline(text->arena, value));
}

static void add_indented(sw_text *text, json_t *value, int level, int depth)
{
    bool object = json_is_object(value);
    size_t count = object ? json_object_size(value) : json_array_size(value);
    if (level == depth || !count) {
        add_inline(text, value);
        return;
    }
    void *member = json_object_iter(value);
    sw_text_add(text, object ? "{" : "[");
    for (size_t i = 0; i < count; i++, member = json_object_iter_next(value, member)) {
        sw_text_add(text, "%s\n%*s", i ? "," : "", 2 * level + 2, "");
        if (object) {
            add_inline(text, sw_json_own(text->arena, json_string(json_object_iter_key(member))));
            sw_text_add(text, ": ");
        }
        add_indented(text, object ? json_object_iter_value(member) : json_array_get(value, i),
                     level + 1, depth);
    }
    sw_text_add(text, "\n%*s%s", 2 * level, "", object ? "}" : "]");
}

const char *sw_json_text(sw_arena *arena, json_t *value, int depth)
{
    sw_text text = {.arena = arena};
    add_indented(&text, value, 0, depth);
    sw_text_add(&text, "\n");
    return text.at;
}

/* A hint for a common syntax error. Jansson's position is just past the token that it stopped
 * at. */
static const char *advice_for(const json_error_t *problem, sw_bytes text)
{
    size_t at = SW_MIN((size_t)problem->position, text.size);
    const int last = at ? text.at[--at] : 0;
    while (at && isspace(text.at[at - 1]))
        at--;
    if (json_error_code(problem) == json_error_premature_end_of_input)
        return "; it may be truncated";
    if (last == '/' || last == '#')
        return "; JSON has no comments";
    return (last == '}' || last == ']') && at && text.at[at - 1] == ','
               ? "; remove the comma before it"
               : "";
}

sw_status sw_json_parse(json_t **out, sw_arena *arena, sw_bytes text, const char *source,
                        sw_error *err)
{
    json_error_t problem;
    if (text.size > LARGEST_FILE)
        return sw_fail(err, SW_EINPUT, "%s: it is larger than the limit of %d MiB", source,
                       LARGEST_FILE >> 20);
    SW_TRY(sw_decode_text(&text, arena, source, "valid JSON", err));
    if (strspn((const char *)text.at, " \t\r\n") == text.size)
        return sw_fail(err, SW_EINPUT, "%s: the file is empty", source);
    json_t *root = json_loadb((const char *)text.at, text.size, JSON_REJECT_DUPLICATES, &problem);
    if (!root && *problem.text && json_error_code(&problem) != json_error_out_of_memory)
        return sw_fail(err, SW_EINPUT, "%s:%d:%d: not valid JSON: %s%s", source, problem.line,
                       problem.column, problem.text, advice_for(&problem, text));
    *out = sw_json_own(arena, root);
    return SW_OK;
}

sw_status sw_json_read(json_t **out, sw_arena *arena, const char *path, sw_error *err)
{
    sw_bytes bytes;
    SW_TRY(sw_file_read(&bytes, arena, path, LARGEST_FILE, err));
    return sw_json_parse(out, arena, bytes, path, err);
}

/* A key that is missing is most often there, misspelt. */
static const char *misspelling_of(const json_t *object, const char *key)
{
    json_t *own = (json_t *)object; /* Jansson's iterators change nothing, but are not const */
    for (void *at = json_object_iter(own); at; at = json_object_iter_next(own, at))
        if (strcmp(json_object_iter_key(at), key) != 0 &&
            sw_nearest_word(json_object_iter_key(at), (const char *[]){key, NULL}))
            return json_object_iter_key(at);
    return NULL;
}

sw_status sw_json_check_format(const json_t *root, const char *format, int newest, sw_error *err)
{
    const char *named = json_string_value(json_object_get(root, "format"));
    int64_t version = 0;
    for (const char *const *key = (const char *[]){"format", "version", NULL}; *key; key++)
        if (!json_object_get(root, *key) && misspelling_of(root, *key))
            return sw_fail(err, SW_EINPUT, "unknown key '%.200s'; did you mean '%s'?",
                           misspelling_of(root, *key), *key);
    if (!named || strcasecmp(named, format) != 0)
        return sw_fail(err, SW_EINPUT, "expected an object with \"format\": \"%s\"%s%.200s%s",
                       format, named ? ", not \"" : "", named ? named : "", named ? "\"" : "");
    SW_TRY(sw_json_get_integer(&version, root, "version", 1, INT32_MAX, SW_REQUIRED, err));
    if (version > newest)
        return sw_fail(err, SW_EINPUT,
                       "version %" PRId64 " needs a newer Shardwright (this one reads up to %d)",
                       version, newest);
    return SW_OK;
}

sw_status sw_json_check_keys(json_t *object, const char *const *known, sw_error *err)
{
    if (!json_is_object(object))
        return sw_fail(err, SW_EINPUT, "expected an object");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        int index = sw_word_index(key, known);
        if (index < 0 || strcmp(key, known[index]) != 0)
            return sw_fail_unknown(err, "key", key, known);
    }
    return SW_OK;
}

sw_status sw_json_get(json_t **out, const json_t *object, const char *key, json_type type,
                      sw_presence presence, sw_error *err)
{
    static const char *const wanted[] = {[JSON_OBJECT] = "an object",
                                         [JSON_ARRAY] = "a list",
                                         [JSON_STRING] = "a string",
                                         [JSON_REAL] = "a number",
                                         [JSON_TRUE] = "true or false"};
    json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value))
        return presence == SW_OPTIONAL ? SW_OK : sw_fail(err, SW_EINPUT, "'%s' is missing", key);
    json_type found = json_is_number(value)    ? JSON_REAL
                      : json_is_boolean(value) ? JSON_TRUE
                                               : json_typeof(value);
    if (found != type)
        return sw_fail(err, SW_EINPUT, "'%s' must be %s", key, wanted[type]);
    *out = value;
    return SW_OK;
}

sw_status sw_json_get_string(const char **out, const json_t *object, const char *key,
                             sw_presence presence, sw_error *err)
{
    json_t *value = NULL;
    SW_TRY(sw_json_get(&value, object, key, JSON_STRING, presence, err));
    if (value)
        *out = json_string_value(value);
    return SW_OK;
}

sw_status sw_json_get_number(double *out, const json_t *object, const char *key, double least,
                             double most, sw_presence presence, sw_error *err)
{
    json_t *value = NULL;
    SW_TRY(sw_json_get(&value, object, key, JSON_REAL, presence, err));
    if (!value)
        return SW_OK;
    const double number = json_number_value(value);
    if (number < least || number > most)
        return sw_fail(err, SW_EINPUT, "'%s' is %g, but must be from %g to %g", key, number, least,
                       most);
    *out = number;
    return SW_OK;
}

sw_status sw_json_get_integer(int64_t *out, const json_t *object, const char *key, int64_t least,
                              int64_t most, sw_presence presence, sw_error *err)
{
    json_t *value = NULL;
    SW_TRY(sw_json_get(&value, object, key, JSON_REAL, presence, err));
    if (!value)
        return SW_OK;
    double number = json_number_value(value);
    if (number != floor(number))
        return sw_fail(err, SW_EINPUT, "'%s' is %g, but must be a whole number", key, number);
    bool exact = json_is_integer(value), held = exact || fabs(number) < 0x1p63;
    int64_t whole = exact ? json_integer_value(value) : held ? (int64_t)number : 0;
    if (!held || whole < least || whole > most)
        return sw_fail(err, SW_EINPUT, "'%s' is %.15g, but must be from %" PRId64 " to %" PRId64,
                       key, number, least, most);
    *out = whole;
    return SW_OK;
}

sw_status sw_json_get_strings(sw_strings *out, sw_arena *arena, const json_t *object,
                              const char *key, sw_error *err)
{
    json_t *array = NULL;
    SW_TRY(sw_json_get(&array, object, key, JSON_ARRAY, SW_OPTIONAL, err));
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *item = json_string_value(json_array_get(array, i));
        if (!item)
            return sw_fail(err, SW_EINPUT, "'%s' must be a list of strings", key);
        SW_PUSH(arena, *out, item);
    }
    return SW_OK;
}
