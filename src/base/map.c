#include "base/map.h"

#include <string.h>

#include "base/random.h"

uint64_t sw_hash(const void *bytes, size_t size)
{
    const unsigned char *at = bytes;
    uint64_t hash = size, word;
    for (; size >= sizeof word; size -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
        hash ^= hash >> 29;
    }
    for (word = 0; size; size--)
        word = word << 8 | *at++;
    return sw_scramble(hash ^ word);
}

static int *slot_for(const sw_map *map, const void *key, size_t size, uint64_t hash)
{
    for (size_t at = hash;; at++) {
        int *slot = &map->slots[at & (map->slot_count - 1)];
        if (!*slot)
            return slot;
        const sw_map_key *held = &map->keys.at[*slot - 1];
        if (held->hash == hash && held->size == size && (!size || !memcmp(held->bytes, key, size)))
            return slot;
    }
}

int sw_map_find(const sw_map *map, const void *key, size_t size)
{
    return map->slot_count ? *slot_for(map, key, size, sw_hash(key, size)) - 1 : -1;
}

int sw_map_add(sw_map *map, const void *key, size_t size, bool *added)
{
    if (2 * (size_t)map->keys.count >= map->slot_count) {
        map->slot_count = SW_MAX(32, 4 * map->slot_count);
        map->slots = SW_NEW(map->arena, int, map->slot_count);
        for (int i = 0; i < map->keys.count; i++) {
            const sw_map_key *held = &map->keys.at[i];
            *slot_for(map, held->bytes, held->size, held->hash) = i + 1;
        }
    }
    uint64_t hash = sw_hash(key, size);
    int *slot = slot_for(map, key, size, hash);
    if (added)
        *added = !*slot;
    if (!*slot) {
        SW_PUSH(map->arena, map->keys, (sw_map_key){sw_copy(map->arena, key, size, 1), size, hash});
        *slot = map->keys.count;
    }
    return *slot - 1;
}

void sw_key_add(sw_key *key, int64_t word)
{
    SW_PUSH(key->arena, key->words, word);
}

void sw_key_add_bytes(sw_key *key, const void *bytes, size_t size)
{
    sw_key_add(key, (int64_t)size);
    for (size_t at = 0; at < size; at += sizeof(int64_t)) {
        int64_t word = 0;
        memcpy(&word, (const char *)bytes + at, SW_MIN(sizeof word, size - at));
        sw_key_add(key, word);
    }
}

int sw_key_finish(sw_key *key, sw_map *map, bool *added)
{
    size_t size = (size_t)key->words.count * sizeof *key->words.at;
    key->words.count = 0;
    return sw_map_add(map, key->words.at, size, added);
}

int sw_map_find_name(const sw_map *map, const char *name)
{
    return sw_map_find(map, name, strlen(name));
}

int sw_map_add_name(sw_map *map, const char *name, bool *added)
{
    return sw_map_add(map, name, strlen(name), added);
}
