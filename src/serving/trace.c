#include "serving/trace.h"

#include <csv.h>
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/units.h"

#define LARGEST_FILE ((size_t)2 << 30)
#define LATEST_TIME 1e11 /* seconds; a clock's milliseconds since 1970 are more */

enum { TIME, PROMPT, OUTPUT, COLUMNS, ABSENT = -1 };
enum { LONGEST_FIELD = 64, MOST_TITLE_ROWS = 20, LONGEST_ROW = 1 << 24 };

/* In lower case, and with only their letters. They include those of the Azure, BurstGPT, Mooncake
 * and Vidur traces. */
static const char *const *const names[COLUMNS] = {
    (const char *const[]){"times", "timems", "time", "timestamp", "timestamps", "timestampms",
                          "arrival", "arrivedat", NULL},
    (const char *const[]){"inputtokens", "inputlength", "prompttokens", "contexttokens",
                          "requesttokens", "numprefilltokens", NULL},
    (const char *const[]){"outputtokens", "outputlength", "completiontokens", "generatedtokens",
                          "responsetokens", "numdecodetokens", NULL},
};
static const char *const usual_names[COLUMNS] = {"time_s", "input_tokens", "output_tokens"};

typedef struct {
    sw_arena *arena;
    sw_trace *trace;
    sw_error *err;
    sw_status status; /* the first failure */
    int row;

    char heading[COLUMNS][LONGEST_FIELD], field[COLUMNS][LONGEST_FIELD];
    int place[COLUMNS], column, columns; /* `columns` is 0 until the header has been read */
    int repeated, used;                  /* a column that is named twice; the last that has text */
    char separator;
} reader;

static int column_named(const char *name, char letters[LONGEST_FIELD])
{
    int length = 0;
    for (; *name && length + 1 < LONGEST_FIELD; name++)
        if ((unsigned char)*name < 128 && isalpha((unsigned char)*name))
            letters[length++] = (char)tolower(*name);
    letters[length] = 0;
    for (int column = 0; column < COLUMNS; column++)
        if (sw_word_index(letters, names[column]) >= 0)
            return column;
    return ABSENT;
}

/* Mooncake's traces, which alone have these two names, count milliseconds. */
static double time_unit(const reader *r)
{
    return sw_ends_with(r->heading[TIME], "ms") || (!strcmp(r->heading[TIME], "timestamp") &&
                                                    !strcmp(r->heading[PROMPT], "inputlength"))
               ? 1e-3
               : 1;
}

/* Whether the text is digits in groups of three, as in 1,024. */
static bool is_grouped(const char *text, char mark)
{
    const size_t first = strspn(text, "0123456789");
    if (!first || first > 3 || *text == '0' || text[first] != mark)
        return false;
    for (text += first; *text == mark && strspn(text + 1, "0123456789") == 3;)
        text += 4;
    return !*text || (*text != mark && (*text == '.' || *text == ','));
}

/* A number as a spreadsheet writes it. Where fields end in semicolons, a comma marks decimals. */
static bool parse_number(double *out, const reader *r, const char *text, bool is_whole)
{
    char plain[LONGEST_FIELD], *to = plain;
    const char usual = r->separator == ';' ? '.' : ',', other = r->separator == ';' ? ',' : '.';
    const bool has_both = strchr(text, '.') && strchr(text, ',');
    const int group = has_both                              ? *strpbrk(text, ".,")
                      : is_whole && is_grouped(text, usual) ? usual
                      : is_whole && is_grouped(text, other) && !sw_ends_with(text, "000") ? other
                                                                                          : ' ';
    if ((has_both && !is_grouped(text, (char)group)) ||
        (!is_whole && r->separator == ',' && !has_both && is_grouped(text, ',')))
        return false;
    for (; *text; text++) /* the last bytes are of the two spaces that do not break */
        if (*text != group && !strchr(" '\xc2\xa0\xe2\x80\xaf", *text))
            *to++ = (char)(*text == ',' ? '.' : *text);
    *to = 0;
    return sw_parse_real(out, plain) && isfinite(*out);
}

/* ISO 8601, with a space or a T, and perhaps a zone. */
static bool parse_date(double *out, const char *text)
{
    long part[5];
    for (int i = 0; i < SW_COUNT(part); i++) {
        char *end;
        part[i] = strtol(text, &end, 10);
        if (end == text || !*end || !strchr((const char *[]){"-", "-", " T", ":", ":"}[i], *end) ||
            labs(part[i]) > 9999)
            return false;
        text = end + 1;
    }
    const double seconds = sw_take_real(&text), sign = *text == '-' ? -1 : 1;
    double zone = 0;
    if (*text == '+' || *text == '-') {
        char *end;
        const long digits = strtol(text + 1, &end, 10),
                   hours = end - text > 3 ? digits % 10000 / 100 : digits % 100;
        zone = sign * (double)(60 * hours + (*end == ':'      ? strtol(end + 1, &end, 10) % 100
                                             : end - text > 3 ? digits % 100
                                                              : 0));
        text = end;
    }
    /* Days since 1970, in years that start in March. */
    const long year = part[0] - (part[1] <= 2), month = (part[1] + 9) % 12,
               days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 +
                      part[2] - 719469;
    *out = ((double)(1440 * days + 60 * part[3] + part[4]) - zone) * 60 + seconds;
    return !isnan(seconds) && part[0] > 1900 && part[1] >= 1 && part[1] <= 12 &&
           (!*text || !strcmp(text, "Z"));
}

static sw_status add_request(reader *r)
{
    double value[COLUMNS] = {0};
    for (int column = PROMPT; column <= OUTPUT; column++)
        if (!parse_number(&value[column], r, r->field[column], true) || value[column] < 0 ||
            value[column] > SW_MOST_TOKENS || value[column] != floor(value[column]))
            return sw_fail(r->err, SW_EINPUT,
                           "row %d: %s is '%s', but must be a whole number up to %d", r->row,
                           usual_names[column], r->field[column], SW_MOST_TOKENS);
    if (r->trace->has_times && parse_number(&value[TIME], r, r->field[TIME], false))
        value[TIME] *= time_unit(r);
    else if (r->trace->has_times && !parse_date(&value[TIME], r->field[TIME]))
        return sw_fail(
            r->err, SW_EINPUT,
            "row %d: the time '%s' is ambiguous, or no time; write seconds, as in 1250.5, "
            "or a date as in 2024-01-31 09:30:00.25",
            r->row, r->field[TIME]);
    if (fabs(value[TIME]) > LATEST_TIME)
        return sw_fail(
            r->err, SW_EINPUT,
            "row %d: the time '%s' is too large for seconds; for milliseconds, name it time_ms",
            r->row, r->field[TIME]);
    if (r->trace->requests.count == SW_MOST_TRACED)
        return sw_fail(r->err, SW_EINPUT, "it has more than %d requests", SW_MOST_TRACED);
    /* A request that failed is logged with no tokens, and still takes a step. */
    SW_PUSH(r->arena, r->trace->requests,
            (sw_served_request){value[TIME], (int32_t)fmax(value[PROMPT], 1),
                                (int32_t)fmax(value[OUTPUT], 1)});
    return SW_OK;
}

static void start_header(reader *r)
{
    r->repeated = r->place[TIME] = r->place[PROMPT] = r->place[OUTPUT] = ABSENT;
    *r->heading[TIME] = 0;
}

static void note_heading(reader *r, const char *name, int *found)
{
    char letters[LONGEST_FIELD];
    if ((*found = column_named(name, letters)) == ABSENT)
        return;
    if (r->place[*found] != ABSENT)
        r->repeated = *found;
    r->place[*found] = r->column;
    memcpy(r->heading[*found], letters, sizeof letters);
}

static sw_status accept_header(reader *r)
{
    if (r->repeated != ABSENT)
        return sw_fail(r->err, SW_EINPUT, "row %d: two columns could be %s; remove one", r->row,
                       usual_names[r->repeated]);
    r->trace->has_times = r->place[TIME] != ABSENT;
    return SW_OK;
}

static void on_field(void *text, size_t size, void *context)
{
    reader *r = context;
    const char *field = size ? text : "";
    int column;
    while (size && field[size - 1] == ' ')
        size--;
    for (; size && *field == ' '; size--)
        field++;
    if (!r->columns)
        note_heading(r, field, &column);
    for (column = 0; column < COLUMNS && r->columns; column++)
        if (r->place[column] == r->column)
            (void)snprintf(r->field[column], LONGEST_FIELD, "%.*s",
                           (int)SW_MIN(size, LONGEST_FIELD), field);
    r->column++;
    r->used = size ? r->column : r->used;
}

static void on_row(int end, void *context)
{
    reader *r = context;
    (void)end;
    r->row++;
    if (r->status || !r->used) {
        /* nothing more is read after a failure, and a blank row says nothing */
    } else if (r->columns && r->used > r->columns) {
        r->status = sw_fail(r->err, SW_EINPUT, "row %d has %d fields, and the header %d", r->row,
                            r->used, r->columns);
    } else if (r->columns) {
        r->status = add_request(r);
    } else if (r->place[PROMPT] != ABSENT && r->place[OUTPUT] != ABSENT) {
        r->columns = r->column;
        r->status = accept_header(r);
    } else {
        start_header(r);
    }
    r->column = r->used = 0;
    *r->field[TIME] = *r->field[PROMPT] = *r->field[OUTPUT] = 0;
}

static sw_status fail_too_long(int row, sw_error *err)
{
    return sw_fail(err, SW_EINPUT, "row %d is longer than the limit of %d MiB", row,
                   LONGEST_ROW >> 20);
}

static void free_parser(void *parser)
{
    csv_free(parser);
}

/* Stops early if the first rows have no header under this separator. */
static sw_status read_csv(reader *r, sw_arena *scratch, sw_bytes text, char separator)
{
    enum { PIECE = 1 << 12 };
    struct csv_parser *parser = SW_NEW(scratch, struct csv_parser, 1);
    csv_init(parser, CSV_APPEND_NULL);
    sw_arena_defer(scratch, free_parser, parser);
    csv_set_blk_size(parser, PIECE);
    csv_set_delim(parser, (unsigned char)separator);
    r->separator = separator;
    r->row = 0;
    start_header(r);
    for (size_t at = 0, row_start = 0;
         at < text.size && !r->status && (r->columns || r->row < MOST_TITLE_ROWS); at += PIECE) {
        const size_t size = SW_MIN(text.size - at, PIECE);
        const int row = r->row;
        if (csv_parse(parser, text.at + at, size, on_field, on_row, r) != size)
            sw_arena_exhausted(scratch);
        row_start = r->row > row ? at + size : row_start;
        if (at + size - row_start > LONGEST_ROW)
            return fail_too_long(r->row + 1, r->err);
    }
    /* A quote that is left open has swallowed the rows after it. */
    csv_set_opts(parser, CSV_APPEND_NULL | (r->columns ? CSV_STRICT | CSV_STRICT_FINI : 0));
    if (!r->status && csv_fini(parser, on_field, on_row, r))
        return sw_fail(r->err, SW_EINPUT, "row %d opens a quote that is never closed", r->row + 1);
    return r->status;
}

static sw_status read_object(reader *r, json_t *object)
{
    const bool had_times = r->trace->has_times;
    const char *key;
    json_t *value;
    start_header(r);
    json_object_foreach(object, key, value)
    {
        int column;
        note_heading(r, key, &column);
        if (column == ABSENT)
            continue;
        char *field = r->field[column];
        if (json_is_string(value))
            (void)snprintf(field, LONGEST_FIELD, "%s", json_string_value(value));
        else
            field[SW_MIN(json_dumpb(value, field, LONGEST_FIELD - 1, JSON_ENCODE_ANY),
                         LONGEST_FIELD - 1)] = 0;
    }
    for (int column = PROMPT; column <= OUTPUT; column++)
        if (r->place[column] == ABSENT)
            return sw_fail(r->err, SW_EINPUT, "row %d has no %s", r->row, usual_names[column]);
    SW_TRY(accept_header(r));
    if (r->trace->requests.count && had_times != r->trace->has_times)
        return sw_fail(r->err, SW_EINPUT, "row %d: either every request has a time, or none",
                       r->row);
    return add_request(r);
}

static sw_status read_json_lines(reader *r, sw_arena *scratch, sw_bytes text)
{
    for (const char *line = (const char *)text.at, *end; *line; line = end + (*end != 0)) {
        json_error_t problem;
        end = line + strcspn(line, "\r\n");
        end += end[0] == '\r' && end[1] == '\n';
        r->row++;
        if (line + strspn(line, " \t\r") >= end)
            continue;
        if (end - line > LONGEST_ROW)
            return fail_too_long(r->row, r->err);
        json_t *object = json_loadb(line, (size_t)(end - line), JSON_REJECT_DUPLICATES, &problem);
        if (!object)
            return sw_fail(r->err, SW_EINPUT, "row %d is not valid JSON: %s", r->row, problem.text);
        sw_arena *own = sw_arena_child(scratch);
        SW_TRY(read_object(r, sw_json_own(own, object)));
        sw_arena_free(own);
    }
    return SW_OK;
}

/* Requests of one time are ordered by their lengths, so that the rows' order changes nothing. */
static int by_arrival(const void *left, const void *right)
{
    const sw_served_request *a = left, *b = right;
    if (a->arrival != b->arrival)
        return a->arrival < b->arrival ? -1 : 1;
    return a->prompt != b->prompt ? a->prompt - b->prompt : a->output - b->output;
}

sw_status sw_trace_read(sw_trace *out, sw_arena *arena, const char *path, sw_error *err)
{
    sw_arena *scratch = sw_arena_child(arena);
    reader r = {arena, out, err};
    sw_bytes text;
    *out = (sw_trace){0};
    SW_TRY(sw_file_read(&text, scratch, path, LARGEST_FILE, err));
    SW_TRY(sw_decode_text(&text, scratch, path, "a trace", err));
    const bool is_json = text.at[strspn((const char *)text.at, " \t\r\n")] == '{';
    if (is_json)
        SW_TRY_AT(read_json_lines(&r, scratch, text), err, "%s", path);
    for (const char *separator = ",;\t|"; *separator && !is_json && !r.columns; separator++)
        SW_TRY_AT(read_csv(&r, scratch, text, *separator), err, "%s", path);
    sw_arena_free(scratch);
    if (!out->requests.count)
        return sw_fail(err, SW_EINPUT, "%s: it has no %s", path,
                       r.columns ? "requests"
                                 : "header, such as time_s,input_tokens,output_tokens");
    qsort(out->requests.at, (size_t)out->requests.count, sizeof *out->requests.at, by_arrival);
    for (int i = out->requests.count - 1; i >= 0; i--)
        out->requests.at[i].arrival -= out->requests.at[0].arrival;
    return SW_OK;
}
