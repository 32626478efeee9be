/* arena.h - memory that is freed all at once.
 *
 * 1. Arenas form a tree; freeing one frees its children and runs its deferred releases.
 * 2. Allocation returns zeroed memory and never NULL. When memory runs out it jumps back to the
 *    sw_arena_guard on the tree's root, so code holds every other resource through sw_arena_defer.
 */
#ifndef SW_BASE_ARENA_H
#define SW_BASE_ARENA_H

#include <stddef.h>

#include "shardwright.h"

typedef struct sw_arena sw_arena;

/* A new tree of arenas; NULL if memory has run out. */
sw_arena *sw_arena_root(void);
sw_arena *sw_arena_child(sw_arena *parent);
void sw_arena_free(sw_arena *arena);
void sw_arena_defer(sw_arena *arena, void (*release)(void *), void *resource);

/* Returns the body's status, or SW_EMACHINE if an allocation under `root` failed. */
sw_status sw_arena_guard(sw_arena *root, sw_status (*body)(sw_arena *, void *, sw_error *),
                         void *context, sw_error *err);

/* Reports that another library's allocation failed, by the same jump as a failure of our own. */
_Noreturn void sw_arena_exhausted(sw_arena *arena);

void *sw_alloc(sw_arena *arena, size_t count, size_t size);
void *sw_copy(sw_arena *arena, const void *source, size_t count, size_t size);
void *sw_grow(sw_arena *arena, void *items, int count, int *capacity, size_t size);

#define SW_NEW(arena, type, count) ((type *)sw_alloc(arena, (size_t)(count), sizeof(type)))
#define SW_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define SW_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SW_MAX(a, b) ((a) > (b) ? (a) : (b))

#define SW_VEC(type)                                                                               \
    struct {                                                                                       \
        type *at;                                                                                  \
        int count, capacity;                                                                       \
    }

/* Appends to a vector, and may move its items. The value must not itself push onto `vec`. */
#define SW_PUSH(arena, vec, ...)                                                                   \
    do {                                                                                           \
        (vec).at = sw_grow(arena, (vec).at, (vec).count, &(vec).capacity, sizeof *(vec).at);       \
        (vec).at[(vec).count] = (__VA_ARGS__);                                                     \
        (vec).count++;                                                                             \
    } while (0)

#endif
