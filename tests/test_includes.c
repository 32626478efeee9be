/* Includes go one way, and no two headers name a type alike. */
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "support/check.h"

/* A folder includes itself and those before it, bar any that begin with a word of `never`. */
static const struct {
    const char *name, *never;
} folders[] = {
    {"base"},
    {"solver/problem"},
    {"solver/presolve"},
    {"solver/minimise"},
    {"solver/lagrange"},
    {"solver/branch"},
    {"solver"},
    {"solver/iopddl"},
    {"layout", "solver"},
    {"graph"},
    {"ops"},
    {"ops/catalog"},
    {"passes"},
    {"import/onnx"},
    {"import/onnx/ops"},
    {"import/onnx/write"},
    {"import/torch"},
    {"import"},
    {"plan", "import"},
    {"spmd"},
    {"verify"},
    {"fuse", "verify"},
    {"cost"},
    {"space"},
    {"frameworks"},
    {"search"},
    {"planner"},
    {"serving"},
    {"cpu/routines", "space frameworks search planner serving"},
    {"cpu/codegen", "space frameworks search planner serving"},
    {"cpu/runtime", "space frameworks search planner serving"},
    {"cpu/runtime/mpi", "space frameworks search planner serving"},
    {"gpu", "cost space frameworks search planner serving cpu"},
    {"report"},
    {"report/summary"},
    {"report/serving"},
    {"export/python"},
    {"export/pytorch", "frameworks"},
    {"export"},
    {"api"},
    {"cli"},
};

enum { MOST_SOURCES = 25 };

/* The place of the folder that holds `path`; or -1. */
static int place_of(const char *path)
{
    const size_t length = (size_t)(sw_path_name(path) - path);
    for (int i = 0; i < SW_COUNT(folders); i++)
        if (length == strlen(folders[i].name) + 1 && sw_starts_with(path, folders[i].name))
            return i;
    return -1;
}

/* `source` is a path under src. */
static bool may_include(sw_arena *arena, const char *source, const char *header, bool quoted)
{
    const int own = place_of(source), other = place_of(header);
    const sw_strings never = sw_split(arena, folders[own].never ? folders[own].never : "", ' ');
    if (strstr(header, ".."))
        return false;
    if (other < 0) /* a system header, the public one, or a neighbour */
        return !quoted || !strchr(header, '/');
    for (int i = 0; i < never.count; i++)
        if (sw_starts_with(header, never.at[i]))
            return false;
    return sw_starts_with(source, "cli/") ? other == own : other <= own;
}

static void the_rule_refuses_what_it_should(void **state)
{
    assert_true(may_include(*state, "layout/a.c", "base/arena.h", true));
    assert_true(may_include(*state, "layout/a.c", "layout/mesh.h", true));
    assert_true(may_include(*state, "base/a.c", "sys/stat.h", false));
    assert_true(may_include(*state, "cli/a.c", "shardwright.h", true));
    assert_true(may_include(*state, "ops/catalog/a.c", "ops/build.h", true));
    assert_false(may_include(*state, "ops/a.c", "ops/catalog/catalog.h", true));
    assert_false(may_include(*state, "layout/a.c", "solver/problem/problem.h", true));
    assert_false(may_include(*state, "base/a.c", "layout/mesh.h", true));
    assert_false(may_include(*state, "base/a.c", "layout/mesh.h", false));
    assert_false(may_include(*state, "base/a.c", "../layout/mesh.h", true));
    assert_false(may_include(*state, "base/a.c", "support/check.h", true));
    assert_false(may_include(*state, "cli/a.c", "base/arena.h", true));
}

/* The files whose names match, at any depth under src. */
static sw_strings find_sources(sw_arena *arena, const char *name)
{
    sw_strings paths = {0};
    for (const char *pattern = "src/"; strlen(pattern) < 16;
         pattern = sw_format(arena, "%s*/", pattern)) {
        glob_t found = {0};
        /* NOLINTNEXTLINE(concurrency-mt-unsafe): the test has one thread */
        glob(sw_format(arena, "%s%s", pattern, name), 0, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++)
            SW_PUSH(arena, paths, sw_format(arena, "%s", found.gl_pathv[i]));
        globfree(&found);
    }
    return paths;
}

static int count_includes(sw_arena *arena, const char *path)
{
    const char *source = path + strlen("src/");
    sw_bytes bytes;
    sw_error err;
    int count = 0;
    if (place_of(source) < 0)
        fail_msg("%s: give the folder a place in the order", path);
    CHECK_OK(sw_file_read(&bytes, arena, path, 1 << 20, &err));
    sw_strings lines = sw_split(arena, (const char *)bytes.at, '\n');
    for (int i = 0; i < lines.count; i++) {
        char opening, header[200];
        if (sscanf(lines.at[i], "# include %c%199[^\">]", &opening, header) != 2)
            continue;
        if (!may_include(arena, source, header, opening == '"'))
            fail_msg("%s:%d: may not include %s", path, i + 1, header);
        count++;
    }
    return count;
}

static void every_source_keeps_the_order(void **state)
{
    const sw_strings paths = find_sources(*state, "*.[ch]");
    int includes = 0;
    for (int i = 0; i < paths.count; i++)
        includes += count_includes(*state, paths.at[i]);
    assert_true(includes > 100);
}

static void no_folder_is_a_flat_floor(void **state)
{
    const sw_strings paths = find_sources(*state, "*.c");
    int count[SW_COUNT(folders)] = {0};
    for (int i = 0; i < paths.count; i++) {
        const int place = place_of(paths.at[i] + strlen("src/"));
        if (place >= 0 && ++count[place] > MOST_SOURCES)
            fail_msg("%s has more than %d sources", folders[place].name, MOST_SOURCES);
    }
    for (int i = 0; i < SW_COUNT(folders); i++)
        assert_true(count[i] > 0);
}

static int add_type_names(sw_map *names, const char *path)
{
    sw_bytes bytes;
    sw_error err;
    int count = 0;
    CHECK_OK(sw_file_read(&bytes, names->arena, path, 1 << 20, &err));
    sw_strings lines = sw_split(names->arena, (const char *)bytes.at, '\n');
    for (int i = 0; i < lines.count; i++) {
        const char *line = lines.at[i], *name = strrchr(line, ' ');
        bool is_new;
        if (!name || !(sw_starts_with(line, "} sw_") || sw_starts_with(line, "typedef ")) ||
            !sw_starts_with(name, " sw_") || strchr(name, '('))
            continue;
        sw_map_add(names, name, strlen(name), &is_new);
        if (!is_new)
            fail_msg("%s:%d: another header has a type%s", path, i + 1, name);
        count++;
    }
    return count;
}

static void any_two_headers_can_meet(void **state)
{
    const sw_strings paths = find_sources(*state, "*.h");
    sw_map names = {.arena = *state};
    int types = 0;
    for (int i = 0; i < paths.count; i++)
        types += add_type_names(&names, paths.at[i]);
    assert_true(types > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(the_rule_refuses_what_it_should),
        ARENA_TEST(every_source_keeps_the_order),
        ARENA_TEST(no_folder_is_a_flat_floor),
        ARENA_TEST(any_two_headers_can_meet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
