/* Tests arenas, the hash map, strings, error messages, units and JSON values. */
#include <locale.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/map.h"
#include "base/random.h"
#include "base/units.h"
#include "support/check.h"

static void allocations_are_zeroed_aligned_and_apart(void **state)
{
    enum { COUNT = 500 };
    unsigned char *blocks[COUNT];
    size_t sizes[COUNT];
    sw_random random = {1};
    for (int i = 0; i < COUNT; i++) {
        sizes[i] = (size_t)sw_random_below(&random, i % 50 ? 900 : 100000);
        blocks[i] = SW_NEW(*state, unsigned char, sizes[i]);
        assert_int_equal((uintptr_t)blocks[i] % alignof(max_align_t), 0);
        for (size_t j = 0; j < sizes[i]; j++)
            assert_int_equal(blocks[i][j], 0);
        memset(blocks[i], 1 + i % 255, sizes[i]);
    }
    for (int i = 0; i < COUNT; i++)
        for (size_t j = 0; j < sizes[i]; j++)
            assert_int_equal(blocks[i][j], 1 + i % 255);
}

static void count_release(void *counter)
{
    ++*(int *)counter;
}

static sw_status ask_too_much(sw_arena *root, void *counter, sw_error *err)
{
    sw_arena *child = sw_arena_child(root);
    sw_arena_defer(child, count_release, counter);
    sw_alloc(child, SIZE_MAX / 2, 4);
    return sw_fail(err, SW_EUNMET, "the allocation returned");
}

static void exhaustion_becomes_a_status_and_leaks_nothing(void **state)
{
    sw_arena *root = sw_arena_root(), *older = sw_arena_child(root);
    sw_error err;
    int released = 0;
    (void)state;
    sw_arena_defer(sw_arena_child(older), count_release, &released);
    CHECK_FAILS(sw_arena_guard(root, ask_too_much, &released, &err), SW_EMACHINE, "out of memory");
    sw_arena_free(older);
    assert_int_equal(released, 1);
    sw_arena_free(root);
    assert_int_equal(released, 2);
    CHECK_FAILS(sw_arena_guard(NULL, ask_too_much, NULL, &err), SW_EMACHINE, "out of memory");
}

static sw_status note_character_size(sw_arena *root, void *size, sw_error *err)
{
    *(size_t *)size = MB_CUR_MAX;
    (void)err;
    sw_arena_exhausted(root);
}

static void a_guard_sets_the_hosts_locale_aside(void **state)
{
    size_t inside = 0;
    sw_error err;
    (void)state;
    locale_t wide = newlocale(LC_ALL_MASK, "C.UTF-8", (locale_t)0);
    if (!wide)
        skip();
    uselocale(wide);
    sw_arena *root = sw_arena_root();
    sw_arena_guard(root, note_character_size, &inside, &err);
    sw_arena_free(root);
    assert_int_equal(inside, 1);
    assert_ptr_equal(uselocale(LC_GLOBAL_LOCALE), wide);
    freelocale(wide);
}

static void a_map_numbers_keys_by_first_appearance(void **state)
{
    enum { KEYS = 3000 };
    int *numbers = SW_NEW(*state, int, KEYS), count = 0;
    sw_map map = {.arena = *state};
    sw_random random = {2};
    for (int round = 0; round < 3 * KEYS; round++) {
        int which = (int)sw_random_below(&random, KEYS);
        const char *key = which ? sw_format(*state, "%*d", which % 20, which) : "";
        bool added, is_new = !numbers[which];
        assert_int_equal(sw_map_find(&map, key, strlen(key)), numbers[which] - 1);
        if (is_new)
            numbers[which] = ++count;
        assert_int_equal(sw_map_add(&map, key, strlen(key), &added), numbers[which] - 1);
        assert_int_equal(added, is_new);
    }
}

static void a_key_keeps_its_parts_apart(void **state)
{
    static const char *const parts[][2] = {{"ab", "c"}, {"a", "bc"}, {"abc", ""}, {"ab", "c"}};
    sw_map map = {.arena = *state};
    sw_key key = {.arena = *state};
    for (int i = 0; i < SW_COUNT(parts); i++) {
        sw_key_add_bytes(&key, parts[i][0], strlen(parts[i][0]));
        sw_key_add_bytes(&key, parts[i][1], strlen(parts[i][1]));
        assert_int_equal(sw_key_finish(&key, &map, NULL), i % 3);
    }
}

static void random_numbers_are_splitmix64(void **state)
{
    sw_random random = {1234567};
    (void)state;
    assert_true(sw_random_bits(&random) == UINT64_C(6457827717110365317));
    assert_true(sw_random_bits(&random) == UINT64_C(3203168211198807973));
}

static void text_splits_joins_and_lines_up(void **state)
{
    sw_strings pieces = sw_split(*state, " a ,, b c,", ',');
    assert_string_equal(sw_join(*state, &pieces, "|"), "a||b c|");
    assert_int_equal(sw_split(*state, "  ", ',').count, 0);
    assert_true(sw_ends_with("a.gz", ".gz") && !sw_ends_with("gz", ".gz"));
    assert_string_equal(sw_align_columns(*state, "title\na\t\r1\tx\nlong\t\r200\t\n\nb\tc"),
                        "title\na       1  x\nlong  200\n\nb  c\n");
}

static void errors_keep_their_cause_and_suggest_a_word(void **state)
{
    static const char *const known[] = {"batch", "sequence", NULL};
    sw_error err;
    sw_error_unknown(&err, "size", "Bach", known);
    sw_error_prefix(&err, "flag %d", 3);
    assert_string_equal(err.message, "flag 3: unknown size 'Bach' (known: batch, sequence); "
                                     "did you mean 'batch'?");
    sw_error_prefix(&err, "%s", sw_format(*state, "%9000s", "a long place"));
    assert_non_null(strstr(err.message, "did you mean"));
    sw_error_unknown(&err, "size", "width", known);
    assert_null(strstr(err.message, "did you mean"));
}

static void quantities_are_read_strictly(void **state)
{
    static const struct {
        const char *text;
        double bytes;
    } good[] = {{"80GiB", 85899345920}, {"80 gb", 80e9}, {"1.5KiB", 1536},
                {"1e9", 1e9},           {"7B", 7},       {"8.2GB", 8.2e9},
                {"4.35MB", 4350000}};
    static const char *const bad[][2] = {
        {"", "positive"},          {"-1GiB", "positive"}, {"nan", "positive"},
        {"GiB", "positive"},       {"inf", "positive"},   {"0x10GiB", "positive"},
        {"1e30", "between"},       {"0.5", "between"},    {"80G", "unknown unit"},
        {"1,5GB", "unknown unit"},
    };
    static const char *const bad_integers[] = {"", "1.0", "8x", "0", "11", "99999999999999999999"};
    double bytes;
    int64_t integer;
    sw_error err;
    (void)state;
    for (int i = 0; i < SW_COUNT(good); i++) {
        CHECK_OK(sw_parse_bytes(&bytes, good[i].text, &err));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (int i = 0; i < SW_COUNT(bad); i++)
        CHECK_FAILS(sw_parse_bytes(&bytes, bad[i][0], &err), SW_EINPUT, bad[i][1]);
    for (int i = 0; i < SW_COUNT(bad_integers); i++)
        CHECK_FAILS(sw_parse_integer(&integer, bad_integers[i], 1, 10, &err), SW_EINPUT, "1 to 10");
    CHECK_OK(sw_parse_integer(&integer, "10", 1, 10, &err));
    CHECK_FAILS(sw_parse_integer(&integer, "-5", 1, 10, &err), SW_EINPUT, "1 to 10");
    assert_int_equal(integer, 10); /* a refusal changes nothing */
}

static void quantities_are_shown_to_three_digits(void **state)
{
    assert_string_equal(sw_show_bytes(*state, 0), "0 B");
    assert_string_equal(sw_show_bytes(*state, 1023), "1023 B");
    assert_string_equal(sw_show_bytes(*state, 1536), "1.50 KiB");
    assert_string_equal(sw_show_bytes(*state, 76 * SW_GIB), "76 GiB");
    assert_string_equal(sw_show_bytes(*state, SW_GIB - 1), "1.00 GiB");
    assert_string_equal(sw_show_seconds(*state, 43.83e-6), "43.8 us");
    assert_string_equal(sw_show_seconds(*state, 0.9999), "1.00 s");
    assert_string_equal(sw_show_seconds(*state, 4321.2), "4321 s");
    assert_string_equal(sw_show_count(*state, 8030261248), "8.03B");
}

static void json_is_indented_to_a_depth(void **state)
{
    json_t *root = sw_json_own(*state, json_object());
    json_t *rows = sw_json_set(*state, root, "a\"b", json_array());
    sw_strings names = sw_split(*state, "caf\xc3\xa9,caf\xe9", ',');
    sw_json_append(*state, rows, sw_json_strings(*state, &names));
    sw_json_append(*state, rows, json_real(0.1));
    sw_json_set(*state, root, "none", json_object());
    assert_string_equal(sw_json_text(*state, root, 2), "{\n"
                                                       "  \"a\\\"b\": [\n"
                                                       "    [\"caf\xc3\xa9\", \"caf?\"],\n"
                                                       "    0.1\n"
                                                       "  ],\n"
                                                       "  \"none\": {}\n"
                                                       "}\n");
}

static void json_reads_name_the_key(void **state)
{
    json_t *root = sw_json_own(
        *state, json_loads("{\"half\": 0.5, \"big\": 1e3, \"none\": null, \"list\": [\"a\", 1],"
                           " \"top\": 9223372036854775807, \"odd\": 9007199254740993}",
                           0, NULL));
    int64_t integer = 7;
    const char *string;
    sw_strings strings = {0};
    sw_error err;
    CHECK_OK(sw_json_get_integer(&integer, root, "none", 0, 9, SW_OPTIONAL, &err));
    assert_int_equal(integer, 7);
    CHECK_OK(sw_json_get_integer(&integer, root, "big", 0, 1000, SW_REQUIRED, &err));
    assert_int_equal(integer, 1000);
    CHECK_OK(sw_json_get_integer(&integer, root, "odd", 0, INT64_MAX, SW_REQUIRED, &err));
    assert_int_equal(integer, 9007199254740993);
    CHECK_OK(sw_json_get_integer(&integer, root, "top", 0, INT64_MAX, SW_REQUIRED, &err));
    assert_int_equal(integer, INT64_MAX);
    CHECK_FAILS(sw_json_get_integer(&integer, root, "big", 0, 9, SW_OPTIONAL, &err), SW_EINPUT,
                "'big' is 1000, but must be from 0 to 9");
    CHECK_FAILS(sw_json_get_integer(&integer, root, "half", 0, 9, SW_OPTIONAL, &err), SW_EINPUT,
                "'half' is 0.5, but must be a whole number");
    CHECK_FAILS(sw_json_get_string(&string, root, "none", SW_REQUIRED, &err), SW_EINPUT,
                "'none' is missing");
    CHECK_FAILS(sw_json_get_string(&string, root, "big", SW_OPTIONAL, &err), SW_EINPUT,
                "'big' must be a string");
    CHECK_FAILS(sw_json_get_strings(&strings, *state, root, "list", &err), SW_EINPUT,
                "'list' must be a list of strings");
    CHECK_FAILS(sw_json_check_keys(root, (const char *[]){"Half", NULL}, &err), SW_EINPUT,
                "unknown key 'half'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(allocations_are_zeroed_aligned_and_apart),
        ARENA_TEST(exhaustion_becomes_a_status_and_leaks_nothing),
        ARENA_TEST(a_guard_sets_the_hosts_locale_aside),
        ARENA_TEST(a_map_numbers_keys_by_first_appearance),
        ARENA_TEST(a_key_keeps_its_parts_apart),
        ARENA_TEST(random_numbers_are_splitmix64),
        ARENA_TEST(text_splits_joins_and_lines_up),
        ARENA_TEST(errors_keep_their_cause_and_suggest_a_word),
        ARENA_TEST(quantities_are_read_strictly),
        ARENA_TEST(quantities_are_shown_to_three_digits),
        ARENA_TEST(json_is_indented_to_a_depth),
        ARENA_TEST(json_reads_name_the_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
