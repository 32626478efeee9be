#include "cost/nccl_tests.h"

#include <string.h>

#include "base/units.h"

#define TITLE "Collective test starting:"
enum { UNKNOWN = -1 };

typedef struct {
    int kind, ranks;
    sw_strings hosts;
    int time_column; /* 0 before the table's heading */
    bool is_split;   /* into groups of ranks, by NCCL_TESTS_SPLIT */
} test;

static int kind_named_in(const char *text)
{
    for (int kind = SW_TIMED_ALL_REDUCE; kind < SW_TIMED_KINDS; kind++)
        if (strstr(text, sw_timed_kind_names[kind]))
            return kind;
    return strstr(text, "alltoall") ? SW_TIMED_ALL_TO_ALL : UNKNOWN;
}

/* Ends with a NULL, which is not counted. */
static sw_strings words_of(sw_arena *arena, const char *line)
{
    sw_strings words = {0};
    for (line += strspn(line, "# \t\r"); *line; line += strspn(line, " \t\r")) {
        const size_t length = strcspn(line, " \t\r");
        SW_PUSH(arena, words, sw_format(arena, "%.*s", (int)length, line));
        line += length;
    }
    SW_PUSH(arena, words, NULL);
    words.count--;
    return words;
}

static int place_of(const sw_strings *words, const char *word)
{
    for (int i = 0; i < words->count; i++)
        if (!strcmp(words->at[i], word))
            return i;
    return UNKNOWN;
}

/* "Rank 0 Group 0 Pid 7 on HOST device 0 ..." */
static void read_rank(test *t, sw_arena *arena, const sw_strings *words)
{
    const int on = place_of(words, "on"), group = place_of(words, "Group");
    if (on == UNKNOWN || on + 1 == words->count)
        return;
    if (t->time_column)
        *t = (test){t->kind};
    t->ranks++;
    t->is_split |= group != UNKNOWN && group < on && strcmp(words->at[group + 1], "0") != 0;
    if (place_of(&t->hosts, words->at[on + 1]) == UNKNOWN)
        SW_PUSH(arena, t->hosts, words->at[on + 1]);
}

static sw_status read_result(sw_timings *timings, sw_arena *arena, const test *t,
                             const sw_strings *words, sw_error *err)
{
    double bytes, microseconds;
    if (!t->time_column || words->count <= t->time_column || !sw_parse_real(&bytes, words->at[0]) ||
        !sw_parse_real(&microseconds, words->at[t->time_column]) || bytes == 0)
        return SW_OK; /* NCCL's own messages come between the rows */
    if (t->kind == UNKNOWN)
        return sw_fail(err, SW_EINPUT,
                       "the test must be all_reduce, all_gather, reduce_scatter or alltoall; "
                       "if the output does not say which, put that in the file's name");
    if (!t->ranks || t->is_split)
        return sw_fail(err, SW_EINPUT, "the ranks must be listed before the table, in one group");
    if (!(bytes > 0 && bytes < 0x1p62 && microseconds > 1e-3 && microseconds < 1e10))
        return sw_fail(err, SW_EINPUT, "the size or the time is out of range");
    SW_PUSH(arena, timings->rows,
            sw_collective_timing(arena, (sw_timed_kind)t->kind, t->ranks, t->hosts.count, bytes,
                                 microseconds / 1e6));
    return SW_OK;
}

sw_status sw_read_nccl_tests(sw_timings *timings, sw_arena *arena, const char *text,
                             const char *path, sw_error *err)
{
    const int before = timings->rows.count;
    test t = {kind_named_in(sw_path_name(path))};
    for (int number = 1; *text; number++) {
        const size_t length = strcspn(text, "\n");
        const char *line = sw_format(arena, "%.*s", (int)length, text);
        const sw_strings words = words_of(arena, line);
        text += length + (text[length] != 0);
        if (strstr(line, TITLE))
            t = (test){kind_named_in(line)};
        else if (place_of(&words, "Rank") == 0)
            read_rank(&t, arena, &words);
        else if (place_of(&words, "size") == 0)
            t.time_column = SW_MAX(place_of(&words, "time"), 0);
        else
            SW_TRY_AT(read_result(timings, arena, &t, &words, err), err, "%s:%d", path, number);
    }
    if (timings->rows.count == before)
        return sw_fail(err, SW_EINPUT, "%s is neither a timings file nor a table of nccl-tests",
                       path);
    return SW_OK;
}
