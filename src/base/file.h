/* file.h - reads files, plain or gzipped; replaces them atomically; and works on paths. */
#ifndef SW_BASE_FILE_H
#define SW_BASE_FILE_H

#include "base/text.h"

typedef struct {
    const uint8_t *at; /* followed by a zero byte */
    size_t size;
} sw_bytes;

/* A file that the build has embedded in the library. */
typedef struct {
    const char *name, *text;
} sw_source_file;

/* Fails with "cannot VERB 'PATH': REASON". The errno `code` decides between SW_EMACHINE and
 * SW_EINPUT. */
sw_status sw_fail_errno(sw_error *err, int code, const char *verb, const char *path);

/* Like sw_fail_errno, but always SW_EMACHINE: for a path that the user did not name. */
sw_status sw_fail_errno_of_machine(sw_error *err, int code, const char *verb, const char *path);

/* Reads a plain or gzipped file of at most `limit` bytes once expanded. */
sw_status sw_file_read(sw_bytes *out, sw_arena *arena, const char *path, size_t limit,
                       sw_error *err);

/* Turns UTF-8 or UTF-16 into UTF-8 without a byte-order mark. A failure says that `source` is not
 * `kind`. */
sw_status sw_decode_text(sw_bytes *text, sw_arena *arena, const char *source, const char *kind,
                         sw_error *err);

/* A file's first byte after any gunzip; or -1 if there is none, or if reading would consume it from
 * a pipe. */
int sw_file_first_byte(const char *path);

sw_status sw_file_read_range(void *out, const char *path, int64_t offset, size_t size,
                             sw_error *err);

/* Writes beside `path` and renames, so a failure leaves an earlier file whole. */
sw_status sw_file_replace(sw_arena *arena, const char *path, const char *text, sw_error *err);
sw_status sw_file_replace_bytes(sw_arena *arena, const char *path, sw_bytes bytes, sw_error *err);

bool sw_file_exists(const char *path);
bool sw_file_same(const char *path, const char *other);

/* An executable file, sought on the PATH unless the name has a slash; or NULL. */
const char *sw_find_program(sw_arena *arena, const char *name);

/* The part of a path after its last slash. */
const char *sw_path_name(const char *path);

/* The path of `name`, taken as relative to the folder that holds `file`. */
const char *sw_path_beside(sw_arena *arena, const char *file, const char *name);

/* The path that leads from the folder of `file` to the existing `target`. */
const char *sw_path_from(sw_arena *arena, const char *file, const char *target);

#endif
