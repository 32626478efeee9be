/* writer.h - writes the expressions of a Triton kernel: arguments, indices, loads and formulas. A
 * common subexpression is defined once in each scope. */
#ifndef SW_GPU_WRITER_H
#define SW_GPU_WRITER_H

#include "base/map.h"
#include "gpu/kernel.h"

/* The sides of a tile that a value varies along. */
enum { SW_ROW_SIDE = 1, SW_COLUMN_SIDE = 2, SW_BOTH_SIDES };

typedef struct {
    const char *text, *type;
    unsigned sides;
} sw_tile;

typedef struct {
    const char *definition, *name;
    int depth;
} sw_tile_variable;

typedef struct {
    sw_arena *arena;
    sw_loops loops;
    unsigned column_loops;
    const sw_node *const *numbers;
    sw_triton_kernel *kernel;
    sw_text body;
    int depth, names;
    sw_map keys;           /* of the numbers */
    sw_strings parameters; /* likewise */
    SW_VEC(sw_tile_variable) variables;
    sw_tile total[SW_MOST_MEMBERS]; /* by member: its finished reduction */
    sw_tile result[SW_MOST_MEMBERS];
    int result_depth[SW_MOST_MEMBERS];
} sw_tile_writer;

void sw_tile_line(sw_tile_writer *w, const char *format, ...) SW_PRINTF(2, 3);
void sw_tile_close(sw_tile_writer *w);

const char *sw_tile_mask(unsigned sides); /* NULL for none */

/* The type that a member's formula is evaluated in, and reduced in. */
const char *sw_tile_type(const sw_member *member);

/* The member's formula on the current tile, before any reduction; and its result. */
sw_tile sw_tile_term(sw_tile_writer *w, const sw_member *member);
sw_tile sw_tile_result(sw_tile_writer *w, const sw_member *member);

/* The pointers to a member's result, and their mask. They have all the given sides. */
const char *sw_tile_target(const char **mask, sw_tile_writer *w, const sw_member *member,
                           unsigned sides);

#endif
