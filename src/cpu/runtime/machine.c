#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for huge pages and dladdr1 */
#include "cpu/runtime/machine.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cores.h"
#include "base/file.h"
#include "base/units.h"

enum { PAGE = 4 << 10, HUGE_PAGE = 2 << 20 };

int sw_machine_threads(int ranks)
{
    const int share = (int)sysconf(_SC_NPROCESSORS_ONLN) / ranks, own = sw_cores();
    return SW_MAX(SW_MIN(share, own), 1);
}

double sw_machine_memory(void)
{
    return (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
}

sw_status sw_machine_allocate(char **out, sw_arena *arena, int64_t bytes, sw_error *err)
{
    void *memory;
    size_t size = (size_t)SW_MAX(bytes, 1);
    if ((double)bytes > sw_machine_memory() ||
        posix_memalign(&memory, size < HUGE_PAGE ? PAGE : HUGE_PAGE, size))
        return sw_fail(
            err, SW_EMACHINE, "out of memory: %s is needed at once, of this machine's %s",
            sw_show_bytes(arena, (double)bytes), sw_show_bytes(arena, sw_machine_memory()));
    sw_arena_defer(arena, free, memory);
    if (size >= HUGE_PAGE)
        madvise(memory, size, MADV_HUGEPAGE);
    *out = memset(memory, 0, size);
    return SW_OK;
}

/* The shared library, or the program that this code is linked into. */
static bool find_own_binary(char path[PATH_MAX])
{
    static const char marker = 0;
    Dl_info info;
    struct link_map *map;
    bool is_shared = dladdr1(&marker, &info, (void **)&map, RTLD_DL_LINKMAP) && *map->l_name;
    return realpath(is_shared ? map->l_name : "/proc/self/exe", path) != NULL;
}

const char *sw_machine_own_file(sw_arena *arena, const char *name)
{
    static const char *const folders[] = {
        "", /* a build, or a wheel */
        "../lib/shardwright/",
        "../bin/", /* a prefix, from bin or lib */
        "../shardwright/",
        "../../bin/", /* a prefix, from lib/ARCHITECTURE */
        "../"         /* a build, from its tests */
    };
    char binary[PATH_MAX];
    if (!find_own_binary(binary))
        return NULL;
    for (int i = 0; i < SW_COUNT(folders); i++) {
        const char *path =
            sw_path_beside(arena, binary, sw_format(arena, "%s%s", folders[i], name));
        struct stat about;
        if (!stat(path, &about) && S_ISREG(about.st_mode))
            return path;
    }
    return NULL;
}
