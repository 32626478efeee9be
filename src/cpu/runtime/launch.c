#include "cpu/runtime/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/units.h"
#include "cpu/runtime/machine.h"
#include "cpu/runtime/watchdog.h"
#include "cpu/runtime/world.h"

#ifndef SW_MPIEXEC
#define SW_MPIEXEC "/usr/bin/mpiexec"
#endif
#define REPORT_VARIABLE "SHARDWRIGHT_REPORT"

enum { CANNOT_EXECUTE = 127, LONGEST_QUOTE = 400, LARGEST_FILE = 1 << 30 };

extern char **environ;

/* For Open MPI, unless the user has set them; other implementations ignore them. */
static const char *const settings[] = {
    "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    /* More ranks than cores, and threads within a rank. */
    "OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy=none", "PRTE_MCA_hwloc_default_binding_policy=none",
    "OMPI_MCA_mpi_yield_when_idle=1",
    /* This machine only, which also spares the search for ssh and for network cards. */
    "OMPI_MCA_plm=isolated", "OMPI_MCA_ras=^slurm,gridengine", "OMPI_MCA_pml=ob1",
    "OMPI_MCA_btl=self,vader", "OMPI_MCA_oob_tcp_if_include=lo",
    "OMPI_MCA_odls_base_sigkill_timeout=0",
    /* Memory that goes with its last user. Files in /dev/shm would outlast a Ctrl-C. */
    "OMPI_MCA_shmem_sysv_priority=100",
#ifdef __SANITIZE_ADDRESS__
    "LSAN_OPTIONS=detect_leaks=0", /* MPI leaks, from plugins that it has unloaded */
#endif
};

static const char *variable(const char *name)
{
    return getenv(name); /* NOLINT(concurrency-mt-unsafe): we never change the environment */
}

static int number_in(const char *name)
{
    int64_t number;
    sw_error ignored;
    const char *text = variable(name);
    return text && sw_parse_integer(&number, text, 0, INT_MAX, &ignored) == SW_OK ? (int)number : 0;
}

sw_launched sw_launched_as(void)
{
    if (number_in("OMPI_COMM_WORLD_SIZE"))
        return (sw_launched){number_in("OMPI_COMM_WORLD_RANK"), number_in("OMPI_COMM_WORLD_SIZE")};
    if (number_in("PMI_SIZE"))
        return (sw_launched){number_in("PMI_RANK"), number_in("PMI_SIZE")};
    if (number_in("SLURM_STEP_NUM_TASKS") > 1) /* a step of one task may be the user's shell */
        return (sw_launched){number_in("SLURM_PROCID"), number_in("SLURM_STEP_NUM_TASKS")};
    return (sw_launched){0};
}

/* The ranks' report and the launcher's log. Both files are unlinked, so that nothing is left behind
 * however we end, and their paths lead through this process's descriptors. */
typedef struct {
    const char *report, *log;
} launch_files;

static void close_file(void *file)
{
    (void)fclose(file);
}

static sw_status open_unlinked(const char **path, sw_arena *arena, sw_error *err)
{
    FILE *file = tmpfile();
    if (!file)
        return sw_fail_errno_of_machine(err, errno, "make a file in", P_tmpdir);
    sw_arena_defer(arena, close_file, file);
    *path = sw_format(arena, "/proc/%ld/fd/%d", (long)getpid(), fileno(file));
    return SW_OK;
}

static sw_strings make_environment(sw_arena *arena, const launch_files *files)
{
    sw_strings all = {0};
    SW_PUSH(arena, all, sw_format(arena, REPORT_VARIABLE "=%s", files->report));
    for (char **at = environ; *at; at++)
        if (!sw_starts_with(*at, REPORT_VARIABLE "="))
            SW_PUSH(arena, all, *at);
    for (int i = 0; i < SW_COUNT(settings); i++)
        if (!variable(sw_split(arena, settings[i], '=').at[0]))
            SW_PUSH(arena, all, settings[i]);
    SW_PUSH(arena, all, NULL);
    return all;
}

/* Runs in the forked child, so it makes only async-signal-safe calls. */
static _Noreturn void become_launcher(const sw_strings *command, const sw_strings *environment,
                                      const char *log_path, pid_t parent)
{
    int log = open(log_path, O_WRONLY | O_CLOEXEC);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    prctl(PR_SET_PDEATHSIG, SIGTERM); /* the ranks must not outlive us */
    if (getppid() == parent && dup2(nothing, STDIN_FILENO) >= 0 && dup2(log, STDOUT_FILENO) >= 0 &&
        dup2(log, STDERR_FILENO) >= 0)
        execve(command->at[0], (char *const *)command->at, (char *const *)environment->at);
    _exit(CANNOT_EXECUTE);
}

static sw_status run_launcher(sw_ending *ending, sw_arena *arena, const sw_strings *command,
                              int ranks, const launch_files *files, sw_error *err)
{
    sw_strings environment = make_environment(arena, files);
    pid_t parent = getpid(), child = fork();
    if (!child)
        become_launcher(command, &environment, files->log, parent);
    if (child < 0)
        return sw_fail_errno_of_machine(err, errno, "start", command->at[0]);
    *ending = sw_watchdog_wait(arena, child, ranks);
    return SW_OK;
}

/* The log's line about a signal if there is one, or else the start of the log. */
static const char *quote_log(sw_arena *arena, const launch_files *files)
{
    sw_bytes log;
    sw_error ignored;
    sw_text quote = {.arena = arena};
    if (sw_file_read(&log, arena, files->log, LARGEST_FILE, &ignored) != SW_OK)
        return "";
    sw_strings lines = sw_split(arena, (const char *)log.at, '\n');
    for (int i = 0; i < lines.count; i++) {
        const char *line = lines.at[i];
        if (strstr(line, "on signal"))
            return sw_format(arena, ": %s", line);
        if (line[strspn(line, "-= ")] && quote.length < LONGEST_QUOTE)
            sw_text_add(&quote, "%s %s", quote.length ? "" : ":", line);
    }
    return sw_text_string(&quote);
}

/* As shells do, a launcher gives the signal that ended a rank as its own status, plus 128. */
static const char *describe_status(sw_arena *arena, int ending)
{
    enum { SIGNALLED = 128 };
    const int status = WIFEXITED(ending) ? WEXITSTATUS(ending) : SIGNALLED + WTERMSIG(ending);
    return status > SIGNALLED && status - SIGNALLED <= SIGRTMAX
               ? sw_format(arena, "on signal %d", status - SIGNALLED)
               : sw_format(arena, "with status %d", status);
}

static const char *describe_ending(sw_arena *arena, sw_ending ending, const char *quote)
{
    const char *status = describe_status(arena, ending.status);
    if (!ending.has_hung)
        return sw_format(arena, "%s%s", status, quote);
    /* If the launcher saw a rank die, our status may be of another, which it then ended. */
    if (!ending.status || strstr(quote, "on signal"))
        return sw_format(arena, "and mpiexec hung%s", quote);
    return sw_format(arena, "%s, and mpiexec hung%s", status, quote);
}

/* A report is the status as a digit, the text, and a zero byte to show that it is whole. */
static sw_status read_report(sw_text *out, sw_arena *arena, const launch_files *files,
                             sw_ending ending, sw_error *err)
{
    sw_bytes report = {0};
    SW_TRY(sw_file_read(&report, arena, files->report, LARGEST_FILE, err));
    if (!memchr(report.at, 0, report.size))
        return sw_fail(err, SW_EMACHINE, "the ranks stopped before they were done, %s",
                       describe_ending(arena, ending, quote_log(arena, files)));
    const char *text = (const char *)report.at + 1;
    if (*report.at != '0')
        return sw_fail(err, (sw_status)(*report.at - '0'), "%s", text);
    sw_text_add(out, "%s", text);
    return SW_OK;
}

sw_status sw_launch(sw_text *out, int ranks, const sw_strings *words, sw_error *err)
{
    sw_arena *arena = out->arena;
    const char *plugin, *program = sw_machine_own_file(arena, "shardwright");
    launch_files files = {"", ""};
    sw_strings command = {0};
    sw_ending ending = {0};
    SW_TRY(sw_world_find_plugin(&plugin, arena, err));
    if (!program)
        return sw_fail(
            err, SW_EMACHINE,
            "cannot start ranks: the shardwright command is not installed with this library; "
            "start it with mpirun -n %d instead",
            ranks);
    /* The launcher that matches the plugin, unless the build has moved to another machine. */
    const char *launcher =
        sw_find_program(arena, sw_file_exists(SW_MPIEXEC) ? SW_MPIEXEC : "mpiexec");
    if (!launcher)
        return sw_fail(err, SW_EMACHINE, "cannot start ranks: there is no mpiexec; install MPI");
    const char *const start[] = {launcher, "-n", sw_format(arena, "%d", ranks), program};
    for (int i = 0; i < SW_COUNT(start) + words->count; i++)
        SW_PUSH(arena, command, i < SW_COUNT(start) ? start[i] : words->at[i - SW_COUNT(start)]);
    SW_PUSH(arena, command, NULL);
    SW_TRY(open_unlinked(&files.report, arena, err));
    SW_TRY(open_unlinked(&files.log, arena, err));
    SW_TRY(run_launcher(&ending, arena, &command, ranks, &files, err));
    return read_report(out, arena, &files, ending, err);
}

bool sw_launch_report(sw_status status, const char *text)
{
    const char *path = variable(REPORT_VARIABLE);
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (file) {
        (void)fprintf(file, "%d%s%c", (int)status, text, 0);
        (void)fclose(file);
    }
    return path != NULL;
}

void sw_launch_let_speak(void)
{
    if (!variable(REPORT_VARIABLE))
        nanosleep(&(struct timespec){.tv_sec = 1}, NULL);
}
