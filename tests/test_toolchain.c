/* Tests the compile cache. A script stands in for the compiler, and counts its runs. It builds the
 * routines as empty files, to save time. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "cpu/codegen/toolchain.h"
#include "support/check.h"

/* NOLINTBEGIN(concurrency-mt-unsafe): the tests have one thread */

static const char counting_compiler[] =
    "#!/bin/sh\n"
    "here=$(dirname \"$0\")\n"
    "for word; do case $word in *.c) source=$word;; esac; output=$word; done\n"
    "echo \"${source##*/}\" >> \"$here/runs\"\n"
    "if [ \"$INTERRUPT\" ]; then\n"
    "    echo half > \"$output\"; mkdir \"$here/once\" && kill -9 \"$INTERRUPT\"; exit 1\n"
    "fi\n"
    "case ${source##*/} in ''|unit-*) ;; *) exec cp \"$here/empty.o\" \"$output\";; esac\n"
    "exec cc \"$@\"\n";

typedef struct {
    sw_arena *arena;
    const char *folder, *cache;
} fixture;

static const char *inside(const fixture *p, const char *name)
{
    return sw_format(p->arena, "%s/%s", p->folder, name);
}

static void run_program(char *const *words)
{
    int status = 1;
    pid_t child = fork();
    if (!child) {
        execvp(words[0], words);
        _exit(1);
    }
    assert_true(waitpid(child, &status, 0) == child && !status);
}

static void remove_folder(void *folder)
{
    run_program((char *[]){"rm", "-r", folder, NULL});
}

static void write_file(const fixture *p, const char *name, const char *text)
{
    sw_error err;
    CHECK_OK(sw_file_replace(p->arena, inside(p, name), text, &err));
    assert_false(chmod(inside(p, name), 0700));
}

static fixture make_fixture(sw_arena *arena)
{
    const char *temporary = getenv("TMPDIR");
    char *folder = sw_format(arena, "%s/sw-XXXXXX", temporary ? temporary : P_tmpdir);
    assert_non_null(mkdtemp(folder));
    sw_arena_defer(arena, remove_folder, folder);
    fixture p = {arena, folder, sw_format(arena, "%s/a b/$(c);'d", folder)};
    write_file(&p, "compiler", counting_compiler);
    write_file(&p, "runs", "");
    write_file(&p, "empty.c", "");
    run_program((char *[]){"cc", "-c", (char *)inside(&p, "empty.c"), "-o",
                           (char *)inside(&p, "empty.o"), NULL});
    setenv("CC", inside(&p, "compiler"), 1);
    setenv("SHARDWRIGHT_CACHE", p.cache, 1);
    unsetenv("SHARDWRIGHT_ISA");
    unsetenv("INTERRUPT");
    return p;
}

static int count_runs(const fixture *p)
{
    sw_bytes bytes;
    sw_error err;
    int lines = 0;
    CHECK_OK(sw_file_read(&bytes, p->arena, inside(p, "runs"), 1 << 20, &err));
    for (size_t i = 0; i < bytes.size; i++)
        lines += bytes.at[i] == '\n';
    return lines;
}

static sw_strings find_in_cache(const fixture *p, const char *pattern)
{
    glob_t found = {0};
    sw_strings paths = {0};
    glob(sw_format(p->arena, "%s/%s", p->cache, pattern), 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        SW_PUSH(p->arena, paths, sw_format(p->arena, "%s", found.gl_pathv[i]));
    globfree(&found);
    return paths;
}

static sw_status load_text(sw_library **out, sw_arena *arena, const char *text, sw_error *err)
{
    static const char caller[] = "int number(void);\nint twice(void) { return 2 * number(); }\n";
    return sw_library_load(out, arena, &(sw_strings){(const char *[]){caller, text}, 2}, err);
}

/* Returns how many units were compiled; or -1 if the library is wrong. */
static int load_number(sw_arena *arena, int number)
{
    sw_library *library;
    sw_error err;
    const char *text = sw_format(arena, "int number(void) { return %d; }\n", number);
    if (load_text(&library, arena, text, &err) != SW_OK ||
        ((int (*)(void))sw_library_function(library, "twice"))() != 2 * number ||
        sw_library_function(library, "thrice"))
        return -1;
    return sw_library_compiled(library);
}

/* Loads in a child process, whose exit status is one more than what load_number returns. */
static pid_t start_loading(sw_arena *arena, int number)
{
    pid_t child = fork();
    if (!child)
        _exit(load_number(arena, number) + 1);
    return child;
}

static int finish_loading(pid_t child)
{
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) - 1 : -WTERMSIG(status);
}

static void only_what_changed_is_compiled(void **state)
{
    fixture p = make_fixture(*state);
    assert_int_equal(load_number(p.arena, 1), 2);
    int cold = count_runs(&p);
    assert_int_equal(load_number(p.arena, 1), 0);
    assert_int_equal(count_runs(&p), cold);
    assert_int_equal(load_number(p.arena, 2), 1);
    assert_int_equal(count_runs(&p), cold + 2);
    assert_int_equal(find_in_cache(&p, "*").count, cold + 2);

    write_file(&p, "compiler", sw_format(p.arena, "%s# upgraded\n", counting_compiler));
    assert_int_equal(load_number(p.arena, 1), 2);
    setenv("CC", sw_format(p.arena, "%s  -DOTHER", inside(&p, "compiler")), 1);
    assert_int_equal(load_number(p.arena, 1), 2);
}

static void a_narrower_path_can_be_chosen(void **state)
{
    static const char text[] = "#include \"vector.h\"\nint number(void) { return SW_LANES; }\n";
    fixture p = make_fixture(*state);
    sw_library *library;
    sw_error err;
    setenv("SHARDWRIGHT_ISA", "portable", 1);
    CHECK_OK(load_text(&library, p.arena, text, &err));
    assert_int_equal(((int (*)(void))sw_library_function(library, "number"))(), 4);
#ifdef __x86_64__
    setenv("SHARDWRIGHT_ISA", "avx2", 1);
    CHECK_OK(load_text(&library, p.arena, text, &err));
    assert_int_equal(((int (*)(void))sw_library_function(library, "number"))(),
                     __builtin_cpu_supports("avx2") ? 8 : 4);
#endif
    setenv("SHARDWRIGHT_ISA", "avx3", 1);
    CHECK_FAILS(load_text(&library, p.arena, text, &err), SW_EINPUT, "SHARDWRIGHT_ISA");
}

static void ranks_share_the_work(void **state)
{
    fixture p = make_fixture(*state);
    pid_t ranks[6];
    int compiled = 0;
    for (int i = 0; i < SW_COUNT(ranks); i++)
        ranks[i] = start_loading(p.arena, i % 2);
    for (int i = 0; i < SW_COUNT(ranks); i++) {
        int own = finish_loading(ranks[i]);
        assert_in_range(own, 0, 2);
        compiled += own;
    }
    assert_int_equal(compiled, 3);
    assert_int_equal(count_runs(&p), find_in_cache(&p, "*").count);
}

static void damage(const char *path, int how)
{
    struct stat about;
    assert_false(stat(path, &about));
    if (how < 2) {
        assert_false(truncate(path, how * about.st_size / 2));
        return;
    }
    FILE *file = fopen(path, "r+b");
    assert_non_null(file);
    assert_false(fseek(file, about.st_size / 3, SEEK_SET));
    assert_true(fputs("rot", file) >= 0 && !fclose(file));
}

static void damaged_entries_are_made_again(void **state)
{
    fixture p = make_fixture(*state);
    for (int how = 0; how < 4; how++) {
        assert_int_equal(finish_loading(start_loading(p.arena, 7)), 2);
        sw_strings entries = find_in_cache(&p, "*");
        for (int i = 0; i < entries.count; i++)
            damage(entries.at[i], how);
    }
}

static void an_interrupted_compile_leaves_nothing_in_the_way(void **state)
{
    fixture p = make_fixture(*state);
    pid_t child = fork();
    if (!child) {
        setenv("INTERRUPT", sw_format(p.arena, "%ld", (long)getpid()), 1);
        _exit(load_number(p.arena, 5));
    }
    assert_int_equal(finish_loading(child), -SIGKILL);
    assert_int_equal(load_number(p.arena, 5), 2);

    sw_strings abandoned = find_in_cache(&p, "unfinished-*");
    assert_int_equal(abandoned.count, 1);
    run_program((char *[]){"touch", "-t", "200001010000", (char *)abandoned.at[0], NULL});
    assert_int_equal(load_number(p.arena, 6), 1);
    assert_int_equal(find_in_cache(&p, "unfinished-*").count, 0);
}

static void a_failing_compiler_is_quoted(void **state)
{
    fixture p = make_fixture(*state);
    sw_library *library;
    sw_error err;
    CHECK_FAILS(load_text(&library, p.arena, "#error the cause\n", &err), SW_EMACHINE, "the cause");
    assert_null(library);
    assert_int_equal(find_in_cache(&p, "*.lock").count + find_in_cache(&p, "un*").count, 0);
    CHECK_FAILS(load_text(&library, p.arena, "int other;\n", &err), SW_EMACHINE, "number");
    setenv("CC", "no-such-compiler", 1);
    CHECK_FAILS(load_text(&library, p.arena, "", &err), SW_EMACHINE, "'no-such-compiler'");
    setenv("CC", "false", 1);
    CHECK_FAILS(load_text(&library, p.arena, "", &err), SW_EMACHINE, "status 1");
    setenv("CC", "true", 1);
    CHECK_FAILS(load_text(&library, p.arena, "", &err), SW_EMACHINE, "the compiler's output");
}

/* A limit on the size of files stands in for the disk. It stops a header, and then an object. */
static void a_full_disk_is_named_and_spoils_nothing(void **state)
{
    static const char large[] = "char data[1 << 20] = {1};\nint number(void) { return *data; }\n";
    static const char *const causes[] = {"cannot write", "the C compiler"};
    fixture p = make_fixture(*state);
    sw_library *library;
    sw_error err;
    struct rlimit usual;
    assert_false(getrlimit(RLIMIT_FSIZE, &usual));
    assert_int_equal(load_number(p.arena, 1), 2);
    for (int i = 0; i < SW_COUNT(causes); i++) {
        assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
        assert_false(setrlimit(RLIMIT_FSIZE, &(struct rlimit){i ? 1 << 19 : 100, usual.rlim_max}));
        const sw_status status = load_text(&library, p.arena, large, &err);
        assert_false(setrlimit(RLIMIT_FSIZE, &usual));
        CHECK_FAILS(status, SW_EMACHINE, causes[i]);
        assert_int_equal(find_in_cache(&p, "*.lock").count + find_in_cache(&p, "un*").count, 0);
        assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    }
    assert_int_equal(load_number(p.arena, 1), 0);
    CHECK_OK(load_text(&library, p.arena, large, &err));
}

static void the_cache_is_private(void **state)
{
    fixture p = make_fixture(*state);
    sw_library *library;
    sw_error err;
    struct stat about;
    assert_int_equal(load_number(p.arena, 1), 2);
    assert_false(stat(p.cache, &about));
    assert_int_equal(about.st_mode & 0777, 0700);
    assert_false(chmod(p.cache, 0777));
    CHECK_FAILS(load_text(&library, p.arena, "", &err), SW_EMACHINE, "other users can write");
    setenv("SHARDWRIGHT_CACHE", inside(&p, "runs"), 1);
    CHECK_FAILS(load_text(&library, p.arena, "", &err), SW_EMACHINE, "not a folder");
}

static void the_cache_has_the_usual_places(void **state)
{
    fixture p = make_fixture(*state);
    unsetenv("SHARDWRIGHT_CACHE");
    setenv("HOME", p.folder, 1);
    setenv("XDG_CACHE_HOME", inside(&p, "xdg"), 1);
    assert_int_equal(load_number(p.arena, 1), 2);
    assert_true(sw_file_exists(inside(&p, "xdg/shardwright")));
    unsetenv("XDG_CACHE_HOME");
    assert_int_equal(load_number(p.arena, 1), 2);
    assert_true(sw_file_exists(inside(&p, ".cache/shardwright")));
}

/* OpenMP's threads spin in its code for a while after a loop. */
static void threads_outlive_a_library(void **state)
{
    static const char text[] = "int number(void) { int sum = 0;\n"
                               "#pragma omp parallel num_threads(2) reduction(+ : sum)\n"
                               "sum++;\n"
                               "return sum; }\n";
    fixture p = make_fixture(*state);
    for (int i = 0; i < 20; i++) {
        sw_arena *arena = sw_arena_child(p.arena);
        sw_library *library;
        sw_error err;
        CHECK_OK(load_text(&library, arena, text, &err));
        assert_int_equal(((int (*)(void))sw_library_function(library, "number"))(), 2);
        sw_arena_free(arena);
    }
}

/* NOLINTEND(concurrency-mt-unsafe) */

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(only_what_changed_is_compiled),
        ARENA_TEST(a_narrower_path_can_be_chosen),
        ARENA_TEST(ranks_share_the_work),
        ARENA_TEST(damaged_entries_are_made_again),
        ARENA_TEST(an_interrupted_compile_leaves_nothing_in_the_way),
        ARENA_TEST(a_failing_compiler_is_quoted),
        ARENA_TEST(a_full_disk_is_named_and_spoils_nothing),
        ARENA_TEST(the_cache_is_private),
        ARENA_TEST(the_cache_has_the_usual_places),
        ARENA_TEST(threads_outlive_a_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
