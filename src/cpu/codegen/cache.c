#include "cpu/codegen/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"

enum { CHUNK = 1 << 14, ABANDONED_AFTER_SECONDS = 24 * 60 * 60 };

static const char temp_prefix[] = "unfinished-";

static void mix(sw_digest *digest, uint64_t word)
{
    uint64_t next = sw_scramble(digest->word[0] + word + 1) ^ digest->word[1];
    digest->word[1] = sw_scramble(digest->word[0] ^ next);
    digest->word[0] = next;
}

void sw_digest_add(sw_digest *digest, const void *bytes, size_t size)
{
    mix(digest, size);
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, SW_MIN(sizeof word, size - at));
        mix(digest, word);
    }
}

void sw_digest_add_text(sw_digest *digest, const char *text)
{
    sw_digest_add(digest, text, strlen(text));
}

sw_status sw_cache_fail(sw_error *err, const char *verb, const char *path)
{
    return sw_fail_errno_of_machine(err, errno, verb, path);
}

static char *folder_under(sw_arena *arena, const char *variable, const char *below)
{
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): the library never changes the environment */
    const char *value = getenv(variable);
    return value && *value ? sw_format(arena, "%s%s", value, below) : NULL;
}

static sw_status open_folder(const char **folder, sw_arena *arena, sw_error *err)
{
    char *path = folder_under(arena, "SHARDWRIGHT_CACHE", ""), resolved[PATH_MAX];
    path = path ? path : folder_under(arena, "XDG_CACHE_HOME", "/shardwright");
    path = path ? path : folder_under(arena, "HOME", "/.cache/shardwright");
    if (!path)
        return sw_fail(err, SW_EMACHINE, "there is no home folder");
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(path, 0700);
        *slash = '/';
    }
    struct stat about;
    if ((mkdir(path, 0700) && errno != EEXIST) || !realpath(path, resolved) ||
        stat(resolved, &about))
        return sw_cache_fail(err, "make", path);
    if (!S_ISDIR(about.st_mode))
        return sw_fail(err, SW_EMACHINE, "'%s' is not a folder", path);
    if (about.st_uid != geteuid() || about.st_mode & (S_IWGRP | S_IWOTH))
        return sw_fail(err, SW_EMACHINE, "other users can write to '%s'; it must be yours alone",
                       path);
    *folder = sw_format(arena, "%s", resolved);
    return SW_OK;
}

sw_status sw_cache_open(const char **folder, sw_arena *arena, sw_error *err)
{
    SW_TRY_AT(open_folder(folder, arena, err), err,
              "the compile cache (SHARDWRIGHT_CACHE names another)");
    return SW_OK;
}

static const char *next_name(DIR *listing)
{
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this listing */
    const struct dirent *item = readdir(listing);
    return item ? item->d_name : NULL;
}

static void remove_temp_folder(void *path)
{
    DIR *listing = opendir(path);
    if (!listing)
        return;
    for (const char *name; (name = next_name(listing));)
        unlinkat(dirfd(listing), name, 0);
    closedir(listing);
    rmdir(path);
}

static void remove_abandoned_temp_folders(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const char *name; (name = next_name(listing));) {
        char path[PATH_MAX];
        struct stat about;
        if (sw_starts_with(name, temp_prefix) &&
            snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && !lstat(path, &about) &&
            S_ISDIR(about.st_mode) && time(NULL) - about.st_mtime > ABANDONED_AFTER_SECONDS)
            remove_temp_folder(path);
    }
    closedir(listing);
}

sw_status sw_cache_temp_folder(const char **out, sw_arena *arena, const char *folder, sw_error *err)
{
    char *path = sw_format(arena, "%s/%sXXXXXX", folder, temp_prefix);
    remove_abandoned_temp_folders(folder);
    if (!mkdtemp(path))
        return sw_cache_fail(err, "write to the compile cache", folder);
    sw_arena_defer(arena, remove_temp_folder, path);
    *out = path;
    return SW_OK;
}

sw_cache_entry sw_cache_entry_for(sw_arena *arena, const char *folder, sw_digest key,
                                  const char *suffix)
{
    return (sw_cache_entry){key, sw_format(arena, "%s/%016" PRIx64 "%016" PRIx64 "%s", folder,
                                           key.word[0], key.word[1], suffix)};
}

static bool digest_file(sw_digest *digest, FILE *file, off_t size)
{
    char chunk[CHUNK];
    for (; size > 0; size -= CHUNK) {
        size_t wanted = (size_t)SW_MIN(size, CHUNK);
        if (fread(chunk, 1, wanted, file) != wanted)
            return false;
        sw_digest_add(digest, chunk, wanted);
    }
    return true;
}

bool sw_cache_holds(const sw_cache_entry *entry)
{
    FILE *file = fopen(entry->path, "rbe");
    if (!file)
        return false;
    struct stat about;
    sw_digest found = entry->key, checksum;
    bool whole = !fstat(fileno(file), &about) && about.st_size > (off_t)sizeof checksum &&
                 digest_file(&found, file, about.st_size - (off_t)sizeof checksum) &&
                 fread(&checksum, sizeof checksum, 1, file) == 1 &&
                 !memcmp(&found, &checksum, sizeof checksum);
    fclose(file);
    return whole;
}

sw_status sw_cache_store(const sw_cache_entry *entry, const char *path, sw_error *err)
{
    FILE *file = fopen(path, "r+be");
    if (!file)
        return sw_cache_fail(err, "read the compiler's output", path);
    struct stat about;
    sw_digest checksum = entry->key;
    bool has_checksum = !fstat(fileno(file), &about) &&
                        digest_file(&checksum, file, about.st_size) && !fseek(file, 0, SEEK_END) &&
                        fwrite(&checksum, sizeof checksum, 1, file) == 1 &&
                        !fchmod(fileno(file), 0600);
    if (fclose(file) || !has_checksum || rename(path, entry->path))
        return sw_cache_fail(err, "write", entry->path);
    return SW_OK;
}

typedef struct {
    const char *path;
    int file;
} lock;

static void release_lock(void *resource)
{
    const lock *held = resource;
    unlink(held->path);
    flock(held->file, LOCK_UN); /* a forked child may share the descriptor */
    close(held->file);
}

static bool still_names(const char *path, int file)
{
    struct stat named, opened;
    return !stat(path, &named) && !fstat(file, &opened) && named.st_ino == opened.st_ino;
}

bool sw_cache_lock(sw_arena *arena, const sw_cache_entry *entry, bool wait)
{
    lock *held = SW_NEW(arena, lock, 1);
    held->path = sw_format(arena, "%s.lock", entry->path);
    /* Where the file system gives no locks, everyone goes ahead. */
    while ((held->file = open(held->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) >= 0) {
        int problem = flock(held->file, LOCK_EX | (wait ? 0 : LOCK_NB)) ? errno : 0;
        bool again = problem ? problem == EINTR : !still_names(held->path, held->file);
        if (problem != EWOULDBLOCK && !again) {
            sw_arena_defer(arena, release_lock, held);
            break;
        }
        close(held->file);
        if (!again)
            return false;
    }
    return true;
}
