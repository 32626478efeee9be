/* variants.h - the search within a dialect.
 *
 * The tables hold all that the dialect allows at each site and link, so they bound every plan that
 * it can express. What it needs to be the same throughout, such as the stage of ZeRO, no table can
 * say. Each *variant* fixes those things, and is solved apart.
 */
#ifndef SW_FRAMEWORKS_VARIANTS_H
#define SW_FRAMEWORKS_VARIANTS_H

#include "frameworks/constraints.h"
#include "space/tables.h"

/* The same space, with classes that agree on their duties, and with the outputs as sites if the
 * dialect returns them. Its limits have no roles or form yet. */
const sw_space *sw_space_within(sw_arena *arena, const sw_space *space);

/* For the tables. A site that has no choice left keeps one, which they then forbid. */
sw_option_list sw_list_allowed(sw_arena *arena, const sw_space *space, int site,
                               const sw_axes *axes);
void sw_forbid_refused(sw_tables *tables);

/* SW_NONE leaves the choice to each site. */
typedef struct {
    int zero, recompute, splits_sequence;
    bool splits_layers; /* every product in a layer */
} sw_variant;

typedef SW_VEC(sw_variant) sw_variants;

bool sw_variant_is_allowed(const sw_space *space, const sw_variant *variant);

/* Those that save the most memory come last. */
sw_variants sw_list_variants(sw_arena *arena, const sw_space *space);

sw_problem sw_variant_problem(sw_arena *arena, const sw_tables *tables, const sw_variant *variant);

#endif
