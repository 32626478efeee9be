/* tokens.h - a streaming JSON reader for plain or gzipped files, in constant memory.
 *
 * The first failure is kept, with its line, and makes every later read return false or zero.
 */
#ifndef SW_SOLVER_IOPDDL_TOKENS_H
#define SW_SOLVER_IOPDDL_TOKENS_H

#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"
#include "solver/problem/work_counter.h"

typedef struct sw_tokens sw_tokens;

/* The file stays open until the arena is freed. Once `work` says to stop, reads fail with
 * SW_EUNMET. */
sw_tokens *sw_tokens_open(sw_arena *arena, const char *path, const sw_work_counter *work,
                          sw_error *err);

sw_status sw_tokens_status(const sw_tokens *in);

/* Steps through a list of at most `most` items. `index` counts the calls from 0. False after the
 * last item. */
bool sw_tokens_item(sw_tokens *in, int index, int most);

enum { SW_LONGEST_TOKEN = 64, SW_MOST_KEYS = 4 };

/* The state of a JSON object that is being read. Initialise as {keys}, which end with NULL. */
typedef struct {
    const char *const *keys;
    int64_t count;
    unsigned seen, misspelt;
    char typo[SW_MOST_KEYS][SW_LONGEST_TOKEN]; /* per misspelt key: what the file has */
} sw_members;

/* Advances to the value of the next wanted key, and returns the key's index; or -1 after the last
 * member. Nulls and other keys are skipped. It is an error if a key comes twice, or only
 * misspelt. */
int sw_tokens_member(sw_tokens *in, sw_members *object);

/* Reads an integer that is not negative. */
int64_t sw_tokens_number(sw_tokens *in);

/* Fails unless only white space is left. */
void sw_tokens_end(sw_tokens *in);

#endif
