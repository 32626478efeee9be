#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_COLUMNS = 12 };

/* Makes the text `size` bytes longer, and returns where those go. */
static char *extend(sw_text *text, size_t size)
{
    const size_t needed = text->length + size + 1;
    if (!text->at || needed > text->capacity) {
        text->capacity = needed + text->length;
        char *larger = SW_NEW(text->arena, char, text->capacity);
        text->at = text->at ? memcpy(larger, text->at, text->length) : larger;
    }
    text->length += size;
    text->at[text->length] = '\0';
    return text->at + text->length - size;
}

void sw_text_add_bytes(sw_text *text, const void *bytes, size_t size)
{
    memcpy(extend(text, size), bytes, size);
}

static void add_formatted(sw_text *text, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    int measured = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (measured < 0)
        sw_arena_exhausted(text->arena);
    vsnprintf(extend(text, (size_t)measured), (size_t)measured + 1, format, args);
}

void sw_text_add(sw_text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_formatted(text, format, args);
    va_end(args);
}

const char *sw_text_string(const sw_text *text)
{
    return text->at ? text->at : "";
}

char *sw_format(sw_arena *arena, const char *format, ...)
{
    sw_text text = {.arena = arena};
    va_list args;
    va_start(args, format);
    add_formatted(&text, format, args);
    va_end(args);
    return text.at;
}

sw_strings sw_split(sw_arena *arena, const char *string, char separator)
{
    sw_strings pieces = {0};
    if (!string[strspn(string, " \t")])
        return pieces;
    for (const char *start = string;;) {
        const char *stop = start + strcspn(start, (char[]){separator, '\0'}), *end = stop;
        while (start < end && isspace((unsigned char)*start))
            start++;
        while (end > start && isspace((unsigned char)end[-1]))
            end--;
        size_t length = (size_t)(end - start);
        SW_PUSH(arena, pieces, memcpy(SW_NEW(arena, char, length + 1), start, length));
        if (!*stop)
            return pieces;
        start = stop + 1;
    }
}

const char *sw_join(sw_arena *arena, const sw_strings *strings, const char *separator)
{
    sw_text text = {.arena = arena};
    for (int i = 0; i < strings->count; i++)
        sw_text_add(&text, "%s%s", i ? separator : "", strings->at[i]);
    return sw_text_string(&text);
}

const char *sw_shell_word(sw_arena *arena, const char *string)
{
    sw_text quoted = {.arena = arena};
    bool is_plain = *string;
    for (const char *at = string; *at; at++) {
        is_plain &= isalnum((unsigned char)*at) || strchr("_-./:@+,", *at);
        sw_text_add(&quoted, *at == '\'' ? "'\\%c'" : "%c", *at);
    }
    return is_plain ? string : sw_format(arena, "'%s'", sw_text_string(&quoted));
}

const char *sw_shell_path(sw_arena *arena, const char *path)
{
    return sw_shell_word(arena, *path == '-' ? sw_format(arena, "./%s", path) : path);
}

bool sw_starts_with(const char *string, const char *prefix)
{
    return !strncmp(string, prefix, strlen(prefix));
}

bool sw_ends_with(const char *string, const char *suffix)
{
    size_t length = strlen(string), tail = strlen(suffix);
    return length >= tail && !strcmp(string + length - tail, suffix);
}

static const char *after_line(const char *line)
{
    line += strcspn(line, "\n");
    return line + (*line != '\0');
}

static bool has_cells(const char *line)
{
    return line[strcspn(line, "\t\n")] == '\t';
}

/* Widens `widths` to hold the line's cells; with `out`, also writes them. */
static void lay_line(sw_text *out, const char *cell, int *widths)
{
    for (int column = 0;; column = SW_MIN(column + 1, MAX_COLUMNS - 1)) {
        bool right = *cell == '\r';
        cell += right;
        int length = (int)strcspn(cell, "\t\n");
        bool last = cell[length] != '\t';
        if (right || !last)
            widths[column] = SW_MAX(widths[column], length);
        int width = right ? widths[column] : last ? 0 : -widths[column];
        if (out)
            sw_text_add(out, "%*.*s%s", width, length, cell, last ? "" : "  ");
        if (last)
            break;
        cell += length + 1;
    }
    while (out && out->length && out->at[out->length - 1] == ' ')
        out->length--;
    if (out)
        sw_text_add(out, "\n");
}

const char *sw_align_columns(sw_arena *arena, const char *lines)
{
    sw_text out = {.arena = arena};
    while (*lines) {
        int widths[MAX_COLUMNS] = {0};
        const char *end = lines;
        for (; has_cells(end); end = after_line(end))
            lay_line(NULL, end, widths);
        do {
            lay_line(&out, lines, widths);
            lines = after_line(lines);
        } while (lines < end);
    }
    return sw_text_string(&out);
}
