#include "cpu/codegen/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"

extern char **environ;

enum { PORTABLE, AVX2, AVX512 };
static const char *const isa_names[] = {"portable", "avx2", "avx512", NULL};

/* Not -march=native: a compiler older than the CPU tunes for the wrong one. */
static const char *const isa_flags[] = {
    [PORTABLE] = "",
    [AVX2] = "-march=haswell",
    [AVX512] = "-march=skylake-avx512 -mprefer-vector-width=512",
};

static const char common_flags[] =
    "-std=gnu11 -O2 -ftree-vectorize -funswitch-loops -fopenmp -fPIC -pipe "
    "-fno-semantic-interposition "
    "-fno-math-errno -fno-trapping-math -ffp-contract=fast -Werror=implicit-function-declaration";

static int widest_isa(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        return AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi2"))
        return AVX2;
#endif
    return PORTABLE;
}

static const char *setting(const char *variable, const char *otherwise)
{
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): the library never changes the environment */
    const char *value = getenv(variable);
    return value && value[strspn(value, " ")] ? value : otherwise;
}

static void add_words(sw_strings *command, sw_arena *arena, const char *text)
{
    sw_strings words = sw_split(arena, text, ' ');
    for (int i = 0; i < words.count; i++)
        if (*words.at[i])
            SW_PUSH(arena, *command, words.at[i]);
}

sw_status sw_compiler_find(sw_compiler *out, sw_arena *arena, sw_error *err)
{
    const char *limit = setting("SHARDWRIGHT_ISA", isa_names[AVX512]), *name = setting("CC", "cc");
    int isa = sw_word_index(limit, isa_names), widest = widest_isa();
    if (isa < 0)
        return sw_fail_unknown(err, "SHARDWRIGHT_ISA", limit, isa_names);

    struct stat about;
    *out = (sw_compiler){0};
    if (strchr(name, '/') && sw_find_program(arena, name))
        SW_PUSH(arena, out->command, name);
    else
        add_words(&out->command, arena, name);
    /* Any word may be the compiler, as in "ccache gcc". */
    for (int i = 0; i < out->command.count; i++) {
        const char *path = sw_find_program(arena, out->command.at[i]);
        if (!path && !i)
            return sw_fail(err, SW_EMACHINE,
                           "cannot find the C compiler '%s'; install one, or name it in CC",
                           out->command.at[0]);
        if (path && !stat(path, &about))
            sw_digest_add(&out->identity, (int64_t[]){about.st_size, about.st_mtime},
                          2 * sizeof(int64_t));
        if (!i)
            out->command.at[0] = path;
    }
    add_words(&out->command, arena, common_flags);
    add_words(&out->command, arena, isa_flags[SW_MIN(isa, widest)]);

    struct utsname system;
    sw_digest_add_text(&out->identity, uname(&system) ? "" : system.machine);
    sw_digest_add_text(&out->identity, sw_join(arena, &out->command, "\n"));
    return SW_OK;
}

struct sw_compilation {
    const char *program;
    pid_t process; /* 0 once it has been waited for */
    int pipe;
    size_t length;
    char output[2048]; /* the start of what it printed */
};

/* Where the host ignores SIGCHLD there is no status, and a missing output shows a failure. */
static int wait_for(sw_compilation *compilation)
{
    int status = 0;
    while (compilation->process && waitpid(compilation->process, &status, 0) < 0 && errno == EINTR)
        continue;
    compilation->process = 0;
    return status;
}

static void end_compilation(void *resource)
{
    sw_compilation *compilation = resource;
    close(compilation->pipe);
    wait_for(compilation);
}

static int spawn(pid_t *process, const sw_strings *words, int output)
{
    posix_spawn_file_actions_t actions;
    int problem = posix_spawn_file_actions_init(&actions);
    if (problem)
        return problem;
    if (posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) ||
        posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO))
        problem = ENOMEM;
    else
        problem = posix_spawn(process, words->at[0], &actions, NULL, (char **)words->at, environ);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

sw_status sw_compilation_start(sw_compilation **out, sw_arena *arena, const sw_compiler *compiler,
                               const sw_strings *arguments, sw_error *err)
{
    sw_strings words = {0};
    for (int i = 0; i < compiler->command.count; i++)
        SW_PUSH(arena, words, compiler->command.at[i]);
    for (int i = 0; i < arguments->count; i++)
        SW_PUSH(arena, words, arguments->at[i]);
    SW_PUSH(arena, words, NULL);

    sw_compilation *compilation = *out = SW_NEW(arena, sw_compilation, 1);
    int ends[2];
    compilation->program = words.at[0];
    if (pipe(ends))
        return sw_cache_fail(err, "run the C compiler", words.at[0]);
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    compilation->pipe = ends[0];
    sw_arena_defer(arena, end_compilation, compilation);
    pid_t process = 0;
    int problem = spawn(&process, &words, ends[1]);
    close(ends[1]);
    compilation->process = problem ? 0 : process;
    errno = problem;
    return problem ? sw_cache_fail(err, "run the C compiler", words.at[0]) : SW_OK;
}

/* Reads more of the compiler's output. False at its end. */
static bool read_output(sw_compilation *compilation)
{
    char chunk[1024];
    ssize_t got = read(compilation->pipe, chunk, sizeof chunk);
    if (got <= 0)
        return got < 0 && errno == EINTR;
    size_t kept = SW_MIN((size_t)got, sizeof compilation->output - 1 - compilation->length);
    memcpy(compilation->output + compilation->length, chunk, kept);
    compilation->length += kept;
    return true;
}

static sw_status check_exit_status(sw_compilation *compilation, sw_error *err)
{
    int status = wait_for(compilation);
    if (!status)
        return SW_OK;
    while (compilation->length && compilation->output[compilation->length - 1] == '\n')
        compilation->output[--compilation->length] = 0;
    return sw_fail(err, SW_EMACHINE, "the C compiler '%s' %s %d%s%s", compilation->program,
                   WIFEXITED(status) ? "failed with status" : "was ended by signal",
                   WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status),
                   compilation->length ? ":\n" : "", compilation->output);
}

sw_status sw_compilation_wait(int *ended, sw_compilation *const *running, int count, sw_error *err)
{
    for (;;) {
        struct pollfd pipes[SW_MOST_COMPILATIONS];
        for (int i = 0; i < count; i++)
            pipes[i] = (struct pollfd){running[i]->pipe, POLLIN};
        if (poll(pipes, (nfds_t)count, -1) < 0 && errno != EINTR)
            return sw_cache_fail(err, "wait for the C compiler", running[0]->program);
        for (*ended = 0; *ended < count; ++*ended)
            if (pipes[*ended].revents && !read_output(running[*ended]))
                return check_exit_status(running[*ended], err);
    }
}
