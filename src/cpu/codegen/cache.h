/* cache.h - the compile cache: a folder of objects and libraries named by their keys, private to
 * its user.
 *
 * 1. An entry appears by an atomic rename, and ends in a digest of its key and bytes. ELF readers
 *    ignore that tail, so an entry is used where it lies.
 * 2. Locks only save work: processes that ignore each other still leave whole entries. */
#ifndef SW_CPU_CODEGEN_CACHE_H
#define SW_CPU_CODEGEN_CACHE_H

#include "base/text.h"

/* A 128-bit hash. It guards against accidents, not attackers; the folder's permissions keep those
 * out. */
typedef struct {
    uint64_t word[2];
} sw_digest;

void sw_digest_add(sw_digest *digest, const void *bytes, size_t size);
void sw_digest_add_text(sw_digest *digest, const char *text);

/* Finds the cache's folder from the environment, and makes it if need be. The path is absolute. */
sw_status sw_cache_open(const char **folder, sw_arena *arena, sw_error *err);

/* Makes a folder in the cache for one process's unfinished files. It is removed with the arena. */
sw_status sw_cache_temp_folder(const char **out, sw_arena *arena, const char *folder,
                               sw_error *err);

typedef struct {
    sw_digest key;
    const char *path;
} sw_cache_entry;

sw_cache_entry sw_cache_entry_for(sw_arena *arena, const char *folder, sw_digest key,
                                  const char *suffix);
bool sw_cache_holds(const sw_cache_entry *entry);

/* Appends the checksum to a file in the temporary folder, and renames it into place. */
sw_status sw_cache_store(const sw_cache_entry *entry, const char *path, sw_error *err);

/* Holds the entry's lock for as long as the arena lives. False if another has it and not `wait`. */
bool sw_cache_lock(sw_arena *arena, const sw_cache_entry *entry, bool wait);

/* Fails with errno's reason, as SW_EMACHINE: whatever the reason, the user's input is not at
 * fault. */
sw_status sw_cache_fail(sw_error *err, const char *verb, const char *path);

#endif
