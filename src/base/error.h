/* error.h - error messages: write one where the cause is known, and let callers add the place. */
#ifndef SW_BASE_ERROR_H
#define SW_BASE_ERROR_H

#include "shardwright.h"

#define SW_PRINTF(string, first) __attribute__((format(printf, string, first)))

void sw_error_write(sw_error *err, const char *format, ...) SW_PRINTF(2, 3);
void sw_error_prefix(sw_error *err, const char *format, ...) SW_PRINTF(2, 3);

/* sw_fail and sw_fail_at are expressions whose value is `status`. sw_fail_at puts "PLACE: " before
 * the message that is there. */
#define sw_fail(err, status, ...) (sw_error_write(err, __VA_ARGS__), (status))
#define sw_fail_at(err, status, ...) (sw_error_prefix(err, __VA_ARGS__), (status))

#define SW_TRY(call)                                                                               \
    do {                                                                                           \
        sw_status tried = (call);                                                                  \
        if (tried != SW_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

#define SW_TRY_AT(call, err, ...)                                                                  \
    do {                                                                                           \
        sw_status tried = (call);                                                                  \
        if (tried != SW_OK)                                                                        \
            return sw_fail_at(err, tried, __VA_ARGS__);                                            \
    } while (0)

/* Reports `word` as an unknown `kind`, with the NULL-terminated `known` words and the nearest. */
void sw_error_unknown(sw_error *err, const char *kind, const char *word, const char *const *known);
#define sw_fail_unknown(...) (sw_error_unknown(__VA_ARGS__), SW_EINPUT)

/* The known word that `word` is most likely a typo of; or NULL. */
const char *sw_nearest_word(const char *word, const char *const *known);

/* The position of `word` in `known`, in any letter case; or -1. */
int sw_word_index(const char *word, const char *const *known);

#endif
