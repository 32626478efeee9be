/* A launcher may put a label or a time before each line, so a line is known by the words in it. */
#include "cost/nccl_tests.h"

#include <ctype.h>
#include <string.h>

#include "base/map.h"
#include "base/units.h"

#define SPACES " \t\xc2\xa0" /* text from a web page has spaces that do not break */

/* Only NCCL's own messages are longer. */
enum { UNKNOWN = -1, LONGEST_LINE = 1024 };

typedef struct {
    int kind, ranks;
    int64_t last_rank;
    bool is_split; /* into groups of ranks, by NCCL_TESTS_SPLIT */
    bool has_heading, has_root;
    sw_map hosts; /* its arena is NULL before the first rank */
} test;

typedef struct {
    char text[LONGEST_LINE];
    const char *word[LONGEST_LINE / 2];
    int count;
} line;

static int kind_named_in(const char *text)
{
    for (int kind = SW_TIMED_ALL_REDUCE; kind < SW_TIMED_KINDS; kind++)
        if (strstr(text, sw_timed_kind_names[kind]))
            return kind;
    return strstr(text, "alltoall") ? SW_TIMED_ALL_TO_ALL : UNKNOWN;
}

static void split_words(line *l)
{
    char *rest;
    l->count = 0;
    for (const char *at = strtok_r(l->text, SPACES, &rest); at; at = strtok_r(NULL, SPACES, &rest))
        l->word[l->count++] = at;
}

static const char *word_at(const line *l, int place)
{
    return place < l->count ? l->word[place] : "";
}

static int place_of(const line *l, const char *word)
{
    for (int i = 0; i < l->count; i++)
        if (!strcmp(l->word[i] + (*l->word[i] == '#'), word))
            return i;
    return UNKNOWN;
}

static void start_test(test *t, int kind)
{
    if (t->hosts.arena)
        sw_arena_free(t->hosts.arena);
    *t = (test){kind};
}

/* "Rank 0 Group 0 Pid 7 on HOST device 0 ..." */
static sw_status read_rank(test *t, sw_arena *arena, const line *l, sw_error *err)
{
    const int group = place_of(l, "Group");
    const char *host = word_at(l, place_of(l, "on") + 1);
    int64_t rank;
    SW_TRY_AT(
        sw_parse_integer(&rank, word_at(l, place_of(l, "Rank") + 1), 0, SW_MAX_DEVICES - 1, err),
        err, "the rank");
    if (t->has_heading)
        start_test(t, t->kind);
    if (t->ranks++ == SW_MAX_DEVICES)
        return sw_fail(err, SW_EINPUT, "a test has at most %d ranks", SW_MAX_DEVICES);
    if (!t->hosts.arena)
        t->hosts.arena = sw_arena_child(arena);
    t->last_rank = SW_MAX(t->last_rank, rank);
    t->is_split |= group != UNKNOWN && strcmp(word_at(l, group + 1), "0") != 0;
    sw_map_add_name(&t->hosts, host, NULL);
    return SW_OK;
}

/* Where a row's size, count and type start. A row that is commented out has none. */
static int start_of_row(const line *l)
{
    static const char *const types[] = {"int",    "uint",   "half", "float",
                                        "double", "bfloat", "f8",   "fp8"};
    for (int i = 0; i + 2 < l->count && *l->word[i] != '#'; i++)
        if (isdigit((unsigned char)*l->word[i]) && isdigit((unsigned char)*l->word[i + 1]))
            for (int type = 0; type < SW_COUNT(types); type++)
                if (sw_starts_with(l->word[i + 2], types[type]))
                    return i;
    return UNKNOWN;
}

static sw_status check_test(const test *t, sw_error *err)
{
    if (t->kind == UNKNOWN)
        return sw_fail(err, SW_EINPUT,
                       "the test must be all_reduce, all_gather, reduce_scatter or alltoall; "
                       "if the output does not say which, put that in the file's name");
    if (!t->ranks || t->is_split)
        return sw_fail(err, SW_EINPUT, "the ranks must be listed before the table, in one group");
    if (t->ranks != t->last_rank + 1)
        return sw_fail(err, SW_EINPUT, "%d ranks are listed, numbered up to %d; %s", t->ranks,
                       (int)t->last_rank,
                       t->ranks > t->last_rank
                           ? "each process ran a test of its own, so build nccl-tests with MPI=1"
                           : "keep every rank's line");
    return SW_OK;
}

static sw_status read_row(sw_timings *timings, sw_arena *arena, const test *t, const line *l,
                          sw_error *err)
{
    const int start = start_of_row(l);
    double bytes, microseconds, bandwidth;
    if (start == UNKNOWN || !t->has_heading)
        return SW_OK;
    /* The reduction's column may be absent, or blank. */
    const int column = start + 3 + !!isalpha((unsigned char)*word_at(l, start + 3)) + t->has_root;
    const char *size = l->word[start], *time = word_at(l, column);
    if (!sw_parse_real(&bytes, size) || (isdigit((unsigned char)*time) && strchr(time, ',')))
        return sw_fail(
            err, SW_EINPUT,
            "the size '%s' or the time '%s' is ambiguous; keep them as they were printed", size,
            time);
    /* A message may break into a row, and a copy may end inside its time. */
    if (bytes == 0 || !sw_parse_real(&microseconds, time) ||
        !sw_parse_real(&bandwidth, word_at(l, column + 1)))
        return SW_OK;
    SW_TRY(check_test(t, err));
    if (!(bytes >= 1 && bytes < 0x1p62 && microseconds > 1e-3 && microseconds < 1e10))
        return sw_fail(err, SW_EINPUT, "the size or the time is out of range");
    return sw_timings_add(timings, arena,
                          sw_collective_timing(arena, (sw_timed_kind)t->kind, t->ranks,
                                               t->hosts.keys.count, bytes, microseconds / 1e6),
                          err);
}

static sw_status read_line(sw_timings *timings, sw_arena *arena, test *t, const line *l,
                           sw_error *err)
{
    const int title = place_of(l, "Collective");
    if (title != UNKNOWN && !strcmp(word_at(l, title + 2), "starting:")) {
        start_test(t, kind_named_in(word_at(l, title + 3)));
        return SW_OK;
    }
    if (place_of(l, "Rank") != UNKNOWN && place_of(l, "Pid") != UNKNOWN &&
        place_of(l, "on") != UNKNOWN)
        return read_rank(t, arena, l, err);
    const int size = place_of(l, "size");
    if (size == UNKNOWN || strcmp(word_at(l, size + 1), "count") != 0)
        return read_row(timings, arena, t, l, err);
    t->has_heading = place_of(l, "time") != UNKNOWN;
    t->has_root = place_of(l, "root") != UNKNOWN;
    return SW_OK;
}

sw_status sw_read_nccl_tests(sw_timings *timings, sw_arena *arena, const char *text,
                             const char *path, sw_error *err)
{
    const int before = timings->rows.count;
    test t = {kind_named_in(sw_path_name(path))};
    line l;
    for (int number = 1; *text; number++) {
        const size_t length = strcspn(text, "\r\n"), kept = SW_MIN(length, LONGEST_LINE - 1);
        memcpy(l.text, text, kept);
        l.text[kept] = 0;
        text += length;
        text += text[0] == '\r' && text[1] == '\n' ? 2 : text[0] != 0;
        split_words(&l);
        if (l.count)
            SW_TRY_AT(read_line(timings, arena, &t, &l, err), err, "%s:%d", path, number);
    }
    if (timings->rows.count == before)
        return sw_fail(err, SW_EINPUT, "%s is neither a timings file nor a table of nccl-tests",
                       path);
    return SW_OK;
}
