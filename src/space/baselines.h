/* baselines.h - the standard strategies that people write by hand: data parallel, ZeRO, and tensor
 * and sequence parallel.
 *
 * A baseline restricts what sites may do with each mesh axis, and the solver settles the rest, such
 * as which matrices are split by row.
 */
#ifndef SW_SPACE_BASELINES_H
#define SW_SPACE_BASELINES_H

#include "space/tables.h"

/* How attention works where the sequence is split. */
typedef enum { SW_GATHER_KEYS, SW_RING, SW_ALL_TO_ALL_HEADS } sw_context_form;

/* The first `data_axes` split the batch, under ZeRO stage `zero`; the others split the weights. */
typedef struct {
    const char *family, *name;
    int data_axes, zero;
    bool splits_sequence;
    int context_axes; /* after the data axes: they split the sequence, and the parameters as those
                         do */
    sw_recompute recompute;
    bool splits_table; /* of tokens, as frameworks do, even where a whole one would be faster */

    /* If so, experts are split along these two sets of axes, and by token along the others. */
    bool splits_experts;
    unsigned by_expert, by_hidden_unit;

    sw_context_form context_form;
    bool chunks_loss;
    unsigned offloads; /* the kinds of which all goes to the host that can */
} sw_baseline;

typedef SW_VEC(sw_baseline) sw_baselines;

/* The baselines for a mesh. With `is_coarsest`, also those that use every axis in the same way. */
sw_baselines sw_list_baselines(sw_arena *arena, const sw_axes *axes, const sw_network *network,
                               bool trains, bool is_coarsest);

/* Whether a split that could be a ring is one where the form is not, or the reverse. */
bool sw_strays_from_context_form(sw_context_form form, const sw_site *site, const sw_layout *split);

sw_problem sw_baseline_problem(sw_arena *arena, const sw_tables *tables,
                               const sw_baseline *baseline);

#endif
