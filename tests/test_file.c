/* Tests reading and replacing files, paths, and the messages for bad JSON files. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/json.h"
#include "support/check.h"

/* NOLINTBEGIN(concurrency-mt-unsafe): the test has one thread */

/* Counts the folder's entries, and with `removing` also removes them. */
static int visit_entries(const char *folder, bool removing)
{
    DIR *listing = opendir(folder);
    int count = 0;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        char path[4096];
        if (*entry->d_name == '.')
            continue;
        snprintf(path, sizeof path, "%s/%s", folder, entry->d_name);
        if (removing)
            remove(path);
        count++;
    }
    if (listing)
        closedir(listing);
    return count;
}

static void remove_folder(void *folder)
{
    visit_entries(folder, true);
    rmdir(folder);
}

/* A path in a new folder, which goes with the arena. */
static const char *scratch_path(sw_arena *arena, const char *name)
{
    const char *base = getenv("TMPDIR");
    char *folder = sw_format(arena, "%s/shardwright-XXXXXX", base ? base : P_tmpdir);
    assert_non_null(mkdtemp(folder));
    sw_arena_defer(arena, remove_folder, folder);
    return sw_format(arena, "%s/%s", folder, name);
}

/* NOLINTEND(concurrency-mt-unsafe) */

static const char *file_holding(sw_arena *arena, const char *text)
{
    const char *path = scratch_path(arena, "file");
    sw_error err;
    CHECK_OK(sw_file_replace(arena, path, text, &err));
    return path;
}

static const char *contents(sw_arena *arena, const char *path)
{
    sw_bytes bytes;
    sw_error err;
    CHECK_OK(sw_file_read(&bytes, arena, path, 1 << 24, &err));
    assert_int_equal(strlen((const char *)bytes.at), bytes.size);
    return (const char *)bytes.at;
}

static const char *letters(sw_arena *arena, size_t count)
{
    char *text = SW_NEW(arena, char, count + 1);
    for (size_t i = 0; i < count; i++)
        text[i] = (char)('a' + i * i / 7 % 26);
    return text;
}

static void files_read_back_up_to_the_limit(void **state)
{
    static const size_t sizes[] = {0, 1, (1 << 20) - 1, 1 << 20, (3 << 20) + 1};
    sw_bytes bytes;
    sw_error err;
    for (int i = 0; i < SW_COUNT(sizes); i++) {
        const char *text = letters(*state, sizes[i]), *path = file_holding(*state, text);
        assert_true(!strcmp(contents(*state, path), text));
        CHECK_OK(sw_file_read(&bytes, *state, path, sizes[i], &err));
        if (sizes[i])
            CHECK_FAILS(sw_file_read(&bytes, *state, path, sizes[i] - 1, &err), SW_EINPUT, "limit");
    }
    CHECK_FAILS(sw_file_read(&bytes, *state, "absent", 9, &err), SW_EINPUT, "cannot read 'absent'");
    CHECK_FAILS(sw_file_read(&bytes, *state, "src", 9, &err), SW_EINPUT, "cannot read 'src'");
}

static void gzip_is_expanded_and_checked(void **state)
{
    const char *text = letters(*state, 2000000), *path = scratch_path(*state, "file.gz");
    gzFile stream = gzopen(path, "wb");
    struct stat packed = {0};
    sw_bytes bytes;
    sw_error err;
    assert_true(gzputs(stream, text) > 0 && gzclose(stream) == Z_OK && !stat(path, &packed));
    assert_true(!strcmp(contents(*state, path), text));
    CHECK_FAILS(sw_file_read(&bytes, *state, path, 1000000, &err), SW_EINPUT, "limit");

    FILE *file = fopen(path, "r+b");
    assert_true(file && !fseek(file, -8, SEEK_END) && fputs("sum!", file) >= 0 && !fclose(file));
    CHECK_FAILS(sw_file_read(&bytes, *state, path, 1 << 24, &err), SW_EINPUT, "damaged");
    assert_int_equal(truncate(path, packed.st_size / 2), 0);
    CHECK_FAILS(sw_file_read(&bytes, *state, path, 1 << 24, &err), SW_EINPUT, "truncated");
}

static void a_range_can_lie_past_4_gib(void **state)
{
    const int64_t far = INT64_C(5) << 30;
    const char *path = scratch_path(*state, "sparse");
    char got[8] = "";
    sw_error err;
    FILE *file = fopen(path, "wb");
    assert_true(file && !fseeko(file, far, SEEK_SET) && fputs("weights", file) >= 0);
    assert_int_equal(fclose(file), 0);
    CHECK_OK(sw_file_read_range(got, path, far + 1, 5, &err));
    assert_string_equal(got, "eight");
    CHECK_FAILS(sw_file_read_range(got, path, far + 1, 7, &err), SW_EINPUT, "ends before");
    CHECK_FAILS(sw_file_read_range(got, "absent", 0, 1, &err), SW_EINPUT, "cannot read 'absent'");
}

static void a_failed_write_leaves_the_earlier_file_whole(void **state)
{
    const char *path = file_holding(*state, "earlier"), *text = letters(*state, 100000);
    struct rlimit usual;
    sw_error err;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max}), 0);
    sw_status status = sw_file_replace(*state, path, text, &err);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    CHECK_FAILS(status, SW_EMACHINE, "cannot write");
    assert_string_equal(contents(*state, path), "earlier");
    assert_int_equal(visit_entries(sw_path_beside(*state, path, "."), false), 1);

    CHECK_FAILS(sw_file_replace(*state, sw_path_beside(*state, path, "absent/file"), "", &err),
                SW_EINPUT, "absent/file'");
    CHECK_FAILS(sw_file_replace(*state, sw_path_beside(*state, path, "."), "", &err), SW_EINPUT,
                "cannot write");
}

static void replacing_keeps_links_and_permissions(void **state)
{
    const char *path = file_holding(*state, "earlier"),
               *link = sw_path_beside(*state, path, "link");
    struct stat status;
    sw_error err;
    assert_true(!chmod(path, 0640) && !symlink("file", link));
    CHECK_OK(sw_file_replace(*state, link, "later", &err));
    assert_string_equal(contents(*state, path), "later");
    assert_true(!stat(path, &status) && (status.st_mode & 0777) == 0640);
    assert_true(!lstat(link, &status) && S_ISLNK(status.st_mode));
}

static void paths_lead_from_one_file_to_another(void **state)
{
    assert_string_equal(sw_path_beside(*state, "a/b/model", "data"), "a/b/data");
    assert_string_equal(sw_path_beside(*state, "model", "data"), "data");
    assert_string_equal(sw_path_beside(*state, "a/model", "/data"), "/data");
    assert_string_equal(sw_path_from(*state, "plan", "LICENSE"), "LICENSE");
    assert_string_equal(sw_path_from(*state, "plan", "./src/base/file.c"), "src/base/file.c");
    assert_string_equal(sw_path_from(*state, "src/solver/plan", "src/base/file.c"),
                        "../base/file.c");
    const char *far = scratch_path(*state, "plan");
    assert_true(sw_file_exists(sw_path_beside(*state, far, sw_path_from(*state, far, "LICENSE"))));
}

static void json_files_name_the_place_of_a_mistake(void **state)
{
    static const char *const cases[][2] = {
        {" \r\n", "the file is empty"},
        {"\xef\xbb\xbf", "the file is empty"},
        {"[\n\"caf\xe9\"]", "file:2: not valid JSON: it is not UTF-8 text; save it as UTF-8"},
        {"{\n\"a\": 1,\n}", "file:3:1: not valid JSON"},
        {"[1, \r\n]", "remove the comma"},
        {"{\"a\": 1 // one\n}", "JSON has no comments"},
        {"{\"a\": [1", "it may be truncated"},
        {"{\"a\": 1, \"a\": 2}", "duplicate"},
        {"{\"a\": 1e999}", "not valid JSON"},
        {"\xff\xfe{", "UTF-16"},
    };
    json_t *root;
    sw_error err;
    for (int i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(sw_json_read(&root, *state, file_holding(*state, cases[i][0]), &err), SW_EINPUT,
                    cases[i][1]);
    CHECK_OK(sw_json_read(&root, *state, file_holding(*state, "\xef\xbb\xbf[1]"), &err));
    assert_int_equal(json_array_size(root), 1);
    static const uint8_t wide[][13] = {"\xff\xfe[\0\"\0\xe9\0\"\0]\0",
                                       "\xfe\xff\0[\0\"\0\xe9\0\"\0]"};
    for (int i = 0; i < SW_COUNT(wide); i++) {
        CHECK_OK(
            sw_json_parse(&root, *state, (sw_bytes){wide[i], sizeof wide[i] - 1}, "text", &err));
        assert_string_equal(json_string_value(json_array_get(root, 0)), "\xc3\xa9");
    }
    static const uint8_t unmarked[] = "[\0]\0";
    CHECK_FAILS(sw_json_parse(&root, *state, (sw_bytes){unmarked, 4}, "text", &err), SW_EINPUT,
                "text:1: not valid JSON: it has zero bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(files_read_back_up_to_the_limit),
        ARENA_TEST(gzip_is_expanded_and_checked),
        ARENA_TEST(a_range_can_lie_past_4_gib),
        ARENA_TEST(a_failed_write_leaves_the_earlier_file_whole),
        ARENA_TEST(replacing_keeps_links_and_permissions),
        ARENA_TEST(paths_lead_from_one_file_to_another),
        ARENA_TEST(json_files_name_the_place_of_a_mistake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
