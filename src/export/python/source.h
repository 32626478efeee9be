/* source.h - pieces of Python source. A model's names enter a script only through these. */
#ifndef SW_EXPORT_PYTHON_SOURCE_H
#define SW_EXPORT_PYTHON_SOURCE_H

#include "layout/shape.h"

const char *sw_python_string(sw_arena *arena, const char *text);
const char *sw_python_comment(sw_arena *arena, const char *text); /* it stays on its line */
const char *sw_python_float(sw_arena *arena, double number); /* needs `from math import inf, nan` */
const char *sw_python_tuple(sw_arena *arena, const sw_strings *items);
const char *sw_python_shape(sw_arena *arena, const sw_shape *shape);

/* A list of ascending numbers, with ranges for their runs. */
const char *sw_python_numbers(sw_arena *arena, const int *numbers, int count);

/* A list of names, with a comprehension if they count upwards. */
const char *sw_python_names(sw_arena *arena, const sw_strings *names, int indent);

#endif
