/* writer.h - writes the C expressions of a kernel. A common subexpression is defined once, in the
 * outermost scope that asks for it. */
#ifndef SW_CPU_CODEGEN_WRITER_H
#define SW_CPU_CODEGEN_WRITER_H

#include "base/map.h"
#include "cpu/codegen/source.h"

extern const char *const sw_c_type_names[];

typedef struct {
    const char *text;
    sw_c_type type;
} sw_expression;

typedef struct {
    const char *definition, *name;
    int depth;
} sw_local;

typedef struct {
    sw_arena *arena;
    sw_loops loops;
    sw_source_code *code;
    sw_text head, body;
    int depth, names;
    sw_map arguments; /* by what they stand for, numbering `argument_names` */
    sw_strings argument_names;
    SW_VEC(sw_local) locals;

    /* By member: its result if that is already in a variable, the depth of that variable's scope,
     * and whether an earlier loop has stored it. */
    sw_expression result[SW_MOST_MEMBERS];
    int result_depth[SW_MOST_MEMBERS];
    bool is_written[SW_MOST_MEMBERS];
    sw_expression accumulator[SW_MOST_MEMBERS];  /* of a member that reduces */
    const sw_member *cached_in[SW_MOST_MEMBERS]; /* whose result's memory caches this one's */

    bool is_inside; /* every address is known to be in bounds */
} sw_writer_state;

void sw_write_line(sw_writer_state *w, const char *format, ...) SW_PRINTF(2, 3);
void sw_open_scope(sw_writer_state *w, const char *line);
void sw_close_scope(sw_writer_state *w);

/* These declare a kernel argument and return its name. Calls with the same `key` share one. */
const char *sw_number_argument(sw_writer_state *w, const char *key, int64_t value);
const char *sw_extent_argument(sw_writer_state *w, int loop);

/* The member's formula at the current point, before any reduction. */
sw_expression sw_term_of(sw_writer_state *w, const sw_member *member);
sw_expression sw_result_of(sw_writer_state *w, const sw_member *member);

/* Hoists loop invariants: defines whatever the `roots`, a bit set of members, need that depends
 * only on the `bound` loops. */
void sw_hoist(sw_writer_state *w, uint64_t roots, unsigned bound);

const char *sw_combination(sw_writer_state *w, sw_combiner combiner, const char *accumulator,
                           const char *term);
const char *sw_identity_text(sw_combiner combiner);
sw_expression sw_identity_of(sw_writer_state *w, sw_combiner combiner, sw_dtype dtype);

void sw_write_store(sw_writer_state *w, const sw_member *member);

/* The array element that a reference stands for, and its in-bounds condition, or NULL. */
typedef struct {
    const char *element, *condition;
} sw_element;

sw_element sw_locate(sw_writer_state *w, const sw_member *member, int number);
sw_expression sw_loaded(sw_writer_state *w, const char *element, sw_dtype dtype);
const char *sw_pointer_to(sw_writer_state *w, const sw_fusion_tensor *tensor);
const char *sw_stored_type(sw_dtype dtype);

/* The data-dependent index into a scatter's result, which is -1 if the device does not hold that
 * row; and the loops that the index depends on. */
const char *sw_picked_index(sw_writer_state *w, const sw_member *member);
unsigned sw_picked_loops(const sw_writer_state *w, const sw_member *member);

/* These store a value in an element, or reduce a term into it. */
void sw_write_element(sw_writer_state *w, const char *element, sw_dtype dtype, sw_expression value);
void sw_write_accumulation(sw_writer_state *w, const char *element, sw_dtype dtype,
                           sw_combiner combiner, sw_expression term);

#endif
