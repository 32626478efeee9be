#include "base/folder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

typedef struct {
    const char *draft, *final;
} file;

struct sw_folder {
    sw_arena *arena;
    const char *path, *drafts;
    SW_VEC(file) files;
};

sw_status sw_folder_prepare(sw_arena *scratch, const char *path, sw_error *err)
{
    char *inside = sw_format(scratch, "%s/", path);
    if (!*path)
        return sw_fail(err, SW_EINPUT, "the folder for the outputs has no name");
    for (char *slash = strchr(inside + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        if (access(inside, F_OK) && mkdir(inside, 0777) && errno != EEXIST)
            return sw_fail_errno(err, errno, "write to", path);
        *slash = '/';
    }
    return access(inside, W_OK | X_OK) ? sw_fail_errno(err, errno, "write to", path) : SW_OK;
}

static void remove_drafts(void *resource)
{
    const sw_folder *folder = resource;
    for (int i = 0; i < folder->files.count; i++)
        unlink(folder->files.at[i].draft);
    rmdir(folder->drafts);
}

sw_status sw_folder_open(sw_folder **out, sw_arena *arena, const char *path, sw_error *err)
{
    sw_folder *folder = *out = SW_NEW(arena, sw_folder, 1);
    *folder = (sw_folder){arena, path, mkdtemp(sw_format(arena, "%s/.unfinished-XXXXXX", path))};
    if (!folder->drafts)
        return sw_fail_errno(err, errno, "write to", path);
    sw_arena_defer(arena, remove_drafts, folder);
    return SW_OK;
}

const char *sw_folder_add(sw_folder *folder, const char *name)
{
    static const char *const endings[] = {"", ".data"};
    for (int i = 0; i < SW_COUNT(endings); i++)
        SW_PUSH(folder->arena, folder->files,
                (file){sw_format(folder->arena, "%s/%s%s", folder->drafts, name, endings[i]),
                       sw_format(folder->arena, "%s/%s%s", folder->path, name, endings[i])});
    return folder->files.at[folder->files.count - SW_COUNT(endings)].draft;
}

static bool has_file(const sw_folder *folder, const char *path)
{
    bool found = false;
    for (int i = 0; i < folder->files.count; i++)
        found = found || !strcmp(folder->files.at[i].final, path);
    return found;
}

void sw_folder_drop_older(const sw_folder *folder, const char *prefix)
{
    for (int i = 0;; i++) {
        const char *path = sw_format(folder->arena, "%s/%s%d.pb", folder->path, prefix, i);
        if (has_file(folder, path))
            continue;
        if (unlink(path))
            return;
        unlink(sw_format(folder->arena, "%s.data", path));
    }
}

sw_status sw_folder_publish(sw_folder *folder, sw_error *err)
{
    for (int i = folder->files.count - 1; i >= 0; i--) {
        const file *f = &folder->files.at[i];
        if (!access(f->draft, F_OK) && rename(f->draft, f->final))
            return sw_fail_errno(err, errno, "write to", f->final);
    }
    return SW_OK;
}
