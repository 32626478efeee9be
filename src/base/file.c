#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/units.h"

enum { FIRST_READ = 4096, LONGEST_READ = 1 << 30, TEMPORARY_NAMES = 100 };

sw_status sw_fail_errno(sw_error *err, int code, const char *verb, const char *path)
{
    bool machine = code == EIO || code == ENOSPC || code == EDQUOT || code == EFBIG ||
                   code == ENOMEM || code == EMFILE;
    char reason[128] = "";
    strerror_r(code, reason, sizeof reason);
    return sw_fail(err, machine ? SW_EMACHINE : SW_EINPUT, "cannot %s '%s': %s", verb, path,
                   reason);
}

sw_status sw_fail_errno_of_machine(sw_error *err, int code, const char *verb, const char *path)
{
    sw_fail_errno(err, code, verb, path);
    return SW_EMACHINE;
}

static void close_stream(void *stream)
{
    gzclose(stream);
}

static void free_buffer(void *buffer)
{
    free(*(void **)buffer);
}

static sw_status fail_too_large(sw_arena *arena, const char *path, size_t limit, sw_error *err)
{
    return sw_fail(err, SW_EINPUT, "'%s' holds more than the limit of %s", path,
                   sw_show_bytes(arena, (double)limit));
}

static sw_status read_stream(sw_bytes *out, sw_arena *arena, gzFile stream, const char *path,
                             size_t limit, sw_error *err)
{
    uint8_t **buffer = SW_NEW(arena, uint8_t *, 1);
    size_t size = 0, capacity = 0;
    sw_arena_defer(arena, free_buffer, buffer);
    for (int got = 1; got > 0; size += (size_t)SW_MAX(got, 0)) {
        if (size > limit)
            return fail_too_large(arena, path, limit, err);
        if (size == capacity) {
            capacity = SW_MIN(2 * size, limit) + FIRST_READ;
            uint8_t *larger = realloc(*buffer, capacity);
            if (!larger)
                sw_arena_exhausted(arena);
            *buffer = larger;
        }
        got = gzread(stream, *buffer + size, (unsigned)SW_MIN(capacity - size, LONGEST_READ));
    }
    int code;
    gzerror(stream, &code);
    if (code == Z_MEM_ERROR)
        sw_arena_exhausted(arena);
    if (code == Z_ERRNO)
        return sw_fail_errno(err, errno, "read", path);
    if (code != Z_OK)
        return sw_fail(err, SW_EINPUT, "'%s': the gzip stream is %s after %zu bytes", path,
                       code == Z_BUF_ERROR ? "truncated" : "damaged", size);
    (*buffer)[size] = 0;
    *out = (sw_bytes){*buffer, size};
    return SW_OK;
}

sw_status sw_file_read(sw_bytes *out, sw_arena *arena, const char *path, size_t limit,
                       sw_error *err)
{
    struct stat about;
    if (!stat(path, &about) && S_ISREG(about.st_mode) && (uint64_t)about.st_size > limit)
        return fail_too_large(arena, path, limit, err);
    sw_arena *while_open = sw_arena_child(arena);
    gzFile stream = gzopen(path, "rbe");
    if (!stream)
        return sw_fail_errno(err, errno, "read", path);
    sw_arena_defer(while_open, close_stream, stream);
    sw_status status = read_stream(out, arena, stream, path, limit, err);
    sw_arena_free(while_open);
    return status;
}

int sw_file_first_byte(const char *path)
{
    struct stat about;
    gzFile stream = !stat(path, &about) && S_ISREG(about.st_mode) ? gzopen(path, "rbe") : NULL;
    if (!stream)
        return -1;
    const int byte = gzgetc(stream);
    gzclose(stream);
    return byte;
}

sw_status sw_file_read_range(void *out, const char *path, int64_t offset, size_t size,
                             sw_error *err)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return sw_fail_errno(err, errno, "read", path);
    sw_status status = SW_OK;
    for (size_t done = 0; done < size && status == SW_OK;) {
        ssize_t got = pread(file, (char *)out + done, size - done, offset + (int64_t)done);
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            status = sw_fail(err, SW_EINPUT, "'%s' ends before the %zu bytes at offset %" PRId64,
                             path, size, offset);
        else if (errno != EINTR)
            status = sw_fail_errno(err, errno, "read", path);
    }
    close(file);
    return status;
}

static bool write_and_close(FILE *file, sw_bytes bytes, bool to_disk)
{
    bool written = fwrite(bytes.at, 1, bytes.size, file) == bytes.size && !fflush(file) &&
                   (!to_disk || !fsync(fileno(file)));
    int code = errno;
    if (fclose(file))
        return false;
    errno = code;
    return written;
}

sw_status sw_file_replace(sw_arena *arena, const char *path, const char *text, sw_error *err)
{
    return sw_file_replace_bytes(arena, path, (sw_bytes){(const uint8_t *)text, strlen(text)}, err);
}

sw_status sw_file_replace_bytes(sw_arena *arena, const char *path, sw_bytes bytes, sw_error *err)
{
    struct stat earlier;
    char resolved[PATH_MAX];
    bool exists = !stat(path, &earlier);
    if (exists && !S_ISREG(earlier.st_mode)) { /* a pipe or a device cannot be replaced */
        FILE *file = fopen(path, "we");
        return file && write_and_close(file, bytes, false)
                   ? SW_OK
                   : sw_fail_errno(err, errno, "write", path);
    }
    const char *target = realpath(path, resolved) ? resolved : path, *temporary = NULL;
    FILE *file = NULL;
    for (int attempt = 0; !file; attempt++) {
        temporary = sw_format(arena, "%s.%ld-%d.tmp", target, (long)getpid(), attempt);
        file = fopen(temporary, "wxe");
        if (!file && (errno != EEXIST || attempt == TEMPORARY_NAMES))
            return sw_fail_errno(err, errno, "write", path);
    }
    if (exists)
        fchmod(fileno(file), earlier.st_mode & 0777);
    if (write_and_close(file, bytes, true) && !rename(temporary, target))
        return SW_OK;
    sw_status status = sw_fail_errno(err, errno, "write", path);
    unlink(temporary);
    return status;
}

bool sw_file_same(const char *path, const char *other)
{
    struct stat a, b;
    return !stat(path, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool sw_file_exists(const char *path)
{
    return !access(path, F_OK);
}

static bool is_program(const char *path)
{
    struct stat about;
    return !stat(path, &about) && S_ISREG(about.st_mode) && !access(path, X_OK);
}

const char *sw_find_program(sw_arena *arena, const char *name)
{
    if (strchr(name, '/'))
        return is_program(name) ? name : NULL;
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): the library never changes the environment */
    const char *list = getenv("PATH");
    sw_strings folders = sw_split(arena, list && *list ? list : "/usr/bin:/bin", ':');
    for (int i = 0; i < folders.count; i++) {
        const char *path = sw_format(arena, "%s/%s", *folders.at[i] ? folders.at[i] : ".", name);
        if (is_program(path))
            return path;
    }
    return NULL;
}

const char *sw_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *sw_path_beside(sw_arena *arena, const char *file, const char *name)
{
    const char *slash = *name == '/' ? NULL : strrchr(file, '/');
    return sw_format(arena, "%.*s%s", slash ? (int)(slash - file + 1) : 0, file, name);
}

const char *sw_path_from(sw_arena *arena, const char *file, const char *target)
{
    char here[PATH_MAX], there[PATH_MAX];
    /* Only folders are resolved: a link to a model may sit beside its weights. */
    if (!realpath(sw_path_beside(arena, file, "."), here) ||
        !realpath(sw_path_beside(arena, target, "."), there))
        return target;
    sw_strings from = sw_split(arena, here + 1, '/'), to = sw_split(arena, there + 1, '/');
    int shared = 0;
    while (shared < from.count && shared < to.count && !strcmp(from.at[shared], to.at[shared]))
        shared++;
    sw_text path = {.arena = arena};
    if (!shared) /* unrelated folders will not move together */
        return sw_format(arena, "%s/%s", to.count ? there : "", sw_path_name(target));
    for (int i = shared; i < from.count; i++)
        sw_text_add(&path, "../");
    for (int i = shared; i < to.count; i++)
        sw_text_add(&path, "%s/", to.at[i]);
    sw_text_add(&path, "%s", sw_path_name(target));
    return path.at;
}

/* The mark of UTF-16, which Windows PowerShell writes when it redirects, begins with a byte that
 * UTF-8 never uses. */
sw_status sw_decode_text(sw_bytes *text, sw_arena *arena, const char *source, const char *kind,
                         sw_error *err)
{
    const char *encoding = *text->at >= 0xfe ? "UTF-16" : "UTF-8";
    size_t left = text->size, room = 2 * text->size;
    char *utf8 = SW_NEW(arena, char, room + 1), *from = (char *)text->at, *to = utf8;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return sw_fail_errno_of_machine(err, errno, "decode", source);
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    utf8 += sw_starts_with(utf8, "\xef\xbb\xbf") ? 3 : 0;
    *text = (sw_bytes){(const uint8_t *)utf8, strlen(utf8)};
    if (!left && utf8 + text->size == to)
        return SW_OK;
    int line = 1;
    for (const char *at = utf8; *at; at++)
        line += *at == '\n';
    return sw_fail(err, SW_EINPUT, "%s:%d: not %s: it %s %s text; save it as UTF-8", source, line,
                   kind, left ? "is not" : "has zero bytes, so it is not", encoding);
}
