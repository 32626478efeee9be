/* glob.h - patterns for names: the shell's, and sets of numbers as the screens print them.
 *
 *     layers.{0-3,8}.*     a set matches one whole number of the name
 *     layers.{0-30:2}.*    every second one
 *
 * Any text also matches itself, whatever characters it has.
 */
#ifndef SW_GRAPH_GLOB_H
#define SW_GRAPH_GLOB_H

#include "base/text.h"

bool sw_glob_matches(const char *glob, const char *name, sw_arena *scratch);

/* The pattern for these numbers: "7", "{0-31}" or "{0-3,8}". */
const char *sw_glob_of_numbers(sw_arena *arena, const int *numbers, int count);

#endif
