#include "solver/iopddl/tokens.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#include "base/text.h"

enum { CHUNK = 1 << 18, DEEPEST = 200, SAFE_DIGITS = 19, MOST_GIB = 8 };

struct sw_tokens {
    sw_arena *arena;
    gzFile stream;
    const sw_work_counter *work;
    sw_error *err;
    sw_status status;
    char *at, *end; /* a zero byte follows */
    bool is_drained;
    int64_t line, line_start, passed; /* bytes before this line, and before the buffer */
    char key[SW_LONGEST_TOKEN], buffer[CHUNK + 1];
};

static void stop(sw_tokens *in, sw_status status)
{
    in->status = status;
    in->is_drained = true;
    *(in->at = in->end = in->buffer) = 0;
}

static void fail(sw_tokens *in, const char *wanted)
{
    if (in->status != SW_OK)
        return;
    int length = (int)strspn(in->at, "+-.0123456789abcdefghijklmnopqrstuvwxyzEIN");
    const char *found =
        in->at == in->end ? "the end of the file"
        : *in->at < ' ' || *in->at > '~'
            ? sw_format(in->arena, "the byte 0x%02x; if the file is UTF-16, save it as UTF-8",
                        (unsigned char)*in->at)
            : sw_format(in->arena, "'%.*s'", SW_MIN(SW_MAX(length, 1), 30), in->at);
    stop(in,
         sw_fail(in->err, SW_EINPUT, "line %" PRId64 ", column %" PRId64 ": expected %s, found %s",
                 in->line, in->passed + (in->at - in->buffer) - in->line_start + 1, wanted, found));
}

static void fail_to_read(sw_tokens *in, int code)
{
    char reason[128] = "";
    strerror_r(code, reason, sizeof reason);
    stop(in, sw_fail(in->err, code == EIO ? SW_EMACHINE : SW_EINPUT, "cannot read it: %s", reason));
}

static void refill(sw_tokens *in)
{
    size_t kept = (size_t)(in->end - in->at);
    int code;
    in->passed += in->at - in->buffer;
    in->at = memmove(in->buffer, in->at, kept);
    int got = gzread(in->stream, in->buffer + kept, (unsigned)(CHUNK - kept)), cause = errno;
    *(in->end = in->buffer + kept + SW_MAX(got, 0)) = 0;
    in->is_drained = got <= 0;
    gzerror(in->stream, &code);
    if (code == Z_MEM_ERROR)
        sw_arena_exhausted(in->arena);
    if (sw_work_exhausted(in->work))
        stop(in, sw_fail(in->err, SW_EUNMET, "none found: stopped while reading"));
    else if (in->passed >> 30 >= MOST_GIB)
        stop(in, sw_fail(in->err, SW_EINPUT, "it holds more than the limit of %d GiB", MOST_GIB));
    else if (code == Z_ERRNO)
        fail_to_read(in, cause);
    else if (code != Z_OK)
        stop(in, sw_fail(in->err, SW_EINPUT, "the gzip stream is %s",
                         code == Z_BUF_ERROR ? "truncated" : "damaged"));
}

/* Returns the next byte, refilling first so that a token that starts here is whole in the
 * buffer. */
static inline char look(sw_tokens *in)
{
    if (in->end - in->at < SW_LONGEST_TOKEN && !in->is_drained)
        refill(in);
    return *in->at;
}

static inline char peek(sw_tokens *in)
{
    for (;; in->at++) {
        char next = look(in);
        if (next > ' ' || (next != ' ' && next != '\n' && next != '\r' && next != '\t'))
            return next;
        if (next == '\n') {
            in->line++;
            in->line_start = in->passed + (in->at - in->buffer) + 1;
        }
    }
}

static inline bool accept(sw_tokens *in, char wanted)
{
    bool is_there = peek(in) == wanted;
    in->at += is_there;
    return is_there;
}

static bool accept_word(sw_tokens *in, const char *word)
{
    bool is_there = peek(in) && sw_starts_with(in->at, word);
    in->at += is_there ? strlen(word) : 0;
    return is_there;
}

static void close_stream(void *stream)
{
    gzclose(stream);
}

sw_tokens *sw_tokens_open(sw_arena *arena, const char *path, const sw_work_counter *work,
                          sw_error *err)
{
    sw_tokens *in = SW_NEW(arena, sw_tokens, 1);
    in->arena = arena;
    in->work = work;
    in->err = err;
    in->line = 1;
    in->at = in->end = in->buffer;
    in->stream = gzopen(path, "rbe");
    if (in->stream)
        sw_arena_defer(arena, close_stream, in->stream);
    else
        fail_to_read(in, errno);
    accept_word(in, "\xef\xbb\xbf"); /* a byte order mark */
    return in;
}

sw_status sw_tokens_status(const sw_tokens *in)
{
    return in->status;
}

/* `brackets` are "[]" or "{}". */
static inline bool next_item(sw_tokens *in, const char *brackets, int64_t index)
{
    if (index && accept(in, ','))
        return true;
    if (!index && !accept(in, brackets[0]))
        fail(in, sw_format(in->arena, "'%c'", brackets[0]));
    if (accept(in, brackets[1]))
        return false;
    if (index)
        fail(in, sw_format(in->arena, "',' or '%c'", brackets[1]));
    return in->status == SW_OK;
}

bool sw_tokens_item(sw_tokens *in, int index, int most)
{
    const bool has_item = next_item(in, "[]", index);
    if (has_item && index == most)
        fail(in, sw_format(in->arena, "no more than the limit of %d items", most));
    return has_item && index < most;
}

static void read_string(sw_tokens *in)
{
    size_t length = 0;
    if (!accept(in, '"'))
        fail(in, "a key in quotes");
    for (bool is_escaped = false; look(in) && (is_escaped || *in->at != '"'); in->at++) {
        is_escaped = !is_escaped && *in->at == '\\';
        if (length + 1 < sizeof in->key)
            in->key[length++] = *in->at;
    }
    in->key[length] = 0;
    if (!accept(in, '"'))
        fail(in, "a closing quote");
}

static const char *read_key(sw_tokens *in)
{
    read_string(in);
    if (!accept(in, ':'))
        fail(in, "':'");
    return in->key;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Reads an integer written as a float, such as 5.0 or 1e+18. Returns -1 if it is not an integer, or
 * overflows. */
static int64_t read_decimal(char **text)
{
    char *at = *text, *point = at + strspn(at, "0123456789");
    char *digits_end = *point == '.' ? point + 1 + strspn(point + 1, "0123456789") : point,
         *end = digits_end;
    int64_t value = 0, exponent = 0;
    if (*end == 'e' || *end == 'E') {
        bool is_negative = *++end == '-';
        end += *end == '-' || *end == '+';
        if (!is_digit(*end))
            return -1;
        for (; is_digit(*end) && exponent < SW_LONGEST_TOKEN; end++)
            exponent = 10 * exponent + (*end - '0');
        exponent = is_negative ? -exponent : exponent;
    }
    for (int64_t whole = point - at + exponent; whole > 0 || at < digits_end; whole--) {
        at += at == point && at < digits_end;
        int digit = at < digits_end ? *at++ - '0' : 0;
        if (whole <= 0 ? digit != 0
                       : __builtin_mul_overflow(value, 10, &value) ||
                             __builtin_add_overflow(value, digit, &value))
            return -1;
    }
    *text = end;
    return value;
}

int64_t sw_tokens_number(sw_tokens *in)
{
    uint64_t digits = 0;
    peek(in);
    char *at = in->at;
    for (; is_digit(*at); at++)
        digits = 10 * digits + (uint64_t)(*at - '0');
    int64_t value =
        at > in->at && at - in->at <= SAFE_DIGITS && digits <= INT64_MAX ? (int64_t)digits : -1;
    if (at > in->at && (*at == '.' || *at == 'e' || *at == 'E')) {
        at = in->at;
        value = read_decimal(&at);
    }
    if (value < 0) {
        fail(in, "a whole number from 0 to 2^63 - 1");
        return 0;
    }
    in->at = at;
    return value;
}

static void skip(sw_tokens *in, int depth)
{
    char first = peek(in);
    size_t length = strspn(in->at, "+-.0123456789eE");
    if (depth > DEEPEST) {
        fail(in, "less nesting");
    } else if (first == '[' || first == '{') {
        for (int64_t i = 0; next_item(in, first == '[' ? "[]" : "{}", i); i++) {
            if (first == '{')
                read_key(in);
            skip(in, depth + 1);
        }
    } else if (first == '"') {
        read_string(in);
    } else if (length) {
        in->at += length;
    } else if (!accept_word(in, "true") && !accept_word(in, "false") && !accept_word(in, "null")) {
        fail(in, "a value");
    }
}

static int find_key(sw_members *object, const char *word)
{
    const char *nearest = sw_nearest_word(word, object->keys);
    const int key = nearest ? sw_word_index(nearest, object->keys) : -1;
    if (key < 0 || !strcmp(word, nearest))
        return key;
    assert(key < SW_MOST_KEYS);
    object->misspelt |= 1U << key;
    memcpy(object->typo[key], word, SW_LONGEST_TOKEN);
    return -1;
}

int sw_tokens_member(sw_tokens *in, sw_members *object)
{
    while (next_item(in, "{}", object->count++)) {
        const int key = find_key(object, read_key(in));
        if (key >= 0 && object->seen >> key & 1 && in->status == SW_OK)
            stop(in, sw_fail(in->err, SW_EINPUT, "line %" PRId64 ": the key '%s' comes twice",
                             in->line, object->keys[key]));
        object->seen |= key < 0 ? 0 : 1U << key;
        if (key >= 0 && peek(in) != 'n')
            return key;
        skip(in, 0);
    }
    for (int key = 0; object->keys[key] && in->status == SW_OK; key++)
        if ((object->misspelt & ~object->seen) >> key & 1)
            stop(in, sw_fail(in->err, SW_EINPUT, "unknown key '%s'; did you mean '%s'?",
                             object->typo[key], object->keys[key]));
    return -1;
}

void sw_tokens_end(sw_tokens *in)
{
    if (peek(in) || in->at < in->end)
        fail(in, "the end of the file");
}
