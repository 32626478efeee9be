/* suggest.h - the known word that a misspelt one was meant to be. */
#ifndef SW_CLI_SUGGEST_H
#define SW_CLI_SUGGEST_H

#include <stddef.h>

/* The search for the nearest word, which starts as {word, length}. Leading dashes and the letters'
 * case are ignored. */
typedef struct {
    const char *word;
    size_t length;
    const char *nearest; /* or NULL */
    size_t distance;
} suggestion;

void consider_word(suggestion *s, const char *known);

#endif
