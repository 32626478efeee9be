/* map.h - a hash map that numbers distinct byte strings from 0, in order of first appearance.
 *
 * Callers keep what they know about a key in an array beside the map. Keys are copied.
 */
#ifndef SW_BASE_MAP_H
#define SW_BASE_MAP_H

#include <stdint.h>

#include "base/arena.h"

typedef struct {
    const void *bytes;
    size_t size;
    uint64_t hash;
} sw_map_key;

/* Starts as {.arena = arena}. */
typedef struct {
    sw_arena *arena;
    SW_VEC(sw_map_key) keys;
    int *slots; /* a key's number plus one; 0 is empty */
    size_t slot_count;
} sw_map;

uint64_t sw_hash(const void *bytes, size_t size);

/* The key's number, or -1. */
int sw_map_find(const sw_map *map, const void *key, size_t size);

/* The key's number. `added`, which may be NULL, says whether the key is new. */
int sw_map_add(sw_map *map, const void *key, size_t size, bool *added);

/* The same, where the key is a string. Its copy has no NUL at the end. */
int sw_map_find_name(const sw_map *map, const char *name);
int sw_map_add_name(sw_map *map, const char *name, bool *added);

/* A key put together from parts. Starts as {.arena = arena}. */
typedef struct {
    sw_arena *arena;
    SW_VEC(int64_t) words;
} sw_key;

void sw_key_add(sw_key *key, int64_t word);
void sw_key_add_bytes(sw_key *key, const void *bytes, size_t size);

/* Adds the key to the map, and empties it for the next use. */
int sw_key_finish(sw_key *key, sw_map *map, bool *added);

#endif
