/* functions.h - a block of lines as a Python function of the step `s`.
 *
 * A value is deleted after its last line, so PyTorch holds what the estimate counts. One that a
 * later pass reads goes through the micro-batch's dictionary `saved`. Under a schedule with pairs,
 * a function yields once it has started an exchange.
 */
#ifndef SW_EXPORT_PYTORCH_FUNCTIONS_H
#define SW_EXPORT_PYTORCH_FUNCTIONS_H

#include "export/pytorch/channels.h"
#include "export/pytorch/declarations.h"
#include "spmd/lines.h"

typedef struct {
    sw_declarations *declarations;
    const sw_channels *channels;
    sw_map taken;            /* the names of variables */
    const char **name;       /* by value, once it has one: a variable, a number or held memory */
    const char **flight;     /* by value: the resharding step that has yet to finish it */
    const sw_node *spliced;  /* the loss, if the user's function may stand in for it; or NULL */
    sw_pass_kind *last_pass; /* by value: see sw_note_reads */
    int *first_line, *last_line, lines; /* by value, counted through all functions from 1 */
    int *reader_count;
    const sw_instruction **reader, **writer; /* by value: the last */
    SW_VEC(const sw_node *) tracked;         /* the norms with running statistics */
} sw_function_writer;

sw_function_writer sw_function_writer_make(sw_declarations *declarations,
                                           const sw_channels *channels, const sw_node *spliced);

/* Gives the first `values` the names that they have in another program of the same plan. */
void sw_function_writer_take_names(sw_function_writer *w, const sw_function_writer *other,
                                   int values);

void sw_write_function(sw_text *out, sw_function_writer *w, const char *name,
                       const sw_lines *lines);

#endif
