#include "cpu/runtime/watchdog.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>

#include "base/file.h"
#include "base/units.h"

/* Time is counted in naps, so that none passes while the job is suspended. */
enum {
    NAPS_A_SECOND = 100,
    NAPS_A_LOOK = 10,
    NAPS_TO_END = 5 * NAPS_A_SECOND,
    NAPS_TO_START = 60 * NAPS_A_SECOND,
};
enum { LARGEST_FILE = 1 << 20, EXIT_CODE_FIELD = 49 /* of a stat file, from the state on */ };

typedef struct {
    bool is_known; /* some kernels list no children */
    int alive, dead;
    int status; /* of a dead one that failed */
} census;

static const char *text_of(sw_arena *arena, const char *path)
{
    sw_bytes bytes;
    sw_error ignored;
    const sw_status status = sw_file_read(&bytes, arena, path, LARGEST_FILE, &ignored);
    return status == SW_OK ? (const char *)bytes.at : "";
}

static int number_at(const sw_strings *words, int index)
{
    int64_t number;
    sw_error ignored;
    return index < words->count &&
                   sw_parse_integer(&number, words->at[index], 0, INT_MAX, &ignored) == SW_OK
               ? (int)number
               : 0;
}

static void count_child(census *c, sw_arena *arena, pid_t child, int signal)
{
    const char *stat = text_of(arena, sw_format(arena, "/proc/%ld/stat", (long)child));
    const char *name_end = strrchr(stat, ')');
    if (!name_end)
        return;
    if (!sw_starts_with(name_end, ") Z ")) {
        c->alive++;
        if (signal)
            kill(child, signal);
        return;
    }
    const sw_strings fields = sw_split(arena, sw_split(arena, name_end + 2, '\n').at[0], ' ');
    c->dead++;
    c->status = c->status ? c->status : number_at(&fields, EXIT_CODE_FIELD);
}

static void free_paths(void *paths)
{
    globfree(paths);
}

/* Counts the children of all its threads, and sends the living the `signal`, unless that is 0. */
static census take_census(sw_arena *parent, pid_t launcher, int signal)
{
    sw_arena *arena = sw_arena_child(parent);
    glob_t *lists = SW_NEW(arena, glob_t, 1);
    const char *pattern = sw_format(arena, "/proc/%ld/task/*/children", (long)launcher);
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): only expanding a tilde is unsafe */
    census c = {.is_known = !glob(pattern, GLOB_NOSORT, NULL, lists)};
    sw_arena_defer(arena, free_paths, lists);
    for (size_t i = 0; c.is_known && i < lists->gl_pathc; i++) {
        const sw_strings children = sw_split(arena, text_of(arena, lists->gl_pathv[i]), ' ');
        for (int k = 0; k < children.count; k++)
            if (number_at(&children, k))
                count_child(&c, arena, number_at(&children, k), signal);
    }
    sw_arena_free(arena);
    return c;
}

static sw_ending put_down(sw_arena *arena, pid_t launcher)
{
    kill(launcher, SIGSTOP); /* so that it neither starts a rank, nor frees the id of one */
    const census last = take_census(arena, launcher, SIGKILL);
    kill(launcher, SIGKILL);
    while (waitpid(launcher, NULL, 0) < 0 && errno == EINTR)
        continue;
    return (sw_ending){.has_hung = true, .status = last.status};
}

sw_ending sw_watchdog_wait(sw_arena *arena, pid_t launcher, int ranks)
{
    int status = 0, most = 0, overdue = 0;
    for (int64_t nap = 1; !waitpid(launcher, &status, WNOHANG); nap++) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000000 / NAPS_A_SECOND}, NULL);
        if (nap % NAPS_A_LOOK)
            continue;
        const census now = take_census(arena, launcher, 0);
        most = SW_MAX(most, now.alive + now.dead);
        /* Other launchers have one child for all ranks, so too few is a loss only after enough. */
        const bool lacks_ranks = now.dead || !now.alive || (most >= ranks && now.alive < ranks);
        overdue = now.is_known && lacks_ranks ? overdue + NAPS_A_LOOK : 0;
        if (overdue >= (most ? NAPS_TO_END : NAPS_TO_START))
            return put_down(arena, launcher);
    }
    return (sw_ending){.status = status};
}
