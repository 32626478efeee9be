/* text.h - strings that live in an arena. */
#ifndef SW_BASE_TEXT_H
#define SW_BASE_TEXT_H

#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

typedef SW_VEC(const char *) sw_strings;

/* Starts as {.arena = arena}. */
typedef struct {
    sw_arena *arena;
    char *at;
    size_t length, capacity;
} sw_text;

void sw_text_add(sw_text *text, const char *format, ...) SW_PRINTF(2, 3);
void sw_text_add_bytes(sw_text *text, const void *bytes, size_t size);
const char *sw_text_string(const sw_text *text);

char *sw_format(sw_arena *arena, const char *format, ...) SW_PRINTF(2, 3);

/* The pieces between separators, without surrounding spaces. Blank text has none. */
sw_strings sw_split(sw_arena *arena, const char *string, char separator);
const char *sw_join(sw_arena *arena, const sw_strings *strings, const char *separator);

/* The string as one word of a POSIX shell; and a path likewise, which is not taken for a flag. */
const char *sw_shell_word(sw_arena *arena, const char *string);
const char *sw_shell_path(sw_arena *arena, const char *path);

bool sw_starts_with(const char *string, const char *prefix);
bool sw_ends_with(const char *string, const char *suffix);

/* Lines up the tab-separated cells of consecutive lines. A cell that begins with '\r' is set
 * flush right. Lines without a tab pass through, and end a table. */
const char *sw_align_columns(sw_arena *arena, const char *lines);

#endif
